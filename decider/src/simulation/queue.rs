//! The scheduler's queue: pods that get their room before any replacement of this plan does.

use std::cmp::Reverse;

use super::Simulation;
use crate::{
    cluster::PodView,
    observer::Observer,
    scheduler::{Scoring, World},
};

impl<'a> Simulation<'a> {
    /// Gives unscheduled pods their room first, then the replacements of earlier evictions.
    pub(crate) fn schedule_queue(&mut self, scoring: Scoring, observer: &dyn Observer) {
        let is_waiting =
            |pod: &PodView<'_>| pod.node.is_empty() && !pod.terminal && !pod.state.terminating && !pod.template.gated;
        let mut queue: Vec<_> = self.cluster.pods.iter().copied().filter(is_waiting).collect();
        queue.sort_by_key(|pod| (Reverse(pod.template.priority.unwrap_or(0)), pod.created));
        queue.extend(self.past.unreplaced());
        for pod in queue.into_iter().take_while(|_| !observer.has_left()) {
            let nominated = self.cluster.node_id(&pod.state.nominated_node).filter(|_| pod.node.is_empty());
            let node = nominated.or_else(|| Some(self.predict(pod, World::StillTerminating, scoring).ok()?.first));
            if let Some(node) = node {
                self.arrive(pod, node);
            }
            let is_refused =
                pod.condition("PodScheduled").is_some_and(|(condition, _)| condition.reason == "Unschedulable");
            if node.is_none() || is_refused {
                self.stay_pending();
            }
        }
    }
}

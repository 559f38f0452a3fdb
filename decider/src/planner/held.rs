//! The nodes that a strategy wants to clear, and the pods that stand in its way.

use std::collections::BTreeMap;

use foldhash::HashSet;
use reseat_proto::v1::{Cause, HeldNode, Kept, Obstacle};

use super::session::Evicted;
use crate::{
    cluster::{NodeId, PodView},
    gates::{is_daemon, is_static},
};

const LISTED_PODS: usize = 5;

#[derive(Default)]
pub(super) struct Holders<'a>(BTreeMap<(NodeId, &'static str), Vec<(PodView<'a>, Obstacle)>>);

/// Whether a person may have to act before the pod can go.
fn lasts(cause: Cause) -> bool {
    use Cause::*;
    matches!(
        cause,
        Unreadable
            | NotSelected
            | NoOwner
            | Priority
            | LocalStorage
            | VolumeClaim
            | ResourceClaim
            | NoBudget
            | MinReplicas
            | OptedOut
            | LastReadyReplica
            | JobRunning
            | Budget
            | SeveralBudgets
            | NoNodeFits
            | WouldBePending
            | WouldPreempt
            | WouldReturn
            | WouldNotHelp
            | WouldNotRun
            | Unpredictable
    )
}

impl<'a> Holders<'a> {
    pub(super) fn add(&mut self, strategy: &'static str, pod: PodView<'a>, obstacle: &Obstacle) {
        if let Some(node) = pod.at
            && lasts(obstacle.cause())
            && !is_daemon(&pod)
            && !is_static(&pod)
        {
            self.0.entry((node, strategy)).or_default().push((pod, obstacle.clone()));
        }
    }

    /// A pod holds nothing if its workload is among those that are `moving`, or loses pods in this plan. It may only
    /// be waiting for those moves.
    pub(super) fn into_nodes(self, evicted: &[Evicted<'a>], moving: impl Iterator<Item = String>) -> Vec<HeldNode> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let going = evicted.iter().filter(|one| !one.eviction.dry_run);
        let going: HashSet<String> = going.map(|one| one.pod.workload().id()).chain(moving).collect();
        let held = self.0.into_iter().filter_map(|((_, strategy), mut pods)| {
            pods.retain(|(pod, _)| !going.contains(&pod.workload().id()));
            pods.sort_by_key(|(pod, _)| pod.id);
            pods.dedup_by_key(|(pod, _)| pod.id);
            let listing = |(pod, obstacle): (PodView<'_>, _)| Kept {
                pod: Some(pod.to_ref()),
                obstacle: Some(obstacle),
                ..Kept::default()
            };
            Some(HeldNode {
                node: (*pods.first()?.0.node).into(),
                strategy: strategy.into(),
                pod_count: pods.len() as u32,
                pods: pods.into_iter().take(LISTED_PODS).map(listing).collect(),
            })
        });
        held.collect()
    }
}

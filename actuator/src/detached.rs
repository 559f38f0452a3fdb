//! How far the move of a detached pod has got, read off the cluster alone.
//!
//! So any process comes to the same answer, whether or not it has detached the pod: the actuator, its successor,
//! or `reseat release`.

use std::{sync::Arc, time::Duration};

use reseat_proto::{
    Pod, Time,
    marks::DetachedMark,
    v1::{Controller, Motive, Refusal},
};

/// So many refusals of an eviction in a row are for good.
pub(crate) const FOR_GOOD: u32 = 4;

/// Whether the cluster has declined the eviction, and has not merely been unable to answer it.
pub(crate) fn is_a_no(by: Refusal) -> bool {
    matches!(by, Refusal::Webhook | Refusal::Rejected | Refusal::Budget | Refusal::Permission)
}

/// Why the pod was detached.
pub(crate) fn motive_of(mark: &DetachedMark) -> Motive {
    let DetachedMark { profile, strategy, reason, .. } = mark.clone();
    Motive { profile, strategy, message: reason, score: 1.0, ..Motive::default() }
}

/// What surrounds a detached pod.
pub(crate) struct Family<'f> {
    /// The other pods of its Deployment.
    pub(crate) siblings: Vec<&'f Arc<Pod>>,
    pub(crate) deployment: Option<&'f Controller>,
    /// The one that it has left.
    pub(crate) replica_set: Option<&'f Controller>,
    /// Whether these two kinds can be read, so that one which is not found is gone.
    pub(crate) are_owners_known: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Progress {
    /// The replacement is not Ready, so the move can still be undone.
    Starting,
    /// The ReplicaSet cannot create a replacement, for this reason. The move can be undone.
    Blocked(String),
    /// The move can no longer be undone, and the pod is still needed.
    Committed,
    /// The pod is no longer needed. With its replacement, if it has one.
    Replaced(Option<Arc<Pod>>),
    /// Its Deployment is being deleted, which takes the pod with it.
    Abandoned,
}

/// The name of the ReplicaSet that a detached pod has left.
pub(crate) fn replica_set_name(pod: &Pod, mark: &DetachedMark) -> String {
    format!("{}-{}", pod.workload().name(), mark.hash)
}

impl Family<'_> {
    fn ready(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.siblings.iter().copied().filter(|pod| pod.is_available() && !pod.is_detached())
    }

    /// What to record as a pod is detached, so that its replacement can be told from its siblings.
    pub(crate) fn mark(&self, pod: &Pod) -> DetachedMark {
        let mut mark = DetachedMark::default();
        let is_lasting = |sibling: &Pod| !sibling.is_terminal() && !sibling.state.terminating && !sibling.is_detached();
        mark.siblings = self.siblings.iter().filter(|sibling| is_lasting(sibling)).count();
        mark.newest =
            self.siblings.iter().filter_map(|sibling| sibling.created).chain(pod.created).max().unwrap_or_default();
        mark
    }

    /// Whether its ReplicaSet would take the pod back, and keep or delete it as the Deployment wants.
    pub(crate) fn can_take_back(&self) -> bool {
        match (self.replica_set, self.deployment) {
            (Some(set), Some(deployment)) => set.wanted >= deployment.wanted,
            (set, _) => set.is_some() || !self.are_owners_known,
        }
    }

    pub(crate) fn progress(&self, pod: &Pod, mark: &DetachedMark, now: Time) -> Progress {
        let is_owned = pod.workload().kind() == "Deployment";
        if !is_owned {
            return Progress::Blocked("it no longer belongs to a Deployment".into());
        } else if self.are_owners_known && self.deployment.is_none() {
            return Progress::Abandoned;
        }
        let proving =
            Duration::from_secs(self.deployment.map_or(0, |deployment| deployment.min_ready_seconds.max(0) as u64));
        // A condition's time is rounded down to a second.
        let is_proven = |pod: &&Arc<Pod>| {
            proving.is_zero()
                || pod
                    .condition("Ready")
                    .and_then(|(_, since)| since)
                    .is_none_or(|since| now.since(since) > proving + Duration::from_secs(1))
        };
        let (ready, proven): (Vec<_>, Vec<_>) = (self.ready().collect(), self.ready().filter(is_proven).collect());
        let has_enough =
            |pods: &[&Arc<Pod>]| self.deployment.is_some_and(|deployment| pods.len() as i32 >= deployment.wanted);
        let is_new = |pod: &&Arc<Pod>| pod.created.is_some_and(|created| created > mark.newest);
        let has_replacement = |pods: &[&Arc<Pod>]| pods.len() > mark.siblings || pods.iter().any(is_new);
        let can_take_back = self.can_take_back();
        if has_replacement(&proven) && (can_take_back || has_enough(&proven)) {
            Progress::Replaced(proven.iter().max_by_key(|pod| pod.created).map(|&pod| pod.clone()))
        } else if has_enough(&proven) {
            Progress::Replaced(None)
        } else if !can_take_back || has_enough(&ready) || has_replacement(&ready) {
            Progress::Committed
        } else if let Some(set) = self.replica_set.filter(|set| !set.blocked.is_empty()) {
            Progress::Blocked(format!("its ReplicaSet {}", set.blocked))
        } else {
            Progress::Starting
        }
    }
}

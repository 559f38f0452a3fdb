//! The pods that a plan wanted gone and kept, each with the reason.

use std::collections::BTreeMap;

use foldhash::HashSet;
use reseat_proto::{
    Time,
    v1::{Cause, Kept, KeptCount, Motive, Obstacle, Plan, PodRef},
};

use crate::cluster::{PodId, PodView};

/// One refusal. A pod may have several, and a later strategy may evict it after all.
struct Keep {
    pod: Option<PodId>,
    cause: Cause,
    retry_at: Option<Time>,
    listing: Option<Box<Kept>>,
}

pub(super) struct Keeps {
    all: Vec<Keep>,
    /// In a brief plan: each cause, strategy and scope that has its example.
    listed: Option<HashSet<(Cause, String, String)>>,
}

impl Keeps {
    pub(super) fn new(brief: bool) -> Self {
        Self { all: Vec::new(), listed: brief.then(HashSet::default) }
    }

    pub(super) fn add(&mut self, pod: PodView<'_>, motive: Option<Motive>, obstacle: Obstacle) {
        let (cause, retry_at) = (obstacle.cause(), obstacle.retry_at.map(Time::from));
        let is_listed = self.listed.as_mut().is_none_or(|listed| {
            let scope = match cause {
                Cause::Budget => format!("{}/{}", pod.namespace, obstacle.budget),
                Cause::NodeLimit => (*pod.node).into(),
                Cause::NamespaceLimit => (*pod.namespace).into(),
                _ => String::new(),
            };
            listed.insert((cause, motive.as_ref().map(|motive| motive.strategy.clone()).unwrap_or_default(), scope))
        });
        let listing = is_listed.then(|| {
            let workload = pod.workload().to_string();
            Box::new(Kept { pod: Some(pod.to_ref()), motive, obstacle: Some(obstacle), workload })
        });
        self.all.push(Keep { pod: Some(pod.id), cause, retry_at, listing });
    }

    /// For a proposed pod that the cluster does not have.
    pub(super) fn add_unknown(&mut self, pod: PodRef) {
        let obstacle = Some(Obstacle::new(Cause::NotFound, "no pod has this name and UID"));
        let listing = Some(Box::new(Kept { pod: Some(pod), obstacle, ..Kept::default() }));
        self.all.push(Keep { pod: None, cause: Cause::NotFound, retry_at: None, listing });
    }

    /// The part of a plan that is about kept pods.
    pub(super) fn into_plan(mut self, evicted: &HashSet<PodId>) -> Plan {
        self.all.retain(|keep| keep.pod.is_none_or(|pod| !evicted.contains(&pod)));
        let (mut counts, mut seen) = (BTreeMap::<Cause, u32>::new(), HashSet::default());
        for keep in self.all.iter().filter(|keep| keep.pod.is_none_or(|pod| seen.insert(pod))) {
            *counts.entry(keep.cause).or_default() += 1;
        }
        let waits = self.all.iter().filter(|keep| keep.cause != Cause::MinPodAge).filter_map(|keep| keep.retry_at);
        Plan {
            recheck_at: waits.min().map(Into::into),
            kept_counts: counts.into_iter().map(|(cause, pods)| KeptCount { cause: cause.into(), pods }).collect(),
            kept: self.all.into_iter().filter_map(|keep| Some(*keep.listing?)).collect(),
            ..Plan::default()
        }
    }
}

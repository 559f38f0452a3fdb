//! A model of kube-scheduler: given a pod and where all others are, the nodes that it may pick.
//! It knows nothing of strategies or policies.
//!
//! The scheduler breaks ties at random, so a prediction is a set of nodes. It cannot be known
//! whether evicted pods still hold their room when a replacement is scheduled, so a prediction is
//! made for one [`World`].

mod affinity;
mod density;
mod filter_results;
mod filters;
mod room;
mod sample;
mod scores;
mod spread;
mod totals;
mod volumes;

pub(crate) use affinity::stalls;
pub(crate) use filter_results::{FilterResults, fits_nowhere, shortage};
use reseat_proto::v1::{Cause, HostPort, InlineDisk, Obstacle, Rejection};
pub(crate) use scores::Contenders;
pub(crate) use volumes::has_exclusive_claim;

use self::totals::Totals;
use crate::cluster::{Cluster, Matcher, NamespaceId, Placement, PodView, Role, TopologyCounts};

/// Whether the scheduler prefers empty nodes or full ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scoring {
    LeastAllocated,
    MostAllocated,
}

/// What has become of evicted pods by the time that a replacement is scheduled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum World {
    /// They are still terminating.
    StillTerminating,
    /// They are gone.
    Gone,
}

impl World {
    /// The pods that hold room, ports and affinity in it.
    fn roles(self) -> &'static [Role] {
        match self {
            Self::StillTerminating => &[Role::Live, Role::Terminating, Role::Arrived, Role::Leaving],
            Self::Gone => &[Role::Live, Role::Terminating, Role::Arrived],
        }
    }
}

/// A set of pods that some filter or score counts.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Set<'a> {
    /// Those that all of these match.
    Matching(Vec<Matcher<'a>>),
    /// Those of one controller, by its kind and name.
    Controlled(NamespaceId, &'a str, &'a str),
    /// Those that hold one of the cluster's distinct affinity terms.
    Holding(usize),
    /// Those whose ports clash with this one.
    Port(&'a HostPort),
    /// Those whose disks clash with this one.
    Disk(&'a InlineDisk),
}

/// The nodes that the scheduler may pick, or why each node was turned down.
pub(crate) type Prediction = Result<Contenders, Vec<Rejection>>;

pub(crate) struct Scheduler<'a> {
    counts: TopologyCounts<'a, Set<'a>>,
    densities: density::Densities,
    room: room::Room<'a>,
    terms: affinity::Terms<'a>,
    hosts: filters::Hosts<'a>,
    siblings: spread::Siblings<'a>,
    attached: volumes::Attached<'a>,
    orders: sample::Orders,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn new(placement: &Placement<'a>) -> Self {
        let cluster = placement.cluster;
        Self {
            counts: TopologyCounts::default(),
            densities: density::Densities::default(),
            room: room::Room::new(placement),
            terms: affinity::Terms::new(cluster),
            hosts: filters::Hosts::new(cluster),
            siblings: spread::Siblings::default(),
            attached: volumes::Attached::new(placement),
            orders: sample::Orders::new(&cluster.nodes),
        }
    }

    pub(crate) fn predict(
        &mut self,
        placement: &Placement<'a>,
        pod: PodView<'a>,
        world: World,
        scoring: Scoring,
    ) -> Prediction {
        let mut results = self.filter(placement, pod, world);
        let fit = self.room.fit(placement, pod, world, scoring);
        let feasible = results.nodes.clone().and(&fit.nodes);
        if feasible.is_empty() {
            results.reject_for_room(|node| self.room.shortage(pod, node, world));
            return Err(results.rejections);
        }
        let totals = Totals::new(&fit.scores, &feasible);
        Ok(self.contenders(placement, pod, world, &feasible, totals))
    }
}

/// Passes if the model covers everything that decides where this pod goes.
pub(crate) fn predictable(cluster: &Cluster<'_>, pod: PodView<'_>) -> Result<(), Obstacle> {
    volumes::predictable(cluster, pod)?;
    let template = &pod.template;
    let mut terms =
        template.pod_affinity.iter().chain(&template.pod_anti_affinity).flat_map(|affinity| &affinity.required);
    let why = if !template.scheduler_name.is_empty() {
        "another scheduler places it"
    } else if template.resource_claims {
        "it has resource claims"
    } else if terms.any(|term| cluster.lacks_namespaces_for(term)) {
        "its affinity selects namespaces that could not be read"
    } else {
        return Ok(());
    };
    Err(Obstacle::new(Cause::Unpredictable, format!("its landing is unknown: {why}")))
}

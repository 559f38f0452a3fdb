//! What a replacement can count on, whatever nodes the earlier ones get, and which of those could
//! shut it out of a node by a rule.

use std::rc::Rc;

use reseat_proto::v1::Resources;

use super::{Scheduler, World, affinity::Counted};
use crate::cluster::{NodeId, NodeSet, Placement, PodView, Role, Topology};

/// The replacements whose node is not certain.
const UNDECIDED: &[Role] = &[Role::Tied, Role::Late];

/// Undecided replacements, each of which may close one domain to a pod.
pub(crate) struct Clash<'a> {
    pub(crate) topology: Rc<Topology<'a>>,
    pub(crate) rivals: i32,
    /// Whether any of them comes late.
    pub(crate) is_late: bool,
    /// Whether the pod's own replicas are among them, if any of those is undecided.
    pub(crate) includes_twins: bool,
}

pub(crate) struct Prospects<'a> {
    /// The nodes that it could get if they were empty.
    pub(crate) reach: NodeSet,
    /// Those of them that are not avoided and have room for it, without the undecided replacements.
    pub(crate) roomy: NodeSet,
    /// Those of them that pass the other filters too.
    pub(crate) places: NodeSet,
    pub(crate) clashes: Vec<Clash<'a>>,
    /// Whether its required affinity is to an undecided replacement.
    pub(crate) follows_undecided: bool,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn prospects(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Prospects<'a> {
        let reach = self.reach(placement, pod);
        let mut roomy = reach.clone().and(self.room.fitting(placement, pod, World::Certain));
        roomy.remove(&placement.avoided.repelling(&pod.node_rules.tolerations));
        let places = self.filter(placement, pod, World::Certain).nodes.and(&roomy);
        let mut clashes = Vec::from_iter(self.attached.clash(placement.cluster, pod, &places));
        for (_, counter) in [self.host_claims(placement, pod), self.foes(placement, pod)].concat() {
            clashes.extend(self.clash(pod, &counter, self.counts[counter.all].topology.clone()));
        }
        for (key, counter) in self.spread_among(placement, pod) {
            clashes.extend(self.clash(pod, &counter, placement.cluster.topology(key)));
        }
        let partners = self.partners(placement, pod);
        let follows_undecided = partners.into_iter().any(|counter| self.counts[counter].total.of(UNDECIDED) > 0);
        Prospects { reach, roomy, places, clashes, follows_undecided }
    }

    fn clash(&self, pod: PodView<'a>, counted: &Counted, topology: Rc<Topology<'a>>) -> Option<Clash<'a>> {
        let clash = Clash {
            topology,
            rivals: self.total(counted, UNDECIDED),
            is_late: self.total(counted, &[Role::Late]) > 0,
            includes_twins: self.includes(counted, pod.id),
        };
        (clash.rivals > 0).then_some(clash)
    }

    /// How many pods of this size a node is sure to have room for, as of the last [`Self::prospects`].
    pub(crate) fn slots(&self, size: &Resources, node: NodeId) -> i64 {
        self.room.slots(size, node, World::Certain)
    }

    /// What the node has left while evicted pods are still terminating.
    pub(crate) fn free(&mut self, placement: &Placement<'a>, node: NodeId) -> Resources {
        self.room.catch_up(placement);
        self.room.free(node, World::StillTerminating)
    }

    /// For each of a leaving pod's hard rules about other pods: how many of those are leaving too, and
    /// whether the rule is about the pod's own replicas.
    pub(crate) fn leaving_neighbours(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Vec<(i32, bool)> {
        let named =
            [self.host_claims(placement, pod), self.foes(placement, pod), self.spread_among(placement, pod)].concat();
        let counters = named
            .into_iter()
            .map(|(_, counter)| counter)
            .chain(self.partners(placement, pod).into_iter().map(Counted::from));
        let leaving = |counter| {
            let is_about_itself = self.includes(&counter, pod.id);
            (self.total(&counter, &[Role::Leaving]) - i32::from(is_about_itself), is_about_itself)
        };
        counters.map(leaving).collect()
    }

    /// Whether anything but room can keep the pod off a node, and can go away with an eviction.
    pub(crate) fn depends_on_other_pods(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> bool {
        !self.host_claims(placement, pod).is_empty()
            || !self.foes(placement, pod).is_empty()
            || !self.spread_among(placement, pod).is_empty()
    }
}

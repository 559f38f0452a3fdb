//! Resources: whether a pod fits each node, and how the scheduler scores that.
//!
//! Few distinct requests are in use, so the answers for all nodes are kept for each, and only
//! the nodes that have changed since are worked out again.

use foldhash::HashMap;
use reseat_proto::{Pod, v1::Resources};

use super::{Scoring, World, shortage};
use crate::cluster::{Change, Cluster, NodeId, NodeSet, Placement, PodView};

/// Past this many a cache starts afresh, so that a cluster of unique pods cannot fill memory.
const CACHED_FITS: usize = 1024;
const CACHED_PRIORITIES: usize = 16;
/// Past this many changes per node, working out all nodes is quicker than reading which have changed.
const STALE_AFTER: usize = 8;

/// What the pods on one node take up.
#[derive(Debug, Clone, Default)]
struct Load {
    held: Resources,
    /// Cpu and memory, with the scheduler's stand-ins for absent requests.
    scored: [i64; 2],
}

/// One request, on every node.
#[derive(Debug)]
pub(super) struct Fit {
    pub(super) nodes: NodeSet,
    /// By node: NodeResourcesFit plus NodeResourcesBalancedAllocation.
    pub(super) scores: Vec<u8>,
    /// How much of the journal this reflects.
    read: usize,
}

pub(super) struct Room<'a> {
    cluster: &'a Cluster<'a>,
    /// By node. Copied, since a pass over all nodes reads nothing else of them.
    allocatable: Vec<Resources>,
    /// By world, then by node.
    loads: [Vec<Load>; 2],
    read: usize,
    fits: HashMap<(&'a Resources, [i64; 2], World, Scoring), Fit>,
    /// By priority: the nodes that have pods below it, and by node what those hold.
    preemptible: HashMap<i32, (NodeSet, Vec<Resources>)>,
}

fn held(pod: &Pod) -> &Resources {
    pod.template.held.as_ref().unwrap_or(pod.requests())
}

fn cpu_and_memory(resources: &Resources) -> [i64; 2] {
    [resources.cpu_millis, resources.memory_bytes]
}

impl<'a> Room<'a> {
    pub(super) fn new(placement: &Placement<'a>) -> Self {
        let cluster = placement.cluster;
        let empty = vec![Load::default(); cluster.nodes.len()];
        let allocatable = cluster.nodes.iter().map(|node| node.allocatable().clone()).collect();
        let (fits, preemptible) = Default::default();
        let mut room = Self {
            cluster,
            allocatable,
            loads: [empty.clone(), empty],
            read: placement.journal().len(),
            fits,
            preemptible,
        };
        cluster.pods.iter().flat_map(|&pod| placement.presence(pod)).for_each(|change| room.apply(change));
        room
    }

    fn apply(&mut self, Change { pod, node, role, by }: Change) {
        let pod = self.cluster.pods[pod].pod;
        // A replacement comes from the template, without the old pod's resize.
        let held = if role == crate::cluster::Role::Arrived { pod.requests() } else { held(pod) };
        let scored = cpu_and_memory(pod.template.scored.as_ref().unwrap_or(held));
        for world in [World::StillTerminating, World::Gone].into_iter().filter(|world| world.roles().contains(&role)) {
            let load = &mut self.loads[world as usize][node];
            load.held.add(held, by.into());
            load.scored = [0, 1].map(|at| load.scored[at].saturating_add(scored[at].saturating_mul(by.into())));
        }
    }

    pub(super) fn fit(&mut self, placement: &Placement<'a>, pod: PodView<'a>, world: World, scoring: Scoring) -> &Fit {
        let journal = placement.journal();
        journal[self.read..].iter().for_each(|&change| self.apply(change));
        self.read = journal.len();
        if self.fits.len() >= CACHED_FITS {
            self.fits.clear();
        }

        let (cluster, loads) = (self.cluster, &self.loads[world as usize]);
        let requests = pod.pod.requests();
        let scored = cpu_and_memory(pod.template.scored.as_ref().unwrap_or(requests));
        let blank = || Fit { nodes: cluster.no_nodes(), scores: Vec::new(), read: 0 };
        let fit = self.fits.entry((requests, scored, world, scoring)).or_insert_with(blank);
        let changes = &journal[std::mem::replace(&mut fit.read, journal.len())..];
        let stale = match fit.scores.is_empty() || changes.len() > STALE_AFTER * loads.len() {
            true => cluster.no_nodes().inverted(),
            false => cluster.no_nodes().with(changes.iter().map(|change| change.node)),
        };
        fit.scores.resize(loads.len(), 0);
        for node in stale.iter() {
            let (load, allocatable) = (&loads[node], &self.allocatable[node]);
            fit.nodes.set(node, shortage(requests, &load.held, allocatable).is_none());
            let capacity = cpu_and_memory(allocatable);
            fit.scores[node] =
                allocation_score(scored, load, capacity, scoring) + balance_score(requests, load, capacity);
        }
        fit
    }

    /// As of the last call to [`Self::fit`], as is the next.
    pub(super) fn shortage(&self, pod: PodView<'a>, node: NodeId, world: World) -> Option<&'a str> {
        shortage(pod.pod.requests(), &self.loads[world as usize][node].held, &self.allocatable[node])
    }

    /// Whether one of `nodes` has pods of lower priority, and room for the pod without them.
    pub(super) fn fits_by_preempting(&mut self, pod: PodView<'a>, nodes: &NodeSet) -> bool {
        let (cluster, priority) = (self.cluster, |pod: &Pod| pod.template.priority.unwrap_or(0));
        if self.preemptible.len() >= CACHED_PRIORITIES {
            self.preemptible.clear();
        }
        let (with_victims, lower) = self.preemptible.entry(priority(&pod)).or_insert_with_key(|&above| {
            let mut lower = vec![Resources::default(); cluster.nodes.len()];
            let victims = cluster.pods.iter().filter(|other| !other.terminal && priority(other) < above);
            victims
                .filter_map(|other| Some((other.at?, other)))
                .for_each(|(node, other)| lower[node].add(held(other), 1));
            (cluster.no_nodes().with((0..lower.len()).map(NodeId::new).filter(|&node| lower[node].pods > 0)), lower)
        });
        with_victims.clone().and(nodes).iter().any(|node| {
            let mut rest = self.loads[World::StillTerminating as usize][node].held.clone();
            rest.add(&lower[node], -1);
            shortage(pod.requests(), &rest, &self.allocatable[node]).is_none()
        })
    }
}

/// The mean share of cpu and memory that is free, or used, with the pod in place.
fn allocation_score(scored: [i64; 2], load: &Load, capacity: [i64; 2], scoring: Scoring) -> u8 {
    let (mut sum, mut resources) = (0, 0);
    for at in (0..2).filter(|&at| capacity[at] > 0) {
        let used = load.scored[at].saturating_add(scored[at]).clamp(0, capacity[at]);
        let counted = if scoring == Scoring::MostAllocated { used } else { capacity[at] - used };
        sum += counted.saturating_mul(100) / capacity[at];
        resources += 1;
    }
    (sum / resources.max(1)) as u8
}

/// How alike the used shares of cpu and memory are, with the pod in place.
fn balance_score(requests: &Resources, load: &Load, capacity: [i64; 2]) -> u8 {
    let (wanted, held) = (cpu_and_memory(requests), cpu_and_memory(&load.held));
    if wanted == [0, 0] {
        return 0;
    } else if capacity.contains(&0) {
        return 100;
    }
    let [cpu, memory] =
        [0, 1].map(|at| (held[at].saturating_add(wanted[at]) as f64 / capacity[at] as f64).clamp(0.0, 1.0));
    ((1.0 - ((cpu - memory) / 2.0).abs()) * 100.0) as u8
}

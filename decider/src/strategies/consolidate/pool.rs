//! The nodes between which pods can move, and how much of them may go before the rest are too full.
//!
//! Room in one pool is of no use to the pods of another, so each is held to the target by itself.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use reseat_proto::v1::Resources;

use crate::{
    cluster::{NodeId, NodeSet, PodView, Pools},
    planner::Planner,
    strategies::shared::{occupies, utilization::each},
};

pub(super) struct Pool<'a> {
    pub(super) nodes: NodeSet,
    /// Those that its pods request.
    pub(super) resources: Vec<&'a str>,
    /// By resource, of the nodes that are open to new pods.
    capacity: Vec<f64>,
    /// By resource, of all pods that those nodes hold or have yet to take from avoided ones.
    demand: Vec<f64>,
    /// By resource, of the pods that could be moved.
    movable: Vec<f64>,
}

/// What one node's going takes from its pool.
pub(super) struct Loss {
    /// By resource: its share of the target, less what its DaemonSet pods take with them.
    pub(super) amounts: Vec<f64>,
    /// By resource: whether the target applies for its sake.
    pub(super) matters: Vec<bool>,
}

fn add(sums: &mut [f64], amounts: &Resources, resources: &[&str]) {
    for (sum, amount) in sums.iter_mut().zip(each(amounts, resources)) {
        *sum += amount as f64;
    }
}

fn requests_of(pods: &[PodView<'_>]) -> Resources {
    let mut size = Resources::default();
    for pod in pods.iter().filter(|pod| occupies(pod)) {
        size.add(pod.requests(), 1);
    }
    size
}

/// Whether the scheduler gives the node new pods, were it not avoided.
pub(super) fn is_open(planner: &Planner<'_, '_>, node: NodeId) -> bool {
    let cluster = planner.cluster();
    !cluster.nodes[node].unready && cluster.uncordoned.contains(node) && !cluster.doubtful.contains(node)
}

impl<'a> Pool<'a> {
    pub(super) fn all(planner: &Planner<'_, 'a>) -> Vec<Self> {
        let cluster = planner.cluster();
        let (mut pools, mut seen) = (Pools::new(cluster.nodes.len()), HashSet::default());
        for pod in planner.pods().filter(|pod| occupies(pod)) {
            if seen.insert(Arc::as_ptr(&pod.node_rules)) {
                pools.join_all(&cluster.eligibility(&pod.pod.node_rules).allowed());
            }
        }
        let mut members = BTreeMap::new();
        for node in (0..cluster.nodes.len()).map(NodeId::new) {
            members.entry(pools.of(node)).or_insert_with(|| cluster.no_nodes()).set(node, true);
        }
        members.into_values().map(|nodes| Self::new(planner, nodes)).collect()
    }

    fn new(planner: &Planner<'_, 'a>, nodes: NodeSet) -> Self {
        let mut resources = vec!["cpu", "memory", "pods"];
        for amount in nodes.iter().flat_map(|node| &planner.cluster().nodes[node].allocatable().others) {
            if !resources.contains(&amount.name.as_str()) {
                resources.push(&amount.name);
            }
        }
        let zeros = vec![0.0; resources.len()];
        let (mut capacity, mut demand, mut movable) = (zeros.clone(), zeros.clone(), zeros);
        for node in nodes.iter().filter(|&node| is_open(planner, node)) {
            let occupied = requests_of(&planner.pods_on(node));
            add(&mut movable, &occupied, &resources);
            add(&mut demand, &planner.placement().arriving[node], &resources);
            if planner.is_being_emptied(node) {
                add(&mut demand, &occupied, &resources);
            } else {
                add(&mut capacity, planner.cluster().nodes[node].allocatable(), &resources);
                add(&mut demand, &planner.requested(node), &resources);
            }
        }
        Self { nodes, resources, capacity, demand, movable }
    }

    /// By resource: how much may go before the rest is over the target, which is a share of 1.
    pub(super) fn surplus(&self, target: f64) -> Vec<f64> {
        self.capacity.iter().zip(&self.demand).map(|(capacity, demand)| capacity * target - demand).collect()
    }

    pub(super) fn loss(&self, planner: &Planner<'_, 'a>, node: NodeId, occupants: &[PodView<'a>], target: f64) -> Loss {
        let moved = each(&requests_of(occupants), &self.resources);
        let (held, capacity) = (
            each(&planner.requested(node), &self.resources),
            each(planner.cluster().nodes[node].allocatable(), &self.resources),
        );
        let all = 0..self.resources.len();
        // An empty node is room for whatever the pool's pods request.
        let matters = |at: usize| moved[at] > 0 || occupants.is_empty() && capacity[at] > 0 && self.movable[at] > 0.0;
        Loss {
            amounts: all.clone().map(|at| capacity[at] as f64 * target - (held[at] - moved[at]) as f64).collect(),
            matters: all.map(matters).collect(),
        }
    }

    /// How much of the pool's room a pod takes, with each resource weighed by how scarce it is once the pool
    /// has lost this much. Large pods move first, so that small ones fill the gaps.
    pub(super) fn scale(&self, lost: &[f64]) -> impl Fn(&Resources) -> f64 + use<'a> {
        let left = |at: usize| {
            (self.capacity[at] - lost.get(at).unwrap_or(&0.0) - self.demand[at]).max(self.capacity[at] / 100.0).max(1.0)
        };
        let weights: Vec<_> =
            self.resources.iter().enumerate().map(|(at, &resource)| (resource, 1.0 / left(at))).collect();
        move |size| weights.iter().map(|(resource, weight)| size.get(resource) as f64 * weight).sum()
    }
}

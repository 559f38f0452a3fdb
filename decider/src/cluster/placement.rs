//! What a plan has changed so far: which pods are leaving, and where their replacements arrive.
//!
//! Every change goes into a journal. Whoever keeps a running total reads on from where it last
//! stopped, so undoing a move is only more journal, and no total is ever rebuilt.

use foldhash::HashMap;
use reseat_proto::v1::Resources;

use super::{Cluster, NodeId, PodId, PodView};

/// In what way a pod is on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// It runs there, and stays.
    Live,
    /// It was being deleted before this plan.
    Terminating,
    /// It is being evicted. Strategies see it as gone; to the scheduler it may still hold its room.
    Leaving,
    /// Its replacement is predicted there. Only landing sees these.
    Arrived,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Change {
    pub(crate) pod: PodId,
    pub(crate) node: NodeId,
    pub(crate) role: Role,
    /// 1 or -1.
    pub(crate) by: i32,
}

pub(crate) struct Placement<'a> {
    pub(crate) cluster: &'a Cluster<'a>,
    /// By pod. `None` for one that takes no room: finished, without a node, or vanished.
    roles: Vec<Option<Role>>,
    evicted: Vec<bool>,
    arrivals: HashMap<PodId, NodeId>,
    /// By node: the requests of the pods that strategies see.
    pub(crate) requested: Vec<Resources>,
    /// By node: the requests of predicted replacements.
    pub(crate) arriving: Vec<Resources>,
    journal: Vec<Change>,
}

impl<'a> Placement<'a> {
    pub(crate) fn new(cluster: &'a Cluster<'a>) -> Self {
        let mut requested = vec![Resources::default(); cluster.nodes.len()];
        let roles = cluster.pods.iter().map(|&pod| {
            let role = resident(pod)?;
            requested[pod.at?].add(pod.requests(), 1);
            Some(role)
        });
        Self {
            cluster,
            roles: roles.collect(),
            evicted: vec![false; cluster.pods.len()],
            arrivals: HashMap::default(),
            requested,
            arriving: vec![Resources::default(); cluster.nodes.len()],
            journal: Vec::new(),
        }
    }

    pub(crate) fn is_evicted(&self, pod: PodView<'_>) -> bool {
        self.evicted[pod.id]
    }

    pub(crate) fn set_evicted(&mut self, pod: PodView<'_>, evicted: bool) {
        self.evicted[pod.id] = evicted;
        self.set_role(pod, resident(pod).map(|role| if evicted { Role::Leaving } else { role }));
    }

    /// Lets an evicted pod finish terminating, or has it linger again.
    pub(crate) fn set_vanished(&mut self, pod: PodView<'_>, vanished: bool) {
        self.set_role(pod, resident(pod).filter(|_| !vanished).map(|_| Role::Leaving));
    }

    /// Puts a pod's replacement, or an unscheduled pod itself, on a node, or takes it off again.
    pub(crate) fn set_arrival(&mut self, pod: PodView<'_>, node: Option<NodeId>) {
        if let Some(earlier) = self.arrivals.remove(&pod.id) {
            self.record(pod, earlier, Role::Arrived, -1);
        }
        if let Some(node) = node {
            self.arrivals.insert(pod.id, node);
            self.record(pod, node, Role::Arrived, 1);
        }
    }

    /// Where a pod and its replacement are now, as changes to an empty cluster.
    pub(crate) fn presence(&self, pod: PodView<'_>) -> impl Iterator<Item = Change> + use<> {
        let arrival = self.arrivals.get(&pod.id).map(|&node| (node, Role::Arrived));
        let id = pod.id;
        pod.at.zip(self.roles[id]).into_iter().chain(arrival).map(move |(node, role)| Change {
            pod: id,
            node,
            role,
            by: 1,
        })
    }

    pub(crate) fn journal(&self) -> &[Change] {
        &self.journal
    }

    fn set_role(&mut self, pod: PodView<'_>, role: Option<Role>) {
        let Some(node) = pod.at else { return };
        let before = std::mem::replace(&mut self.roles[pod.id], role);
        if let Some(role) = before {
            self.record(pod, node, role, -1);
        }
        if let Some(role) = role {
            self.record(pod, node, role, 1);
        }
    }

    fn record(&mut self, pod: PodView<'_>, node: NodeId, role: Role, by: i32) {
        match role {
            Role::Live | Role::Terminating => self.requested[node].add(pod.requests(), by.into()),
            Role::Arrived => self.arriving[node].add(pod.requests(), by.into()),
            Role::Leaving => {}
        }
        self.journal.push(Change { pod: pod.id, node, role, by });
    }
}

fn resident(pod: PodView<'_>) -> Option<Role> {
    (pod.at.is_some() && !pod.terminal).then(|| if pod.state.terminating { Role::Terminating } else { Role::Live })
}

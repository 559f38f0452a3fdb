//! The nodes that have passed the filters so far, and how many each filter has turned down.

use std::borrow::Cow;

use reseat_proto::v1::{Cause, Obstacle, Rejection, Resources};

use crate::cluster::{NodeId, NodeSet};

/// The first resource of which a node has too little left.
pub(crate) fn shortage<'r>(wanted: &'r Resources, used: &Resources, allocatable: &Resources) -> Option<&'r str> {
    let lacks = |wanted: i64, used: i64, allocatable: i64| wanted > 0 && wanted > allocatable.saturating_sub(used);
    if lacks(wanted.cpu_millis, used.cpu_millis, allocatable.cpu_millis) {
        Some("cpu")
    } else if lacks(wanted.memory_bytes, used.memory_bytes, allocatable.memory_bytes) {
        Some("memory")
    } else if lacks(wanted.pods, used.pods, allocatable.pods) {
        Some("pods")
    } else {
        let short = wanted.others.iter().find(|one| lacks(one.value, used.get(&one.name), allocatable.get(&one.name)));
        short.map(|one| one.name.as_str())
    }
}

/// Narrows a set of nodes, and counts those that each filter turns down.
pub(crate) struct FilterResults {
    pub(crate) nodes: NodeSet,
    pub(crate) rejections: Vec<Rejection>,
}

impl FilterResults {
    pub(crate) fn new(nodes: NodeSet) -> Self {
        Self { nodes, rejections: Vec::new() }
    }

    pub(crate) fn keep(&mut self, filter: &str, passing: &NodeSet) {
        if !self.nodes.is_within(passing) {
            self.reject(filter, self.nodes.count_outside(passing));
            self.nodes = std::mem::take(&mut self.nodes).and(passing);
        }
    }

    pub(crate) fn remove(&mut self, filter: &str, failing: impl IntoIterator<Item = NodeId>) {
        let before = self.nodes.len();
        failing.into_iter().for_each(|node| self.nodes.set(node, false));
        self.reject(filter, before - self.nodes.len());
    }

    /// Puts the nodes that are left down to the resources that they lack.
    pub(crate) fn reject_for_room<'r>(&mut self, lacking: impl Fn(NodeId) -> Option<&'r str>) {
        let mut counts = std::collections::BTreeMap::new();
        self.nodes.retain(|node| lacking(node).map(|resource| *counts.entry(resource).or_default() += 1).is_none());
        counts.into_iter().for_each(|(resource, nodes)| self.reject(&format!("too little {resource}"), nodes));
    }

    fn reject(&mut self, filter: &str, nodes: usize) {
        match self.rejections.iter_mut().find(|rejection| rejection.filter == filter) {
            Some(rejection) => rejection.nodes += nodes as u32,
            None if nodes > 0 => self.rejections.push(Rejection { filter: filter.into(), nodes: nodes as u32 }),
            None => {}
        }
    }
}

/// An obstacle that counts the nodes by what turned them down.
pub(crate) fn fits_nowhere(cause: Cause, what: &str, rejections: Vec<Rejection>) -> Obstacle {
    let counts: Vec<_> =
        rejections.iter().map(|rejection| format!("{} {}", rejection.nodes, rejection.filter)).collect();
    let counts = if counts.is_empty() { Cow::from("there is none") } else { counts.join(", ").into() };
    Obstacle { rejections, ..Obstacle::new(cause, format!("{what}: {counts}")) }
}

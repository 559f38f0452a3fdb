//! A number for each node, kept as the set of nodes that have each number.
//!
//! Thousands of nodes share a few counts or scores, and an operation on sets handles 64 nodes at a time.

use std::collections::BTreeMap;

use super::{NodeId, NodeSet};

/// No set is empty, and a node is in at most one.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeValues(BTreeMap<i64, NodeSet>);

impl NodeValues {
    /// All of `nodes` at 0.
    pub(crate) fn flat(nodes: &NodeSet) -> Self {
        Self::from_iter([(0, nodes.clone())])
    }

    pub(crate) fn of(&self, node: NodeId) -> Option<i64> {
        self.iter().find(|(_, nodes)| nodes.contains(node)).map(|(level, _)| level)
    }

    /// Lowest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (i64, &NodeSet)> {
        self.0.iter().map(|(&level, nodes)| (level, nodes))
    }

    /// The levels that any of `nodes` is at, lowest first.
    pub(crate) fn among(&self, nodes: &NodeSet) -> impl DoubleEndedIterator<Item = i64> {
        self.iter().filter(|(_, at_level)| at_level.overlaps(nodes)).map(|(level, _)| level)
    }

    /// Leaves out all nodes but these.
    pub(crate) fn within(self, nodes: &NodeSet) -> Self {
        self.0.into_iter().map(|(level, at_level)| (level, at_level.and(nodes))).collect()
    }

    pub(crate) fn map(self, change: impl Fn(i64) -> i64) -> Self {
        self.0.into_iter().map(|(level, nodes)| (change(level), nodes)).collect()
    }

    /// Puts `nodes` at this level, wherever they were.
    pub(crate) fn assign(&mut self, nodes: NodeSet, level: i64) {
        self.0.retain(|_, others| {
            others.remove(&nodes);
            !others.is_empty()
        });
        self.add(level, nodes);
    }

    /// Raises each node by what `rise` makes of its level in `other`, if it has one there.
    pub(crate) fn plus(self, other: &Self, rise: impl Fn(i64) -> i64) -> Self {
        let mut sum = Self::default();
        for (level, mut nodes) in self.0 {
            for (by, raised) in other.iter().map(|(theirs, raised)| (rise(theirs), raised)) {
                if by != 0 && nodes.overlaps(raised) {
                    sum.add(level.saturating_add(by), raised.clone().and(&nodes));
                    nodes.remove(raised);
                }
            }
            sum.add(level, nodes);
        }
        sum
    }

    /// Raises `nodes` by the same amount.
    pub(crate) fn raised(self, nodes: NodeSet, by: i64) -> Self {
        self.plus(&Self::from_iter([(by, nodes)]), |by| by)
    }

    fn add(&mut self, level: i64, nodes: NodeSet) {
        if !nodes.is_empty() {
            self.0.entry(level).and_modify(|others| others.add(&nodes)).or_insert(nodes);
        }
    }
}

/// The sets must not overlap. A level may come more than once.
impl FromIterator<(i64, NodeSet)> for NodeValues {
    fn from_iter<I: IntoIterator<Item = (i64, NodeSet)>>(sets: I) -> Self {
        let mut levels = Self::default();
        sets.into_iter().for_each(|(level, nodes)| levels.add(level, nodes));
        levels
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    fn levels(by_node: &[Option<i64>]) -> NodeValues {
        let only = |node| NodeSet::none(by_node.len()).with([NodeId::new(node)]);
        by_node.iter().enumerate().filter_map(|(node, level)| Some(((*level)?, only(node)))).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn sums_and_assignments_agree_with_those_made_node_by_node(
            nodes in vec((option::of(-3..4i64), option::of(-3..4i64), any::<bool>()), 1..150),
            factor in -2..3i64,
        ) {
            let (ours, theirs): (Vec<_>, Vec<_>) = nodes.iter().map(|&(ours, theirs, _)| (ours, theirs)).unzip();
            let mut result = levels(&ours).plus(&levels(&theirs), |level| factor * level);
            let mut expected: Vec<_> = nodes.iter().map(|&(ours, theirs, _)| Some(ours? + factor * theirs.unwrap_or(0))).collect();
            prop_assert_eq!(&result, &levels(&expected));

            let picked = (0..nodes.len()).filter(|&node| nodes[node].2);
            result.assign(NodeSet::none(nodes.len()).with(picked.clone().map(NodeId::new)), 2);
            picked.for_each(|node| expected[node] = Some(2));
            prop_assert_eq!(&result, &levels(&expected));
        }
    }
}

//! Positions in the index. They are valid within one [`super::Cluster`], and follow name order.

use std::ops::{Index, IndexMut};

use fixedbitset::{Block, FixedBitSet};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        impl $name {
            pub(crate) fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub(crate) fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    )*};
}

ids! {
    NodeId
    PodId
    NamespaceId
    /// The pods of one namespace that have the same labels.
    GroupId
    /// One value of a topology key.
    DomainId
}

/// How many runs of 16 nodes a block holds.
const RUNS: u32 = Block::BITS / u16::BITS;

/// A set of the cluster's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeSet(FixedBitSet);

impl NodeSet {
    pub(crate) fn none(nodes: usize) -> Self {
        Self(FixedBitSet::with_capacity(nodes))
    }

    /// The inverse of [`Self::runs`].
    pub(crate) fn from_runs(nodes: usize, runs: impl Iterator<Item = u16>) -> Self {
        let mut set = Self::none(nodes);
        let blocks = set.0.as_mut_slice();
        for (at, run) in (0..).zip(runs).filter(|&(_, run)| run != 0) {
            blocks[(at / RUNS) as usize] |= Block::from(run) << (at % RUNS * u16::BITS);
        }
        set
    }

    /// The members of each 16 nodes in turn, as bits.
    pub(crate) fn runs(&self) -> impl Iterator<Item = u16> {
        let blocks = self.0.as_slice();
        (0..blocks.len() as u32 * RUNS).map(|at| (blocks[(at / RUNS) as usize] >> (at % RUNS * u16::BITS)) as u16)
    }

    pub(crate) fn with(mut self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        nodes.into_iter().for_each(|node| self.set(node, true));
        self
    }

    pub(crate) fn inverted(mut self) -> Self {
        self.0.toggle_range(..);
        self
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.0.intersect_with(&other.0);
        self
    }

    pub(crate) fn or(mut self, other: &Self) -> Self {
        self.add(other);
        self
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    pub(crate) fn remove(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    pub(crate) fn set(&mut self, node: NodeId, member: bool) {
        self.0.set(node.index(), member);
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.index())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.is_full()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.ones().map(NodeId::new)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        self.clone().iter().filter(|&node| !keep(node)).for_each(|node| self.set(node, false));
    }
}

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

/// One for each of a run of nodes. Unlike shifts, these let a loop take several nodes at a step.
const BITS: [u32; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];

/// A set of the cluster's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeSet(FixedBitSet);

impl NodeSet {
    pub(super) fn none(nodes: usize) -> Self {
        Self(FixedBitSet::with_capacity(nodes))
    }

    /// The nodes whose value is at least `bar`.
    pub(crate) fn reaching(by_node: &[i32], bar: i32) -> Self {
        let bits =
            |run: &[i32]| run.iter().zip(BITS).map(|(&value, bit)| if value >= bar { bit } else { 0 }).sum::<u32>();
        let words = by_node.chunks(Block::BITS as usize).map(|word| {
            word.chunks(BITS.len()).rfold(0, |higher: Block, run| higher << BITS.len() | bits(run) as Block)
        });
        Self(FixedBitSet::with_capacity_and_blocks(by_node.len(), words))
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
        self.0.union_with(&other.0);
        self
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

    /// Gives every node that is not in the set this value.
    pub(crate) fn pad(&self, by_node: &mut [i32], padding: i32) {
        let words = by_node.chunks_mut(Block::BITS as usize).zip(self.0.as_slice());
        for (values, &word) in words.filter(|&(_, &word)| word != Block::MAX) {
            for (run, shift) in values.chunks_mut(BITS.len()).zip((0..).step_by(BITS.len())) {
                let members = (word >> shift) as u32;
                run.iter_mut()
                    .zip(BITS)
                    .for_each(|(value, bit)| *value = if members & bit == 0 { padding } else { *value });
            }
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        self.clone().iter().filter(|&node| !keep(node)).for_each(|node| self.set(node, false));
    }
}

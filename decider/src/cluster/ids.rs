//! Positions in the index. They are valid within one [`super::Cluster`], and follow name order.

use std::ops::{Index, IndexMut};

use fixedbitset::FixedBitSet;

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

/// A set of the cluster's nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeSet(FixedBitSet);

impl NodeSet {
    pub(super) fn none(nodes: usize) -> Self {
        Self(FixedBitSet::with_capacity(nodes))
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

    pub(crate) fn is_full(&self) -> bool {
        self.0.is_full()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.ones().map(NodeId::new)
    }

    /// Several times as quick as collecting [`Self::iter`].
    pub(crate) fn to_vec(&self) -> Vec<NodeId> {
        let mut nodes = Vec::with_capacity(self.len());
        for (mut word, first) in self.0.as_slice().iter().copied().zip((0..).step_by(usize::BITS as usize)) {
            nodes.extend((0..word.count_ones()).map(|_| {
                let lowest = word.trailing_zeros();
                word &= word - 1;
                NodeId(first + lowest)
            }));
        }
        nodes
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        self.clone().iter().filter(|&node| !keep(node)).for_each(|node| self.set(node, false));
    }
}

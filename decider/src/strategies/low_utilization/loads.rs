//! How full each node will be once the replacements have arrived. With real usage, only those
//! of this pass count.
//!
//! Every node that a replacement may land on is asked about, so all are in one flat table.

use crate::{
    cluster::NodeId,
    strategies::shared::utilization::{NodeUsage, Percent, Scale, percent},
};

#[derive(Clone, Copy)]
struct Load {
    used: i64,
    capacity: i64,
}

pub(super) struct Loads {
    /// How many resources each node has.
    width: usize,
    /// By node, then by resource. `None` if the node's usage is not known.
    table: Vec<Option<Load>>,
}

impl Loads {
    pub(super) fn new(width: usize, by_node: impl Iterator<Item = Option<NodeUsage>>) -> Self {
        let table = by_node.flat_map(|usage| {
            (0..width)
                .map(move |at| usage.as_ref().map(|usage| Load { used: usage.used[at], capacity: usage.capacity[at] }))
        });
        Self { width, table: table.collect() }
    }

    /// Adds `amounts`, `times` times; a negative `times` subtracts.
    pub(super) fn add(&mut self, node: NodeId, amounts: &[i64], times: i64) {
        for (load, amount) in self.table[node.index() * self.width..][..self.width].iter_mut().flatten().zip(amounts) {
            load.used = load.used.saturating_add(amount.saturating_mul(times));
        }
    }

    /// The objection, if the node would be above its target with `amounts` more on it.
    pub(super) fn overloads(&self, node: NodeId, amounts: &[i64], scale: &Scale<'_>) -> Option<String> {
        scale.high.iter().enumerate().find_map(|(at, &target)| {
            let Some(Load { used, capacity }) = self.table[node.index() * self.width + at] else {
                return Some("whose usage is not known".into());
            };
            // A pod is no burden on a resource that it does not use. A query says nothing of single pods.
            if amounts[at] == 0 && amounts.iter().any(|&amount| amount > 0) {
                return None;
            }
            let after = percent(used.saturating_add(amounts[at]), capacity);
            (after > target + 1e-9)
                .then(|| format!("taking its {} to {} > {}", scale.resources[at], Percent(after), Percent(target)))
        })
    }
}

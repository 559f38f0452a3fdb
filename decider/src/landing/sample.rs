//! What can be known of the nodes that the scheduler scores, when it scores only some.
//!
//! It stops at a quota of feasible nodes, taken in a row from a list that alternates between
//! zones, starting where its last search ended. The start cannot be known, but every such row
//! holds a whole one of the half-quota blocks that the list divides into. The list's order is not
//! certain either, and parallel workers leave gaps in the row, so the sample is also taken for a
//! random one.

use foldhash::HashMap;
use reseat_proto::v1::Node;

use crate::cluster::NodeId;

const ALWAYS_SCORED: usize = 100;
/// How often a random sample may do worse than is assured.
const RISK: f64 = 0.001;

pub(super) struct Orders {
    nodes: usize,
    quota: usize,
    /// The scheduler's list follows names after its restart, and creation while it runs.
    lists: Vec<Vec<NodeId>>,
}

/// The samples that may be drawn from some feasible nodes.
pub(super) struct Samples {
    pub(super) size: usize,
    /// For each list, the positions among the feasible nodes, in whole blocks.
    rows: Vec<Vec<u32>>,
    /// But for [`RISK`], a random sample holds one of any this many nodes.
    enough: usize,
}

impl Orders {
    pub(super) fn new(nodes: &[&Node]) -> Self {
        let percent = 50usize.saturating_sub(nodes.len() / 125).max(5);
        let mut ids: Vec<_> = (0..nodes.len()).map(NodeId::new).collect();
        let by_name = interleaved(nodes, &ids);
        ids.sort_by_key(|id| nodes[id.index()].created);
        let mut lists = vec![by_name, interleaved(nodes, &ids)];
        lists.dedup();
        Self { nodes: nodes.len(), quota: (nodes.len() * percent / 100).max(ALWAYS_SCORED), lists }
    }

    /// `None` if all of `feasible` are scored.
    pub(super) fn samples(&self, feasible: &[NodeId]) -> Option<Samples> {
        let left_out = feasible.len().checked_sub(self.quota).filter(|&left_out| left_out > 0)?;
        let mut positions = vec![u32::MAX; self.nodes];
        feasible.iter().zip(0..).for_each(|(&node, at)| positions[node] = at);
        let rows = self.lists.iter().map(|list| {
            let mut row = sieve(list.iter().map(|&node| (positions[node], positions[node] != u32::MAX)));
            // The search wraps around, so the last block is filled from the first.
            row.extend_from_within(..row.len().next_multiple_of(self.quota / 2) - row.len());
            row
        });
        let enough = (RISK.ln() / (left_out as f64 / feasible.len() as f64).ln()).ceil() as usize;
        Some(Samples { size: self.quota, rows: rows.collect(), enough: enough.min(left_out + 1) })
    }
}

impl Samples {
    /// Given a value for each feasible node: one that a sample's best reaches, but for [`RISK`].
    pub(super) fn assured(&self, values: &[i32]) -> i32 {
        let mut assured = nth_highest(values, self.enough);
        for block in self.rows.iter().flat_map(|row| row.chunks(self.size / 2)) {
            let block = block.iter().map(|&at| values[at as usize]);
            if block.clone().all(|value| value < assured) {
                assured = block.max().unwrap_or(assured);
            }
        }
        assured
    }
}

/// The items that are marked to be kept. A filter would branch on each, unpredictably.
pub(super) fn sieve<T: Copy + Default>(items: impl ExactSizeIterator<Item = (T, bool)>) -> Vec<T> {
    let (mut kept, mut length) = (vec![T::default(); items.len()], 0);
    for (item, keep) in items {
        kept[length] = item;
        length += usize::from(keep);
    }
    kept.truncate(length);
    kept
}

pub(super) fn extremes(values: &[i32]) -> (i32, i32) {
    values.iter().fold((i32::MAX, i32::MIN), |(least, most), &value| (least.min(value), most.max(value)))
}

/// By bisection, since scores span a short range and counting takes many values at a step.
fn nth_highest(values: &[i32], n: usize) -> i32 {
    // The least of any `n` values is at most the answer.
    let (mut low, mut high) = (extremes(&values[..n]).0, values.iter().copied().max().unwrap_or(0));
    while low < high {
        let middle = low.midpoint(high).max(low + 1);
        let mut reaching = 0;
        let suffices = |run: &[i32]| {
            reaching += run.iter().map(|&value| u32::from(value >= middle)).sum::<u32>() as usize;
            reaching >= n
        };
        match values.chunks(256).any(suffices) {
            true => low = middle,
            false => high = middle - 1,
        }
    }
    low
}

/// One node of each zone in turn, with the zones in the order of their first node.
fn interleaved(nodes: &[&Node], order: &[NodeId]) -> Vec<NodeId> {
    let mut zones = HashMap::default();
    let ranked = order.iter().map(|&id| {
        let labels = nodes[id.index()].labels();
        let next = zones.len();
        let (zone, seen) = zones
            .entry([labels.get("topology.kubernetes.io/region"), labels.get("topology.kubernetes.io/zone")])
            .or_insert((next, 0));
        *seen += 1;
        (*seen, *zone, id)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., id)| id).collect()
}

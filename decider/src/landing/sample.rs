//! Which nodes can win, given that in a large cluster the scheduler scores only some.
//!
//! It stops at a quota of feasible nodes, taken in a row from a list that alternates between
//! zones, starting where its last search ended. The start cannot be known. But every such row
//! holds a whole one of the half-quota blocks that the list divides into, so the winner scores
//! at least as much as the weakest block's best. Every node that does is a contender.

use foldhash::HashMap;
use reseat_proto::v1::Node;

use crate::cluster::NodeId;

const ALWAYS_SCORED: usize = 100;

pub(super) struct Orders {
    nodes: usize,
    quota: usize,
    /// The scheduler's list follows names after its restart, and creation while it runs.
    lists: Vec<Vec<NodeId>>,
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

    /// The nodes that may be chosen. The first has the top score, and of those the first name.
    pub(super) fn contenders(&self, feasible: &[NodeId], totals: &[i32]) -> Vec<NodeId> {
        let top = totals.iter().copied().max().unwrap_or(0);
        let bar = if feasible.len() <= self.quota { top } else { self.weakest_best(feasible, totals) };
        let scoring = |wanted: fn(i32, i32) -> bool| {
            feasible
                .iter()
                .zip(totals)
                .filter(move |&(_, &total)| total >= bar && wanted(total, top))
                .map(|(&node, _)| node)
        };
        scoring(|total, top| total == top).chain(scoring(|total, top| total < top)).collect()
    }

    fn weakest_best(&self, feasible: &[NodeId], totals: &[i32]) -> i32 {
        let mut by_node = vec![None; self.nodes];
        feasible.iter().zip(totals).for_each(|(&node, &total)| by_node[node] = Some(total));
        let block = self.quota / 2;
        let weakest = self.lists.iter().flat_map(|list| {
            let mut row: Vec<i32> = list.iter().filter_map(|&node| by_node[node]).collect();
            // The search wraps around, so the last block is filled from the first.
            row.extend_from_within(..row.len().next_multiple_of(block) - row.len());
            row.chunks(block).filter_map(|block| block.iter().copied().max()).min()
        });
        weakest.min().unwrap_or(i32::MIN)
    }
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

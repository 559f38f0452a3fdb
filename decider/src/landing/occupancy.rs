//! The nodes in whose domain a set of pods has any.
//!
//! For a set that spans many domains the answer is kept, and only the nodes that have changed
//! since are looked at again. Otherwise each move of a huge workload would walk all of it.

use foldhash::HashMap;

use super::{Scheduler, World};
use crate::cluster::{Count, CounterId, NodeSet, Working};

/// Answers for fewer domains than this are not worth their memory.
const WIDE: usize = 64;

/// Each answer, and how much of the journal it reflects.
pub(super) type Occupancy = HashMap<(CounterId, World), (NodeSet, usize)>;

impl Scheduler<'_> {
    /// The counter must be up to date.
    pub(super) fn occupied(&mut self, working: &Working<'_>, id: CounterId, world: World) -> NodeSet {
        let (counter, journal) = (&self.census[id], working.journal());
        let has_any = |count: Count| count.of(world.roles()) > 0;
        let known = self.occupancy.remove(&(id, world)).filter(|(_, read)| journal.len() - read < counter.counts.len());
        let nodes = match known {
            Some((mut nodes, read)) => {
                for (node, domain) in journal[read..]
                    .iter()
                    .filter_map(|change| Some((change.node, counter.topology.domain(change.node)?)))
                {
                    let is_occupied = counter.around(node).is_some_and(has_any);
                    if is_occupied != nodes.contains(node) {
                        counter.topology.members[domain].iter().for_each(|&member| nodes.set(member, is_occupied));
                    }
                }
                nodes
            }
            None => {
                let domains = counter.counts.iter().filter(|&(_, &count)| has_any(count));
                working.cluster.no_nodes().with(counter.topology.nodes_in(domains.map(|(&domain, _)| domain)))
            }
        };
        if counter.counts.len() >= WIDE {
            self.occupancy.insert((id, world), (nodes.clone(), journal.len()));
        }
        nodes
    }
}

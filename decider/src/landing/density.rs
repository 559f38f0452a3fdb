//! The nodes by how many of a set of pods their domain has.
//!
//! For a set that spans many domains the answer is kept, and only the nodes that have changed
//! since are looked at again. Otherwise each move of a huge workload would walk all of it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Scheduler, World};
use crate::cluster::{Change, Counter, CounterId, Levels, NodeSet, Role, Working};

/// Answers for fewer domains than this are not worth their memory.
const WIDE: usize = 64;

/// Each answer, and how much of the journal it reflects.
pub(super) type Densities = HashMap<(CounterId, &'static [Role]), (Levels, usize)>;

impl Scheduler<'_> {
    /// Of the pods in these roles. A node outside the topology has no level. The counter must be up to date.
    pub(super) fn density(&mut self, working: &Working<'_>, id: CounterId, roles: &'static [Role]) -> Levels {
        let (counter, journal) = (&self.census[id], working.journal());
        if counter.counts.len() < WIDE {
            return measure(working, counter, roles);
        }
        let known = self.densities.remove(&(id, roles)).filter(|(_, read)| journal.len() - read < counter.counts.len());
        let (mut levels, read) = known.unwrap_or_else(|| (measure(working, counter, roles), journal.len()));
        for &Change { node, .. } in &journal[read..] {
            let count = counter.around(node).map(|count| count.of(roles).into());
            if let Some((domain, count)) = counter.topology.domain(node).zip(count).filter(|_| count != levels.of(node))
            {
                let mut members = working.cluster.no_nodes();
                counter.topology.add_members(domain, &mut members);
                levels.assign(members, count);
            }
        }
        self.densities.insert((id, roles), (levels.clone(), journal.len()));
        levels
    }

    /// The nodes in whose domain the set has any pod.
    pub(super) fn occupied(&mut self, working: &Working<'_>, id: CounterId, world: World) -> NodeSet {
        let density = self.density(working, id, world.roles());
        density.iter().filter(|&(count, _)| count > 0).fold(working.cluster.no_nodes(), |all, (_, nodes)| all.or(nodes))
    }
}

fn measure(working: &Working<'_>, counter: &Counter<'_>, roles: &[Role]) -> Levels {
    let mut by_count = BTreeMap::new();
    for (&domain, count) in counter.counts.iter().filter(|(_, count)| count.of(roles) != 0) {
        let nodes = by_count.entry(count.of(roles).into()).or_insert_with(|| working.cluster.no_nodes());
        counter.topology.add_members(domain, nodes);
    }
    let mut vacant = counter.topology.labelled.clone();
    by_count.values().for_each(|nodes| vacant.remove(nodes));
    by_count.into_iter().chain([(0, vacant)]).collect()
}

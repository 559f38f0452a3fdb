//! The nodes by how many of a set of pods their domain has.
//!
//! For a set that spans many domains the answer is kept, and only the nodes that have changed
//! since are looked at again. Otherwise each move of a huge workload would walk all of it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Scheduler, World};
use crate::cluster::{Change, CounterId, DomainId, Levels, NodeId, NodeSet, Role, Topology, Working};

/// Answers for fewer domains than this are not worth their memory.
const WIDE: usize = 64;

/// Each answer, and how much of the journal it reflects.
pub(super) type Densities = HashMap<(CounterId, &'static [Role]), (Levels, usize)>;

impl<'a> Scheduler<'a> {
    /// Of the pods in these roles. A node outside the topology has no level. The counter must be up to date.
    pub(super) fn density(&mut self, working: &Working<'_>, id: CounterId, roles: &'static [Role]) -> Levels {
        let (counter, journal) = (&self.census[id], working.journal());
        let measure = || {
            levels(working, &counter.topology, counter.counts.iter().map(|(&domain, count)| (domain, count.of(roles))))
        };
        if counter.counts.len() < WIDE {
            return measure();
        }
        let known = self.densities.remove(&(id, roles)).filter(|(_, read)| journal.len() - read < counter.counts.len());
        let (mut levels, read) = known.unwrap_or_else(|| (measure(), journal.len()));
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

    /// The same by `key`, of only the pods on the nodes in `scope`. The counter is by node.
    pub(super) fn density_on(
        &mut self,
        working: &Working<'a>,
        id: CounterId,
        roles: &'static [Role],
        key: &'a str,
        scope: &NodeSet,
    ) -> Levels {
        if self.census[id].counts.len() >= WIDE
            && let Some(regrouped) = self.census.regroup(working, id, key, scope)
        {
            return self.density(working, regrouped, roles);
        }
        let (topology, mut counts) = (working.cluster.topology(key), HashMap::default());
        for (node, count) in self.census[id].counts.iter().map(|(node, count)| (NodeId::new(node.index()), count)) {
            if let Some(domain) = topology.domain(node).filter(|_| scope.contains(node)) {
                *counts.entry(domain).or_default() += count.of(roles);
            }
        }
        levels(working, &topology, counts.into_iter())
    }

    /// The nodes in whose domain the set has any pod.
    pub(super) fn occupied(&mut self, working: &Working<'_>, id: CounterId, world: World) -> NodeSet {
        let density = self.density(working, id, world.roles());
        density.iter().filter(|&(count, _)| count > 0).fold(working.cluster.no_nodes(), |all, (_, nodes)| all.or(nodes))
    }
}

fn levels(working: &Working<'_>, topology: &Topology<'_>, counts: impl Iterator<Item = (DomainId, i32)>) -> Levels {
    let mut by_count = BTreeMap::new();
    for (domain, count) in counts.filter(|&(_, count)| count != 0) {
        topology.add_members(domain, by_count.entry(count.into()).or_insert_with(|| working.cluster.no_nodes()));
    }
    let mut vacant = topology.labelled.clone();
    by_count.values().for_each(|nodes| vacant.remove(nodes));
    by_count.into_iter().chain([(0, vacant)]).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{cluster::Cluster, landing::Set, testing};

    const NODES: usize = 2 * WIDE + 20;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 8, failure_persistence: None, ..ProptestConfig::default() })]

        /// There are more scopes than the census keeps a counter for.
        #[test]
        fn kept_densities_follow_every_move(moves in vec((0..NODES, 0..NODES, any::<bool>(), 2..8usize), 60)) {
            let nodes = (0..NODES).map(|n| testing::node(&format!("n{n}")).zone(&format!("z{}", n % 2)).pods([testing::pod(&format!("p{n}"))]));
            let snapshot = testing::cluster(nodes).snapshot();
            let cluster = Cluster::new(&snapshot).unwrap();
            let mut working = Working::new(&cluster);
            let mut scheduler = Scheduler::new(&mut working, &[], Default::default(), &());
            let roles = World::Cleared.roles();

            for (pod, to, by_zone, stride) in moves {
                let pod = cluster.pods[pod];
                if working.is_evicted(pod) {
                    working.restore(pod);
                } else {
                    working.evict(pod);
                    working.arrive(pod, NodeId::new(to));
                }
                let key = if by_zone { testing::ZONE } else { testing::HOST };
                let scope = cluster.no_nodes().with((0..NODES).step_by(stride).map(NodeId::new)).inverted();
                let id = scheduler.census.count(&working, Set::Holding(0), None, |_| cluster.pods.iter().copied());
                let density = scheduler.density_on(&working, id, roles, key, &scope);

                let topology = cluster.topology(key);
                let present = cluster.pods.iter().flat_map(|&pod| working.presence(pod));
                let counted: Vec<_> = present.filter(|one| roles.contains(&one.role) && scope.contains(one.node)).map(|one| topology.domain(one.node)).collect();
                for node in (0..NODES).map(NodeId::new) {
                    let expected = counted.iter().filter(|&&domain| domain == topology.domain(node)).count();
                    prop_assert_eq!(density.of(node), Some(expected as i64));
                }
            }
        }
    }
}

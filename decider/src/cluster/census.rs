//! Running counts of sets of pods by topology domain, so that no rule scans pods twice.

use std::{hash::Hash, rc::Rc};

use foldhash::HashMap;

use super::{Change, DomainId, NodeId, PodId, PodView, Role, Topology, Working};

/// Pods by [`Role`].
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Count([i32; 4]);

impl Count {
    pub(crate) fn of(self, roles: &[Role]) -> i32 {
        roles.iter().map(|&role| self.0[role as usize]).sum()
    }

    /// As strategies see it: an evicted pod is gone, and has no replacement.
    pub(crate) fn seen(self) -> i32 {
        self.of(&[Role::Live, Role::Terminating])
    }

    /// As spreading counts it, once the plan is carried out.
    pub(crate) fn lasting(self) -> i32 {
        self.of(&[Role::Live, Role::Arrived])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CounterId(usize);

pub(crate) struct Counter<'a> {
    pub(crate) topology: Rc<Topology<'a>>,
    pub(crate) counts: HashMap<DomainId, Count>,
    /// Over all domains.
    pub(crate) total: Count,
}

impl Counter<'_> {
    /// The count in a node's domain; `None` if the node lacks the topology's label.
    pub(crate) fn around(&self, node: NodeId) -> Option<Count> {
        Some(self.counts.get(&self.topology.domain(node)?).copied().unwrap_or_default())
    }

    fn apply(&mut self, change: Change) {
        if let Some(domain) = self.topology.domain(change.node) {
            self.counts.entry(domain).or_default().0[change.role as usize] += change.by;
            self.total.0[change.role as usize] += change.by;
        }
    }
}

/// Counters, each for the set of pods that a `K` names, by a topology key or else by node.
pub(crate) struct Census<'a, K> {
    ids: HashMap<(K, Option<&'a str>), CounterId>,
    counters: Vec<Counter<'a>>,
    memberships: HashMap<PodId, Vec<CounterId>>,
    /// How much of the journal the counters reflect.
    read: usize,
}

impl<K> Default for Census<'_, K> {
    fn default() -> Self {
        Self { ids: HashMap::default(), counters: Vec::new(), memberships: HashMap::default(), read: 0 }
    }
}

impl<'a, K: Hash + Eq> Census<'a, K> {
    /// Brings every counter up to date, and returns this set's. `members` is called once a set.
    pub(crate) fn count<I: IntoIterator<Item = PodView<'a>>>(
        &mut self,
        working: &Working<'a>,
        set: K,
        topology_key: Option<&'a str>,
        members: impl FnOnce(&K) -> I,
    ) -> CounterId {
        for &change in &working.journal()[self.read..] {
            self.memberships.get(&change.pod).into_iter().flatten().for_each(|id| self.counters[id.0].apply(change));
        }
        self.read = working.journal().len();

        *self.ids.entry((set, topology_key)).or_insert_with_key(|(set, _)| {
            let (id, cluster) = (CounterId(self.counters.len()), working.cluster);
            let topology = topology_key.map_or_else(|| cluster.each_node(), |key| cluster.topology(key));
            let mut counter = Counter { topology, counts: HashMap::default(), total: Count::default() };
            for pod in members(set) {
                self.memberships.entry(pod.id).or_default().push(id);
                working.presence(pod).for_each(|change| counter.apply(change));
            }
            self.counters.push(counter);
            id
        })
    }
}

impl<'a, K> std::ops::Index<CounterId> for Census<'a, K> {
    type Output = Counter<'a>;

    fn index(&self, id: CounterId) -> &Counter<'a> {
        &self.counters[id.0]
    }
}

//! What a session has evicted, and the facts that gates read off that.

use foldhash::HashMap;
use reseat_proto::v1::{Charge, Claim, Eviction, Labels, Node, Obstacle};

use super::session::{Commit, Session};
use crate::{Facts, Replicas, cluster::PodView};

impl<'a> Session<'a> {
    pub(crate) fn facts<'s>(&'s self, pod: PodView<'a>) -> impl Facts + use<'s, 'a> {
        Surroundings { session: self, pod }
    }

    /// Books an eviction that the working copy already shows.
    pub(super) fn commit(&mut self, pod: PodView<'a>, eviction: Eviction, charge: &Charge) {
        let commit = Commit { pod, eviction, paced: charge.paced, background: charge.background };
        self.tally.add(charge);
        self.budgets.spend(commit.pod, 1);
        if let Some(owned) = self.owned.get_mut() {
            for owner in &commit.pod.pod.template.owners {
                owned.entry(&owner.uid).and_modify(|pods| *pods = pods.saturating_sub(1));
            }
        }
        if let Some(replicas) = self.replicas.get_mut().and_then(|all| all.get_mut(&charge.workload)) {
            replicas.allow_for(charge, Some(&commit.pod));
        }
        self.commits.push(commit);
    }

    /// Takes back the evictions from the `from`th on, and keeps their pods instead.
    pub(super) fn revoke(&mut self, from: usize, obstacle: &Obstacle) {
        for commit in self.commits.split_off(from) {
            let (charge, Commit { pod, eviction, .. }) = (commit.charge(self.now), commit);
            self.working.restore(pod);
            self.tally.remove(&charge);
            self.budgets.spend(pod, -1);
            if let Some(owned) = self.owned.get_mut() {
                pod.pod.template.owners.iter().for_each(|owner| *owned.entry(&owner.uid).or_default() += 1);
            }
            if let Some(replicas) = self.replicas.get_mut().and_then(|all| all.get_mut(&charge.workload)) {
                replicas.restore(&pod);
            }
            self.keeps.add(pod, eviction.motive, obstacle.clone());
        }
    }

    fn count_owned(&self) -> HashMap<&'a str, usize> {
        let mut owned = HashMap::default();
        let staying = self.cluster.pods.iter().filter(|&&pod| !self.working.is_evicted(pod));
        staying
            .flat_map(|pod| &pod.pod.template.owners)
            .for_each(|owner| *owned.entry(owner.uid.as_str()).or_default() += 1);
        owned
    }

    fn count_replicas(&self) -> HashMap<String, Replicas> {
        let charges = self.context.history.charges.iter();
        let mut open: HashMap<&str, _> =
            charges.filter(|c| c.in_flight || c.awaited).map(|c| (c.uid.as_str(), c)).collect();
        let mut counted = HashMap::<_, Replicas>::default();
        for &pod in &self.cluster.pods {
            let replicas = counted.entry(pod.pod.workload()).or_default();
            replicas.count(&pod, 1);
            if self.working.is_evicted(pod) {
                let in_flight = || crate::Tally::charge_for(&pod, self.now);
                replicas.allow_for(&open.remove(&*pod.uid).cloned().unwrap_or_else(in_flight), Some(&pod));
            }
        }
        let mut by_id: HashMap<String, Replicas> =
            counted.into_iter().map(|(workload, replicas)| (workload.id(), replicas)).collect();
        open.into_values().for_each(|charge| by_id.entry(charge.workload.clone()).or_default().allow_for(charge, None));
        by_id
    }
}

struct Surroundings<'s, 'a> {
    session: &'s Session<'a>,
    pod: PodView<'a>,
}

impl Facts for Surroundings<'_, '_> {
    fn node(&self) -> Option<&Node> {
        self.pod.at.map(|node| self.session.cluster.nodes[node])
    }

    fn namespace_labels(&self) -> Option<&Labels> {
        Some(self.session.cluster.namespaces.get("", &self.pod.namespace)?.labels.as_ref().unwrap_or(Labels::NONE))
    }

    fn claim(&self, name: &str) -> Option<&Claim> {
        self.session.cluster.claims.get(&self.pod.namespace, name)
    }

    fn priority_class(&self, name: &str) -> Option<i32> {
        self.session.cluster.priority_classes.get("", name).map(|class| class.value)
    }

    fn has_budget(&self) -> bool {
        self.session.budgets.of(self.pod).is_some()
    }

    fn pods_of_owner(&self, uid: &str) -> usize {
        self.session.owned.get_or_init(|| self.session.count_owned()).get(uid).copied().unwrap_or(0)
    }

    fn replicas(&self) -> Replicas {
        let all = self.session.replicas.get_or_init(|| self.session.count_replicas());
        all.get(&self.pod.workload().id()).copied().unwrap_or_default()
    }

    fn unready_nodes(&self) -> (usize, usize) {
        (self.session.unready_nodes, self.session.cluster.nodes.len())
    }
}

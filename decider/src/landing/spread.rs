//! Topology spread: a pod's own constraints, or else the scheduler's defaults.

use std::{cell::OnceCell, rc::Rc};

use foldhash::HashMap;
use reseat_proto::v1::SpreadConstraint;

use super::{Scheduler, Set};
use crate::{
    cluster::{Cluster, CounterId, DomainId, Matcher, NamespaceId, NodeId, NodeSet, PodView, Topology, Working},
    gates::Funnel,
};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// The soft constraints that a pod without any gets, as key and `maxSkew`.
const DEFAULTS: [(&str, i32); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];
/// Scores are summed in fixed point, which converts to a whole number far more quickly than a float.
const ONE: i64 = 1 << 24;

/// Its namespace, kind and name.
type Controller<'a> = (NamespaceId, &'a str, &'a str);

/// The pods of each controller.
#[derive(Default)]
pub(super) struct Siblings<'a>(OnceCell<HashMap<Controller<'a>, Vec<PodView<'a>>>>);

impl<'a> Siblings<'a> {
    fn key(pod: PodView<'a>) -> Option<Controller<'a>> {
        let owner = pod.pod.controller()?;
        matches!(owner.kind.as_str(), "ReplicaSet" | "StatefulSet" | "ReplicationController").then_some((
            pod.space,
            &owner.kind,
            &owner.name,
        ))
    }

    fn of(&self, cluster: &Cluster<'a>, key: Controller<'a>) -> impl Iterator<Item = PodView<'a>> {
        let all = self.0.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::default();
            cluster
                .pods
                .iter()
                .filter_map(|&pod| Some((Self::key(pod)?, pod)))
                .for_each(|(key, pod)| all.entry(key).or_default().push(pod));
            all
        });
        all.get(&key).into_iter().flatten().copied()
    }
}

/// One constraint, with the pods that it counts in each domain.
pub(super) struct Spread<'a> {
    key: &'a str,
    max_skew: i64,
    topology: Rc<Topology<'a>>,
    /// The nodes whose pods and domains count.
    counted: NodeSet,
    /// By domain.
    counts: Vec<i32>,
    /// The domains whose count is not zero.
    occupied: Vec<DomainId>,
    /// Whether it would count the pod itself.
    counts_itself: bool,
    extremes: OnceCell<Extremes>,
}

#[derive(Clone, Copy)]
struct Extremes {
    domains: usize,
    fewest: i64,
    most: i64,
}

impl Spread<'_> {
    fn count(&self, domain: DomainId) -> i64 {
        self.counts[domain].into()
    }

    /// What a domain with `count` pods adds to a node's score, in fixed point.
    fn cost(&self, count: i32, weight: f64) -> i64 {
        (self.max_skew - 1).clamp(0, 1 << 20) * ONE + (f64::from(count) * weight) as i64
    }

    fn extremes(&self) -> Extremes {
        *self.extremes.get_or_init(|| {
            let counts: Vec<_> = self.topology.domains_of(&self.counted).map(|domain| self.count(domain)).collect();
            let [fewest, most] = [counts.iter().min(), counts.iter().max()].map(|count| count.copied().unwrap_or(0));
            Extremes { domains: counts.len(), fewest, most }
        })
    }

    /// The objection, if the move leaves the domains less even and beyond `maxSkew`. The counts
    /// are without the moving pod.
    pub(super) fn worsened_by_move(&self, from: NodeId, to: NodeId) -> Option<String> {
        let (from, to) = (self.count(self.topology.domain(from)?), self.count(self.topology.domain(to)?));
        let Extremes { fewest, most, .. } = self.extremes();
        let is_worse = self.counts_itself && to > from && (to + 1 - fewest).max(most - from) > self.max_skew;
        is_worse.then(|| format!("which worsens its spread over {}", self.key))
    }
}

impl<'a> Scheduler<'a> {
    fn spread(
        &self,
        cluster: &Cluster<'a>,
        (key, max_skew): (&'a str, i32),
        pods: Option<CounterId>,
        counted: NodeSet,
    ) -> Spread<'a> {
        let topology = cluster.topology(key);
        let (mut counts, mut occupied) = (vec![0; topology.values.len()], Vec::new());
        for (node, count) in pods.into_iter().flat_map(|counter| &self.census[counter].counts) {
            let node = NodeId::new(node.index());
            if let Some(domain) = topology.domain(node).filter(|_| counted.contains(node) && count.lasting() > 0) {
                occupied.extend((counts[domain] == 0).then_some(domain));
                counts[domain] += count.lasting();
            }
        }
        Spread {
            key,
            max_skew: max_skew.into(),
            topology,
            counted,
            counts,
            occupied,
            counts_itself: true,
            extremes: OnceCell::new(),
        }
    }

    /// The pod's hard or its soft constraints. Only nodes with all of their keys count.
    fn spreads(
        &mut self,
        working: &Working<'a>,
        pod: PodView<'a>,
        hard: bool,
    ) -> (NodeSet, Vec<(&'a SpreadConstraint, Spread<'a>)>) {
        let cluster = working.cluster;
        let constraints = pod
            .pod
            .template
            .spread_constraints
            .iter()
            .filter(|one| (one.when_unsatisfiable == "ScheduleAnyway") != hard);
        let keyed = constraints
            .clone()
            .fold(cluster.no_nodes().inverted(), |nodes, one| nodes.and(&cluster.topology(&one.topology_key).labelled));
        let spreads = constraints.map(|constraint| {
            let matcher = Matcher::spreading(constraint, pod);
            let counts_itself = matcher.matches(pod);
            let pods = (!matcher.is_empty()).then(|| {
                self.census.count(working, Set::Matching(vec![matcher.clone()]), None, |_| cluster.select(&matcher))
            });
            let counted = cluster.eligibility(&pod.pod.node_rules).counted_by(constraint, keyed.clone());
            (
                constraint,
                Spread {
                    counts_itself,
                    ..self.spread(cluster, (&constraint.topology_key, constraint.max_skew), pods, counted)
                },
            )
        });
        let spreads = spreads.collect();
        (keyed, spreads)
    }

    fn default_spreads(&mut self, working: &Working<'a>, pod: PodView<'a>) -> Vec<Spread<'a>> {
        let cluster = working.cluster;
        let Some(key @ (space, kind, name)) = Siblings::key(pod) else { return Vec::new() };
        let pods =
            self.census.count(working, Set::Controlled(space, kind, name), None, |_| self.siblings.of(cluster, key));
        let selected = &cluster.eligibility(&pod.pod.node_rules).selected;
        DEFAULTS.into_iter().map(|default| self.spread(cluster, default, Some(pods), selected.clone())).collect()
    }

    pub(super) fn own_spreads(&mut self, working: &Working<'a>, pod: PodView<'a>) -> Vec<Spread<'a>> {
        [true, false]
            .into_iter()
            .flat_map(|hard| self.spreads(working, pod, hard).1)
            .map(|(_, spread)| spread)
            .collect()
    }

    pub(super) fn filter_by_spread(&mut self, working: &Working<'a>, pod: PodView<'a>, funnel: &mut Funnel) {
        let (keyed, spreads) = self.spreads(working, pod, true);
        funnel.keep("topology spread", &keyed);
        for (constraint, spread) in spreads {
            let Extremes { domains, fewest, .. } = spread.extremes();
            let floor = if (domains as i64) < constraint.min_domains.into() { 0 } else { fewest };
            let is_full =
                |&domain: &DomainId| spread.count(domain) + i64::from(spread.counts_itself) - floor > spread.max_skew;
            let full = spread.occupied.iter().copied().filter(is_full);
            funnel.remove("topology spread", spread.topology.nodes_in(full));
        }
    }

    /// The raw score of each node, where lower is better; negative for a node that lacks one of the
    /// pod's own keys, and so is left out. Empty if the pod is not spread.
    pub(super) fn spread_scores(&mut self, working: &Working<'a>, pod: PodView<'a>, feasible: &NodeSet) -> Vec<i32> {
        let (keyed, mut spreads) = if pod.template.spread_constraints.is_empty() {
            (working.cluster.no_nodes().inverted(), self.default_spreads(working, pod))
        } else {
            let (keyed, spreads) = self.spreads(working, pod, false);
            (keyed, spreads.into_iter().map(|(_, spread)| spread).collect())
        };
        spreads.sort_by_key(|spread| spread.counts.len());
        let counted = feasible.clone().and(&keyed);
        let weights = spreads.iter().map(|spread| {
            let domains = match spread.key {
                HOSTNAME => counted.len() * self.orders.scored(feasible) / feasible.len(),
                _ => spread.topology.count_among(&counted),
            };
            (domains as f64 + 2.0).ln() * ONE as f64
        });
        let weighted: Vec<_> = spreads.iter().zip(weights).collect();
        let [(coarsest, weight), finer @ ..] = &weighted[..] else { return Vec::new() };

        // Most nodes differ only in their coarsest domain. The rest are worked out one by one.
        let round = |sum: i64| (sum + ONE / 2).div_euclid(ONE) as i32;
        let elsewhere: i64 = finer.iter().map(|(spread, weight)| spread.cost(0, *weight)).sum();
        let by_count = |count| round(elsewhere + coarsest.cost(count, *weight));
        let mut raws = vec![by_count(0); working.cluster.nodes.len()];
        for &domain in &coarsest.occupied {
            let raw = by_count(coarsest.counts[domain]);
            coarsest.topology.members[domain].iter().for_each(|&node| raws[node] = raw);
        }
        let labelled = spreads.iter().fold(keyed.clone(), |nodes, spread| nodes.and(&spread.topology.labelled));
        let lacking = labelled.inverted().and(&counted);
        let occupied = finer.iter().flat_map(|(spread, _)| spread.topology.nodes_in(spread.occupied.iter().copied()));
        for node in occupied.chain(lacking.iter()) {
            // A node that lacks the key of a default constraint scores 0 for it.
            let cost = |&(spread, weight): &(&Spread<'_>, f64)| {
                Some(spread.cost(spread.counts[spread.topology.domain(node)?], weight))
            };
            raws[node] = round(weighted.iter().filter_map(cost).sum());
        }
        keyed.pad(&mut raws, -1);
        raws
    }
}

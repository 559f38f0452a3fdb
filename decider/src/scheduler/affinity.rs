//! Inter-pod affinity, in both directions: the pod's own terms, and those that others hold.

use std::sync::Arc;

use foldhash::HashMap;
use reseat_proto::v1::{PodAffinityTerm, Template};

use super::{FilterResults, Scheduler, Set, World};
use crate::cluster::{Cluster, CounterId, GroupId, Matcher, NodeSet, NodeValues, Placement, PodView};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Effect {
    Requires,
    Forbids,
    /// Negative for anti-affinity.
    Weighs(i32),
}

fn terms_of(template: &Template) -> impl Iterator<Item = (&PodAffinityTerm, Effect)> {
    [(&template.pod_affinity, Effect::Requires, 1), (&template.pod_anti_affinity, Effect::Forbids, -1)]
        .into_iter()
        .filter_map(|(affinity, effect, sign)| Some((affinity.as_ref()?, effect, sign)))
        .flat_map(|(affinity, effect, sign)| {
            let preferred = affinity.preferred.iter().filter_map(move |weighted| {
                Some((weighted.pod_affinity_term.as_ref()?, Effect::Weighs(sign * weighted.weight.clamp(0, 100))))
            });
            affinity.required.iter().map(move |term| (term, effect)).chain(preferred)
        })
}

/// Whether a replacement that the old pod repels may stay Pending for minutes after that has gone.
/// The scheduler retries it promptly only if the deleted pod matches all of its anti-affinity terms,
/// and it does not look up a namespace's labels for that.
pub(crate) fn stalls<'a>(cluster: &Cluster<'a>, pod: PodView<'a>) -> bool {
    let repels_itself = |term: &'a PodAffinityTerm| cluster.matcher(term, pod).matches(pod);
    let terms = || terms_with(pod, Effect::Forbids);
    terms().any(repels_itself) && terms().any(|term| !repels_itself(term) || term.namespace_selector.is_some())
}

fn terms_with(pod: PodView<'_>, wanted: Effect) -> impl Iterator<Item = &PodAffinityTerm> {
    terms_of(&pod.pod.template).filter(move |(_, effect)| *effect == wanted).map(|(term, _)| term)
}

/// The pods that one counter has, less those of some others, all by the same topology.
#[derive(Clone)]
pub(super) struct Counted {
    pub(super) all: CounterId,
    pub(super) except: Vec<CounterId>,
}

impl From<CounterId> for Counted {
    fn from(all: CounterId) -> Self {
        Self { all, except: Vec::new() }
    }
}

/// The pods that hold one term, or one of a family of terms that differ only in their exceptions.
struct Holders<'a> {
    key: &'a str,
    effect: Effect,
    pods: Vec<PodView<'a>>,
}

/// The distinct terms that the cluster's pods hold, and whom they are about.
#[derive(Default)]
pub(super) struct Terms<'a> {
    all: Vec<Holders<'a>>,
    /// The families that are about a group.
    about: HashMap<GroupId, Vec<usize>>,
    /// The terms that make an exception of a group, each after its family.
    sparing: HashMap<GroupId, Vec<(usize, usize)>>,
}

impl<'a> Terms<'a> {
    pub(super) fn new(cluster: &Cluster<'a>) -> Self {
        let (mut terms, mut families, mut exceptions, mut by_template) =
            (Self::default(), HashMap::default(), HashMap::default(), HashMap::default());
        let has_terms =
            |pod: &&PodView<'_>| pod.template.pod_affinity.is_some() || pod.template.pod_anti_affinity.is_some();
        for &pod in cluster.pods.iter().filter(has_terms) {
            let held: &Vec<usize> = by_template.entry((Arc::as_ptr(&pod.template), pod.space)).or_insert_with(|| {
                let mut held = Vec::new();
                for (term, effect) in terms_of(&pod.pod.template) {
                    let (key, (wider, spared)) =
                        (term.topology_key.as_str(), cluster.widen(cluster.matcher(term, pod)));
                    let family = *families.entry((wider, key, effect)).or_insert_with_key(|(wider, ..)| {
                        for group in cluster.groups_matching(wider) {
                            terms.about.entry(group).or_default().push(terms.all.len());
                        }
                        terms.add(key, effect)
                    });
                    held.push(family);
                    let Some(spared) = spared else { continue };
                    held.push(*exceptions.entry((family, spared)).or_insert_with_key(|(_, spared)| {
                        for group in cluster.groups_matching(spared) {
                            terms.sparing.entry(group).or_default().push((family, terms.all.len()));
                        }
                        terms.add(key, effect)
                    }));
                }
                held
            });
            for &at in held {
                terms.all[at].pods.push(pod);
            }
        }
        terms
    }

    fn add(&mut self, key: &'a str, effect: Effect) -> usize {
        self.all.push(Holders { key, effect, pods: Vec::new() });
        self.all.len() - 1
    }
}

impl<'a> Scheduler<'a> {
    /// Counts the pods that all of `matchers` match, by the topology `key`.
    fn matching(&mut self, placement: &Placement<'a>, matchers: Vec<Matcher<'a>>, key: &'a str) -> CounterId {
        self.counts.count(placement, Set::Matching(matchers.clone()), Some(key), |_| {
            placement
                .cluster
                .select(&matchers[0])
                .filter(|&other| matchers[1..].iter().all(|matcher| matcher.matches(other)))
        })
    }

    /// Counts the pods that one of the pod's own terms is about.
    fn named_by(&mut self, placement: &Placement<'a>, pod: PodView<'a>, term: &'a PodAffinityTerm) -> Counted {
        let (wider, spared) = placement.cluster.widen(placement.cluster.matcher(term, pod));
        let mut count = |matcher| self.matching(placement, vec![matcher], &term.topology_key);
        Counted { all: count(wider), except: spared.into_iter().map(count).collect() }
    }

    /// Counts the holders of the terms that are about this pod.
    fn about(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Vec<(Counted, Effect)> {
        let Terms { all, about, sparing } = &self.terms;
        let mut count = |at: usize| {
            self.counts.count(placement, Set::Holding(at), Some(all[at].key), |_| all[at].pods.iter().copied())
        };
        let counted = about.get(&pod.group).into_iter().flatten().map(|&family| {
            let spared = sparing.get(&pod.group).into_iter().flatten().filter(|(of, _)| *of == family);
            (Counted { all: count(family), except: spared.map(|&(_, term)| count(term)).collect() }, all[family].effect)
        });
        counted.collect()
    }

    /// For each of the pod's required affinity terms, counts the pods that match all of them.
    pub(super) fn partners(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Vec<CounterId> {
        let required: Vec<_> = terms_with(pod, Effect::Requires).collect();
        let matchers: Vec<_> = required.iter().map(|term| placement.cluster.matcher(term, pod)).collect();
        required.iter().map(|term| self.matching(placement, matchers.clone(), &term.topology_key)).collect()
    }

    /// Counts the pods that a required anti-affinity keeps it apart from, each with the filter's name.
    pub(super) fn foes(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Vec<(&'static str, Counted)> {
        let mut foes = Vec::new();
        for term in terms_with(pod, Effect::Forbids) {
            foes.push(("pod anti-affinity", self.named_by(placement, pod, term)));
        }
        for (counter, _) in self.about(placement, pod).into_iter().filter(|(_, effect)| *effect == Effect::Forbids) {
            foes.push(("other pods' anti-affinity", counter));
        }
        foes
    }

    pub(super) fn filter_by_affinity(
        &mut self,
        placement: &Placement<'a>,
        pod: PodView<'a>,
        world: World,
        results: &mut FilterResults,
    ) {
        let (cluster, counters) = (placement.cluster, self.partners(placement, pod));
        // The first pod of a group that wants to be together may go anywhere.
        let is_first = counters.iter().all(|&counter| self.counts[counter].total.of(world.roles()) == 0)
            && terms_with(pod, Effect::Requires).all(|term| cluster.matcher(term, pod).matches(pod));
        for counter in counters {
            let near = if is_first {
                self.counts[counter].topology.labelled.clone()
            } else {
                self.occupied(placement, &counter.into(), world)
            };
            results.keep("pod affinity", &near);
        }
        for (filter, counter) in self.foes(placement, pod) {
            results.keep(filter, &self.occupied(placement, &counter, world).inverted());
        }
    }

    /// The raw score of each feasible node.
    pub(super) fn affinity_scores(
        &mut self,
        placement: &Placement<'a>,
        pod: PodView<'a>,
        world: World,
        feasible: &NodeSet,
    ) -> NodeValues {
        let mut counters = self.about(placement, pod);
        for (term, effect) in terms_of(&pod.pod.template).filter(|(_, effect)| matches!(effect, Effect::Weighs(_))) {
            counters.push((self.named_by(placement, pod, term), effect));
        }
        let mut scores = NodeValues::flat(feasible);
        for (counter, effect) in counters {
            let weight = match effect {
                Effect::Requires => 1,
                Effect::Forbids => continue,
                Effect::Weighs(weight) => weight.into(),
            };
            scores = scores.plus(&self.net_density(placement, &counter, world.roles()), |count| weight * count);
        }
        scores
    }
}

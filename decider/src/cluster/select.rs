//! Finds the pods that a selector matches, through an index of labels, not by a scan.

use std::ops::Range;

use foldhash::HashMap;
use reseat_proto::v1::{LabelSelector, Labels, PodAffinityTerm, SpreadConstraint};

use super::{Cluster, GroupId, NamespaceId, PodView};
use crate::matching::{names, selects};

/// The groups that carry each label, in order, which keeps a namespace's together.
pub(super) type LabelIndex<'a> = HashMap<(&'a str, &'a str), Vec<GroupId>>;

/// A selector, and the namespaces in which it applies.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Matcher<'a> {
    /// Sorted.
    spaces: Vec<NamespaceId>,
    /// `None` matches nothing.
    selector: Option<&'a LabelSelector>,
    /// Further labels that a pod must have.
    also: Vec<(&'a str, &'a str)>,
}

impl<'a> Matcher<'a> {
    /// The pods that a pod's spread constraint counts.
    pub(crate) fn spreading(constraint: &'a SpreadConstraint, pod: PodView<'a>) -> Self {
        let also = constraint.match_label_keys.iter().filter_map(|key| Some((key.as_str(), pod.pod.labels.get(key)?)));
        Self { spaces: vec![pod.space], selector: constraint.label_selector.as_ref(), also: also.collect() }
    }

    /// Whether it asks nothing of a pod's labels.
    pub(crate) fn is_empty(&self) -> bool {
        self.also.is_empty() && self.selector.is_some_and(|selector| *selector == LabelSelector::default())
    }

    /// Whether it asks anything of this label.
    pub(crate) fn names(&self, key: &str) -> bool {
        self.also.iter().any(|(named, _)| *named == key) || self.selector.is_some_and(|selector| names(selector, key))
    }

    pub(crate) fn matches(&self, pod: PodView<'_>) -> bool {
        self.spaces.binary_search(&pod.space).is_ok() && self.matches_labels(&pod.labels)
    }

    fn matches_labels(&self, labels: &Labels) -> bool {
        self.selector.is_some_and(|selector| selects(selector, labels))
            && self.also.iter().all(|&(key, value)| labels.get(key) == Some(value))
    }
}

impl<'a> Cluster<'a> {
    fn space_id(&self, name: &str) -> Option<NamespaceId> {
        self.spaces.binary_search_by_key(&name, |space| space.name).ok().map(NamespaceId::new)
    }

    pub(crate) fn matcher_in(&self, namespace: &str, selector: Option<&'a LabelSelector>) -> Matcher<'a> {
        Matcher { spaces: Vec::from_iter(self.space_id(namespace)), selector, also: Vec::new() }
    }

    /// The pods that a term names, as upstream reads it: without its `namespaceSelector`.
    pub(crate) fn upstream_matcher(&self, term: &'a PodAffinityTerm, holder: PodView<'_>) -> Matcher<'a> {
        let mut spaces: Vec<_> = term.namespaces.iter().filter_map(|name| self.space_id(name)).collect();
        spaces.extend(term.namespaces.is_empty().then_some(holder.space));
        spaces.sort_unstable();
        spaces.dedup();
        Matcher { spaces, selector: term.label_selector.as_ref(), also: Vec::new() }
    }

    /// The pods that a term names, as the scheduler reads it.
    pub(crate) fn matcher(&self, term: &'a PodAffinityTerm, holder: PodView<'_>) -> Matcher<'a> {
        let mut matcher = self.upstream_matcher(term, holder);
        if let Some(selector) = &term.namespace_selector {
            let labels =
                |name| self.namespaces.get("", name).and_then(|space| space.labels.as_ref()).unwrap_or(Labels::NONE);
            let named = |name| term.namespaces.iter().any(|listed| listed == name) || selects(selector, labels(name));
            matcher.spaces =
                (0..self.spaces.len()).map(NamespaceId::new).filter(|&id| named(self.spaces[id].name)).collect();
        }
        matcher
    }

    /// Whether the term selects namespaces by labels that the snapshot does not hold.
    pub(crate) fn lacks_namespaces_for(&self, term: &PodAffinityTerm) -> bool {
        term.namespace_selector.as_ref().is_some_and(|selector| *selector != LabelSelector::default())
            && !self.snapshot.kinds.contains(&reseat_proto::v1::Kind::Namespace)
    }

    pub(crate) fn groups_matching(&self, matcher: &Matcher<'a>) -> Vec<GroupId> {
        let mut found = Vec::new();
        for &space in &matcher.spaces {
            let range = self.spaces[space].groups.clone();
            let candidates = self.narrowed(matcher, &range).unwrap_or_else(|| range.map(GroupId::new).collect());
            found.extend(candidates.into_iter().filter(|&group| matcher.matches_labels(self.groups[group].labels)));
        }
        found
    }

    /// The pods that match, in every phase and in no particular order.
    pub(crate) fn select(&self, matcher: &Matcher<'a>) -> impl Iterator<Item = PodView<'a>> + use<'a, '_> {
        self.groups_matching(matcher).into_iter().flat_map(|group| &self.groups[group].pods).map(|&id| self.pods[id])
    }

    /// The groups in `range` that meet the matcher's rarest requirement, if it names any value.
    fn narrowed(&self, matcher: &Matcher<'a>, range: &Range<usize>) -> Option<Vec<GroupId>> {
        let Some(selector) = matcher.selector else { return Some(Vec::new()) };
        let index = self.by_label.get_or_init(|| {
            let mut index = LabelIndex::default();
            for (at, group) in self.groups.iter().enumerate() {
                for label in &group.labels.labels {
                    index.entry((&label.key, &label.value)).or_default().push(GroupId::new(at));
                }
            }
            index
        });
        let carrying = |key: &'a str, value: &'a str| {
            let groups = index.get(&(key, value)).map_or(&[][..], Vec::as_slice);
            let from = |start| groups.partition_point(|group| group.index() < start);
            &groups[from(range.start)..from(range.end)]
        };
        let equalities = selector.match_labels.iter().map(|(key, value)| vec![carrying(key, value)]);
        let sets = selector.match_expressions.iter().filter(|requirement| requirement.operator == "In");
        let sets = sets.map(|set| set.values.iter().map(|value| carrying(&set.key, value)).collect());
        let rarest = equalities.chain(sets).min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>())?;
        let mut groups = rarest.concat();
        groups.sort_unstable();
        groups.dedup();
        Some(groups)
    }
}

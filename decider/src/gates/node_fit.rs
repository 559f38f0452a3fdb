//! Upstream's `nodeFit`: could the pod run on some other node as things stand?
//!
//! It is laxer than the scheduler, and promises no room; `landing` does both.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;
use reseat_proto::v1::{Cause, NodeRules, Obstacle, Rejection, Resources, Template};

use super::Gate;
use crate::cluster::{Census, CounterId, Matcher, NamespaceId, NodeId, NodeSet, PodView, Working};

/// The first resource of which a node has too little left.
pub(crate) fn shortage<'r>(wanted: &'r Resources, used: &Resources, allocatable: &Resources) -> Option<&'r str> {
    let lacks = |wanted: i64, used: i64, allocatable: i64| wanted > 0 && wanted > allocatable.saturating_sub(used);
    if lacks(wanted.cpu_millis, used.cpu_millis, allocatable.cpu_millis) {
        Some("cpu")
    } else if lacks(wanted.memory_bytes, used.memory_bytes, allocatable.memory_bytes) {
        Some("memory")
    } else if lacks(wanted.pods, used.pods, allocatable.pods) {
        Some("pods")
    } else {
        let short = wanted.others.iter().find(|one| lacks(one.value, used.get(&one.name), allocatable.get(&one.name)));
        short.map(|one| one.name.as_str())
    }
}

/// Narrows a set of nodes, and counts those that each filter turns down.
pub(crate) struct Funnel {
    pub(crate) nodes: NodeSet,
    pub(crate) rejections: Vec<Rejection>,
}

impl Funnel {
    pub(crate) fn new(nodes: NodeSet) -> Self {
        Self { nodes, rejections: Vec::new() }
    }

    pub(crate) fn keep(&mut self, filter: &str, passing: &NodeSet) {
        if !self.nodes.is_within(passing) {
            self.reject(filter, self.nodes.count_outside(passing));
            self.nodes = std::mem::take(&mut self.nodes).and(passing);
        }
    }

    pub(crate) fn remove(&mut self, filter: &str, failing: impl IntoIterator<Item = NodeId>) {
        let before = self.nodes.len();
        failing.into_iter().for_each(|node| self.nodes.set(node, false));
        self.reject(filter, before - self.nodes.len());
    }

    /// Puts the nodes that are left down to the resources that they lack.
    pub(crate) fn reject_for_room<'r>(&mut self, lacking: impl Fn(NodeId) -> Option<&'r str>) {
        let mut counts = std::collections::BTreeMap::new();
        self.nodes.retain(|node| lacking(node).map(|resource| *counts.entry(resource).or_default() += 1).is_none());
        counts.into_iter().for_each(|(resource, nodes)| self.reject(&format!("too little {resource}"), nodes));
    }

    fn reject(&mut self, filter: &str, nodes: usize) {
        match self.rejections.iter_mut().find(|rejection| rejection.filter == filter) {
            Some(rejection) => rejection.nodes += nodes as u32,
            None if nodes > 0 => self.rejections.push(Rejection { filter: filter.into(), nodes: nodes as u32 }),
            None => {}
        }
    }
}

/// An obstacle that counts the nodes by what turned them down.
pub(crate) fn fits_nowhere(cause: Cause, what: &str, rejections: Vec<Rejection>) -> Obstacle {
    let counts: Vec<_> =
        rejections.iter().map(|rejection| format!("{} {}", rejection.nodes, rejection.filter)).collect();
    let counts = if counts.is_empty() { Cow::from("there is none") } else { counts.join(", ").into() };
    Obstacle { rejections, ..Obstacle::new(cause, format!("{what}: {counts}")) }
}

/// What it takes for a pod's replicas to fit, as far as `nodeFit` looks.
type Shape = (*const Template, *const NodeRules, NamespaceId);

/// No node but `except` fitted when the journal had this length. Evictions only ever make room,
/// so just the nodes in the journal since then need another look.
struct Miss {
    journal: usize,
    except: Option<NodeId>,
    rejections: Vec<Rejection>,
}

pub(crate) struct NodeFit<'a> {
    candidates: NodeSet,
    /// How to say that no candidate fits.
    what: &'static str,
    census: Census<'a, Matcher<'a>>,
    misses: HashMap<Shape, Miss>,
}

impl<'a> NodeFit<'a> {
    pub(crate) fn new(candidates: NodeSet, what: &'static str) -> Self {
        Self { candidates, what, census: Census::default(), misses: HashMap::default() }
    }

    /// Passes if the pod fits a candidate other than its own node.
    pub(crate) fn elsewhere(&mut self, working: &Working<'a>, pod: PodView<'a>) -> Gate {
        let cluster = working.cluster;
        let mut funnel = self.eligible(working, pod);
        let terms = self.terms(working, pod);
        let lacking =
            |node: NodeId| shortage(pod.pod.requests(), &working.requested[node], cluster.nodes[node].allocatable());
        let fits = |node| {
            funnel.nodes.contains(node)
                && Some(node) != pod.at
                && lacking(node).is_none()
                && !self.clashes(&terms, working, pod, node)
        };

        let shape = (Arc::as_ptr(&pod.template), Arc::as_ptr(&pod.node_rules), pod.space);
        let recent =
            self.misses.get(&shape).filter(|miss| working.journal().len() - miss.journal < cluster.nodes.len());
        let rejections = match recent {
            Some(miss) => {
                if working.journal()[miss.journal..].iter().map(|change| change.node).chain(miss.except).any(fits) {
                    return Ok(());
                }
                miss.rejections.clone()
            }
            None if funnel.nodes.iter().any(fits) => return Ok(()),
            None => {
                funnel.remove("its own node", pod.at);
                funnel.reject_for_room(lacking);
                funnel.keep("pod anti-affinity", &cluster.no_nodes());
                funnel.rejections
            }
        };
        self.misses
            .insert(shape, Miss { journal: working.journal().len(), except: pod.at, rejections: rejections.clone() });
        Err(fits_nowhere(Cause::NoNodeFits, self.what, rejections))
    }

    /// Passes if the pod fits any candidate. On its own node, its room is taken for granted.
    pub(crate) fn anywhere(&mut self, working: &Working<'a>, pod: PodView<'a>) -> Gate {
        let terms = self.terms(working, pod);
        let may_stay =
            |node| self.eligible(working, pod).nodes.contains(node) && !self.clashes(&terms, working, pod, node);
        if pod.at.is_some_and(may_stay) { Ok(()) } else { self.elsewhere(working, pod) }
    }

    fn eligible(&self, working: &Working<'a>, pod: PodView<'a>) -> Funnel {
        let eligibility = working.cluster.eligibility(&pod.pod.node_rules);
        let mut funnel = Funnel::new(self.candidates.clone());
        funnel.keep("not selected", &eligibility.selected);
        funnel.keep("tainted", &eligibility.tolerated);
        funnel.keep("cordoned", &working.cluster.uncordoned);
        funnel.keep("unreadable", &working.cluster.doubtful.clone().inverted());
        funnel
    }

    /// For each of its required anti-affinity terms: the key, a counter, and whether it counts the pod itself.
    fn terms(&mut self, working: &Working<'a>, pod: PodView<'a>) -> Vec<(&'a str, CounterId, bool)> {
        let terms = pod.pod.template.pod_anti_affinity.iter().flat_map(|affinity| &affinity.required);
        let terms = terms.map(|term| {
            let matcher = working.cluster.upstream_matcher(term, pod);
            let counts_itself = matcher.matches(pod) && !pod.terminal;
            (
                term.topology_key.as_str(),
                self.census.count(working, matcher, None, |m| working.cluster.select(m)),
                counts_itself,
            )
        });
        terms.collect()
    }

    /// Upstream looks only at the node itself, whatever the term's topology.
    fn clashes(
        &self,
        terms: &[(&str, CounterId, bool)],
        working: &Working<'a>,
        pod: PodView<'a>,
        node: NodeId,
    ) -> bool {
        terms.iter().any(|&(key, counter, counts_itself)| {
            let itself = i32::from(counts_itself && pod.at == Some(node));
            self.census[counter].around(node).is_some_and(|count| count.seen() > itself)
                && working.cluster.nodes[node].labels().get(key).is_some()
        })
    }
}

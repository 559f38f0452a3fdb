//! Which nodes a pod's own rules allow, worked out once for each distinct set of rules.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use reseat_proto::v1::{Node, NodeRules, NodeSelector, NodeSelectorTerm, Requirement, SpreadConstraint, Taint};

use super::{Cluster, DomainId, NodeId, NodeSet, NodeValues};
use crate::matching::{is_hard, meets, tolerates};

/// Past this many entries a cache starts afresh, so that a cluster of unique pods cannot fill memory.
const CACHED: usize = 2048;
/// A domain with this many nodes is also kept as a set.
const LARGE: usize = 64;

/// The nodes, grouped by the value of one label.
#[derive(Debug, Default)]
pub(crate) struct Topology<'a> {
    /// By node. Empty if no node has the label.
    of: Vec<Option<DomainId>>,
    ids: HashMap<&'a str, DomainId>,
    pub(crate) values: Vec<&'a str>,
    pub(crate) members: Vec<Vec<NodeId>>,
    large: HashMap<DomainId, NodeSet>,
    /// The nodes that have the label.
    pub(crate) labelled: NodeSet,
}

impl<'a> Topology<'a> {
    fn new(nodes: &[&'a Node], value: impl Fn(&'a Node) -> Option<&'a str>) -> Self {
        let mut topology = Self { labelled: NodeSet::none(nodes.len()), ..Self::default() };
        for (at, value) in nodes.iter().enumerate().filter_map(|(at, node)| Some((NodeId::new(at), value(node)?))) {
            let domain = *topology.ids.entry(value).or_insert_with(|| {
                topology.values.push(value);
                topology.members.push(Vec::new());
                DomainId::new(topology.values.len() - 1)
            });
            topology.members[domain].push(at);
            topology.labelled.set(at, true);
            topology.of.resize(nodes.len(), None);
            topology.of[at] = Some(domain);
        }
        for (at, members) in topology.members.iter().enumerate().filter(|(_, members)| members.len() >= LARGE) {
            topology.large.insert(DomainId::new(at), NodeSet::none(nodes.len()).with(members.iter().copied()));
        }
        topology
    }

    pub(crate) fn domain(&self, node: NodeId) -> Option<DomainId> {
        *self.of.get(node.index())?
    }

    pub(crate) fn nodes_in(&self, domains: impl IntoIterator<Item = DomainId>) -> impl Iterator<Item = NodeId> {
        domains.into_iter().flat_map(|domain| &self.members[domain]).copied()
    }

    pub(crate) fn add_members(&self, domain: DomainId, nodes: &mut NodeSet) {
        match self.large.get(&domain) {
            Some(members) => nodes.add(members),
            None => self.members[domain].iter().for_each(|&node| nodes.set(node, true)),
        }
    }

    pub(crate) fn has_any(&self, domain: DomainId, nodes: &NodeSet) -> bool {
        self.members[domain].iter().any(|&node| nodes.contains(node))
    }

    /// The domains that these nodes are in.
    pub(crate) fn domains_of(&self, nodes: &NodeSet) -> impl Iterator<Item = DomainId> {
        (0..self.members.len()).map(DomainId::new).filter(|&domain| self.has_any(domain, nodes))
    }

    /// How many domains these nodes are in. Those that lack the label count as one.
    pub(crate) fn count_among(&self, nodes: &NodeSet) -> usize {
        self.domains_of(nodes).count() + usize::from(nodes.clone().and(&self.labelled) != *nodes)
    }

    fn holding(&self, value: &str) -> impl Iterator<Item = NodeId> + use<'a, '_> {
        self.nodes_in(self.ids.get(value).copied())
    }
}

/// What one set of rules makes of every node.
#[derive(Debug)]
pub(crate) struct Eligibility {
    /// The nodes that its node selector and required affinity select.
    pub(crate) selected: NodeSet,
    /// The nodes whose NoSchedule and NoExecute taints it tolerates.
    pub(crate) tolerated: NodeSet,
    /// The weights of the preferences that each node meets.
    pub(crate) preference: NodeValues,
    /// How many of each node's PreferNoSchedule taints it does not tolerate, other than reseat's own.
    pub(crate) aversion: NodeValues,
}

impl Eligibility {
    pub(crate) fn allowed(&self) -> NodeSet {
        self.selected.clone().and(&self.tolerated)
    }

    /// Those of `nodes` that the constraint's inclusion policies count.
    pub(crate) fn counted_by(&self, constraint: &SpreadConstraint, mut nodes: NodeSet) -> NodeSet {
        if constraint.node_affinity_policy != "Ignore" {
            nodes = nodes.and(&self.selected);
        }
        if constraint.node_taints_policy == "Honor" { nodes.and(&self.tolerated) } else { nodes }
    }
}

pub(super) struct NodeIndex<'a> {
    /// Each distinct list of taints, and the nodes that have it.
    tainted: Vec<(&'a [Taint], Vec<NodeId>)>,
    by_name: Rc<Topology<'a>>,
    topologies: RefCell<HashMap<&'a str, Rc<Topology<'a>>>>,
    eligibility: RefCell<HashMap<*const NodeRules, Rc<Eligibility>>>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn new(nodes: &[&'a Node]) -> Self {
        let mut tainted = HashMap::<&[Taint], Vec<NodeId>>::default();
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| !node.taints.is_empty()) {
            tainted.entry(&node.taints).or_default().push(NodeId::new(at));
        }
        Self {
            tainted: tainted.into_iter().collect(),
            by_name: Rc::new(Topology::new(nodes, |node| Some(&node.name))),
            topologies: RefCell::default(),
            eligibility: RefCell::default(),
        }
    }
}

fn cached<K: Eq + std::hash::Hash, T>(cache: &RefCell<HashMap<K, Rc<T>>>, key: K, make: impl FnOnce() -> T) -> Rc<T> {
    let mut cache = cache.borrow_mut();
    if cache.len() >= CACHED {
        cache.clear();
    }
    cache.entry(key).or_insert_with(|| Rc::new(make())).clone()
}

impl<'a> Cluster<'a> {
    pub(crate) fn topology(&self, key: &'a str) -> Rc<Topology<'a>> {
        cached(&self.node_index.topologies, key, || Topology::new(&self.nodes, |node| node.labels().get(key)))
    }

    /// The topology in which each node is a domain, with the node's own index.
    pub(crate) fn each_node(&self) -> Rc<Topology<'a>> {
        self.node_index.by_name.clone()
    }

    pub(crate) fn eligibility(&self, rules: &'a NodeRules) -> Rc<Eligibility> {
        cached(&self.node_index.eligibility, rules, || {
            let all = self.no_nodes().inverted();
            let mut selected =
                rules.required.as_ref().map_or_else(|| all.clone(), |required| self.selected_by(required));
            for label in &rules.node_selector {
                selected = selected.and(&self.no_nodes().with(self.topology(&label.key).holding(&label.value)));
            }

            let (mut aversion, mut preference, mut tolerated) = (NodeValues::flat(&all), NodeValues::flat(&all), all);
            let mut shunned = BTreeMap::new();
            for (taints, nodes) in &self.node_index.tainted {
                let untolerated = || taints.iter().filter(|taint| !tolerates(&rules.tolerations, taint));
                if untolerated().any(is_hard) {
                    nodes.iter().for_each(|&node| tolerated.set(node, false));
                }
                let count =
                    untolerated().filter(|taint| taint.effect == "PreferNoSchedule" && !taint.is_steering()).count();
                if count > 0 {
                    let as_many = shunned.entry(count as i64).or_insert_with(|| self.no_nodes());
                    nodes.iter().for_each(|&node| as_many.set(node, true));
                }
            }
            shunned.into_iter().for_each(|(count, nodes)| aversion.assign(nodes, count));
            for (weight, term) in rules.preferred.iter().filter_map(|one| Some((one.weight, one.preference.as_ref()?)))
            {
                preference = preference.raised(self.meeting(term), weight.clamp(0, 100).into());
            }
            Eligibility { selected, tolerated, preference, aversion }
        })
    }

    pub(crate) fn selected_by(&self, selector: &'a NodeSelector) -> NodeSet {
        selector.node_selector_terms.iter().fold(self.no_nodes(), |nodes, term| nodes.or(&self.meeting(term)))
    }

    fn meeting(&self, term: &'a NodeSelectorTerm) -> NodeSet {
        let labels = term.match_expressions.iter().map(|test| self.passing(test, &self.topology(&test.key)));
        let fields = term.match_fields.iter().map(|test| match test.key.as_str() {
            "metadata.name" => self.passing(test, &self.node_index.by_name),
            _ => self.no_nodes(),
        });
        labels.chain(fields).reduce(|nodes, more| nodes.and(&more)).unwrap_or_else(|| self.no_nodes())
    }

    fn passing(&self, test: &Requirement, topology: &Topology<'a>) -> NodeSet {
        let listed = || self.no_nodes().with(test.values.iter().flat_map(|value| topology.holding(value)));
        match test.operator.as_str() {
            "In" => listed(),
            "NotIn" => listed().inverted(),
            "Exists" => topology.labelled.clone(),
            "DoesNotExist" => topology.labelled.clone().inverted(),
            _ => {
                let values = topology.values.iter().filter(|value| meets(test, Some(value)));
                self.no_nodes().with(values.flat_map(|value| topology.holding(value)))
            }
        }
    }
}

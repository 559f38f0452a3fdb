//! The scheduler's filters, all but the one for resources.

use reseat_proto::v1::{HostPort, InlineDisk, Taint};

use super::{FilterResults, Scheduler, Set, World, affinity::Counted};
use crate::{
    cluster::{Cluster, NodeSet, Placement, PodView},
    matching::tolerates,
};

/// What the filters need to know of nodes, and of the few pods that claim something of their host.
pub(super) struct Hosts<'a> {
    ready: NodeSet,
    readable: NodeSet,
    cordon: Taint,
    /// Kubernetes gives an unready node one of these.
    unready: [Taint; 2],
    claimants: Vec<PodView<'a>>,
}

impl<'a> Hosts<'a> {
    pub(super) fn new(cluster: &Cluster<'a>) -> Self {
        let claims = |pod: &PodView<'_>| !pod.template.host_ports.is_empty() || !pod.template.inline_disks.is_empty();
        let taint = |name: &str| Taint {
            key: format!("node.kubernetes.io/{name}"),
            value: String::new(),
            effect: "NoSchedule".into(),
        };
        Self {
            ready: cluster.nodes_where(|node| !node.unready),
            readable: cluster.doubtful.clone().inverted(),
            cordon: taint("unschedulable"),
            unready: ["not-ready", "unreachable"].map(taint),
            claimants: cluster.pods.iter().copied().filter(claims).collect(),
        }
    }
}

fn ports_clash(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port && a.protocol == b.protocol && (a.ip == b.ip || a.ip.is_empty() || b.ip.is_empty())
}

fn disks_clash(a: &InlineDisk, b: &InlineDisk) -> bool {
    a.id == b.id && !(a.read_only && b.read_only)
}

impl<'a> Scheduler<'a> {
    pub(super) fn filter(&mut self, placement: &Placement<'a>, pod: PodView<'a>, world: World) -> FilterResults {
        let mut results = self.filter_by_node(placement, pod);
        for (filter, counter) in self.host_claims(placement, pod) {
            results.keep(filter, &self.occupied(placement, &counter, world).inverted());
        }
        self.attached.filter(placement, pod, world, &mut results);
        self.filter_by_spread(placement, pod, world, &mut results);
        self.filter_by_affinity(placement, pod, world, &mut results);
        results
    }

    /// Counts the pods that have a port or a disk which this one needs to itself, each with the filter's name.
    pub(super) fn host_claims(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> Vec<(&'static str, Counted)> {
        let (template, claimants) = (&pod.pod.template, &self.hosts.claimants);
        let mut clashes = Vec::new();
        for port in &template.host_ports {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.host_ports.iter().any(|theirs| ports_clash(port, theirs)));
            clashes.push(("host port taken", self.counts.count(placement, Set::Port(port), None, |_| others).into()));
        }
        for disk in &template.inline_disks {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.inline_disks.iter().any(|theirs| disks_clash(disk, theirs)));
            clashes.push(("disk in use", self.counts.count(placement, Set::Disk(disk), None, |_| others).into()));
        }
        clashes
    }

    /// The nodes that the pod could get if they were empty.
    pub(crate) fn reach(&self, placement: &Placement<'a>, pod: PodView<'a>) -> NodeSet {
        self.filter_by_node(placement, pod).nodes
    }

    /// The filters that no eviction or preemption can change.
    fn filter_by_node(&self, placement: &Placement<'a>, pod: PodView<'a>) -> FilterResults {
        let cluster = placement.cluster;
        let eligibility = cluster.eligibility(&pod.pod.node_rules);
        let mut results = FilterResults::new(cluster.no_nodes().inverted());
        // The scheduler heeds only an unready node's taint.
        if !self.hosts.unready.iter().any(|taint| tolerates(&pod.node_rules.tolerations, taint)) {
            results.keep("unready", &self.hosts.ready);
        }
        results.keep("unreadable", &self.hosts.readable);
        if self.is_migration(pod) {
            results.remove("its own node", pod.at);
        }
        if let Some(owner) = cluster.owner(&pod).filter(|owner| !owner.node.is_empty()) {
            results.keep("not its template's nodeName", &cluster.no_nodes().with(cluster.node_id(&owner.node)));
        }
        if !tolerates(&pod.node_rules.tolerations, &self.hosts.cordon) {
            results.keep("cordoned", &cluster.uncordoned);
        }
        results.keep("tainted", &eligibility.tolerated);
        results.keep("not selected", &eligibility.selected);
        super::volumes::filter_by_reach(cluster, pod, &mut results);
        results
    }

    /// Errs towards yes: only the filters that preemption cannot change are applied.
    pub(crate) fn could_preempt(&mut self, placement: &Placement<'a>, pod: PodView<'a>) -> bool {
        let nodes = self.filter_by_node(placement, pod).nodes;
        !pod.template.never_preempts && self.room.fits_by_preempting(pod, &nodes)
    }
}

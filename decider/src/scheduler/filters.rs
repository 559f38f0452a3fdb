//! The scheduler's filters, all but the one for resources.

use reseat_proto::v1::{HostPort, InlineDisk, Taint};

use super::{FilterResults, Scheduler, Set, World};
use crate::{
    cluster::{Cluster, NodeSet, Placement, PodView},
    matching::tolerates,
};

/// What the filters need to know of nodes, and of the few pods that claim something of their host.
pub(super) struct Hosts<'a> {
    usable: NodeSet,
    cordon: Taint,
    claimants: Vec<PodView<'a>>,
}

impl<'a> Hosts<'a> {
    pub(super) fn new(cluster: &Cluster<'a>) -> Self {
        let claims = |pod: &PodView<'_>| !pod.template.host_ports.is_empty() || !pod.template.inline_disks.is_empty();
        Self {
            usable: cluster.nodes_where(|node| !node.unready).and(&cluster.doubtful.clone().inverted()),
            cordon: Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                value: String::new(),
                effect: "NoSchedule".into(),
            },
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
        let (template, claimants) = (&pod.pod.template, &self.hosts.claimants);
        let mut clashes = Vec::new();
        for port in &template.host_ports {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.host_ports.iter().any(|theirs| ports_clash(port, theirs)));
            clashes.push(("host port taken", self.counts.count(placement, Set::Port(port), None, |_| others)));
        }
        for disk in &template.inline_disks {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.inline_disks.iter().any(|theirs| disks_clash(disk, theirs)));
            clashes.push(("disk in use", self.counts.count(placement, Set::Disk(disk), None, |_| others)));
        }
        for (filter, counter) in clashes {
            results.keep(filter, &self.occupied(placement, counter, world).inverted());
        }
        self.attached.filter(placement, pod, world, &mut results);
        self.filter_by_spread(placement, pod, &mut results);
        self.filter_by_affinity(placement, pod, world, &mut results);
        results
    }

    /// The filters that no eviction or preemption can change.
    fn filter_by_node(&self, placement: &Placement<'a>, pod: PodView<'a>) -> FilterResults {
        let cluster = placement.cluster;
        let eligibility = cluster.eligibility(&pod.pod.node_rules);
        let mut results = FilterResults::new(cluster.no_nodes().inverted());
        results.keep("unready", &self.hosts.usable);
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

//! The scheduler's filters, all but the one for resources.

use reseat_proto::v1::{HostPort, InlineDisk, Taint};

use super::{Scheduler, Set, World};
use crate::{
    cluster::{Cluster, NodeSet, PodView, Working},
    gates::Funnel,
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
    pub(super) fn filter(&mut self, working: &Working<'a>, pod: PodView<'a>, world: World) -> Funnel {
        let mut funnel = self.filter_by_node(working, pod);
        let (template, claimants) = (&pod.pod.template, &self.hosts.claimants);
        let mut clashes = Vec::new();
        for port in &template.host_ports {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.host_ports.iter().any(|theirs| ports_clash(port, theirs)));
            clashes.push(("host port taken", self.census.count(working, Set::Port(port), None, |_| others)));
        }
        for disk in &template.inline_disks {
            let others = claimants
                .iter()
                .copied()
                .filter(|other| other.template.inline_disks.iter().any(|theirs| disks_clash(disk, theirs)));
            clashes.push(("disk in use", self.census.count(working, Set::Disk(disk), None, |_| others)));
        }
        for (filter, counter) in clashes {
            funnel.keep(filter, &self.occupied(working, counter, world).inverted());
        }
        self.attached.filter(working, pod, world, &mut funnel);
        self.filter_by_spread(working, pod, &mut funnel);
        self.filter_by_affinity(working, pod, world, &mut funnel);
        funnel
    }

    /// The filters that no eviction or preemption can change.
    fn filter_by_node(&self, working: &Working<'a>, pod: PodView<'a>) -> Funnel {
        let cluster = working.cluster;
        let eligibility = cluster.eligibility(&pod.pod.node_rules);
        let mut funnel = Funnel::new(cluster.no_nodes().inverted());
        funnel.keep("unready", &self.hosts.usable);
        if !tolerates(&pod.node_rules.tolerations, &self.hosts.cordon) {
            funnel.keep("cordoned", &cluster.uncordoned);
        }
        funnel.keep("tainted", &eligibility.tolerated);
        funnel.keep("not selected", &eligibility.selected);
        super::volumes::filter_by_reach(cluster, pod, &mut funnel);
        funnel
    }

    /// Errs towards yes: only the filters that preemption cannot change are applied.
    pub(super) fn could_preempt(&mut self, working: &Working<'a>, pod: PodView<'a>) -> bool {
        let nodes = self.filter_by_node(working, pod).nodes;
        !pod.template.never_preempts && self.room.fits_by_preempting(pod, &nodes)
    }
}

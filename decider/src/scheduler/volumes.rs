//! Volumes: which nodes can reach a pod's, and attach one more.

use foldhash::HashMap;
use reseat_proto::v1::{Cause, Obstacle, Volume};

use super::{FilterResults, World};
use crate::cluster::{Change, Cluster, NodeId, Placement, PodView};

fn volumes<'a>(cluster: &Cluster<'a>, pod: PodView<'a>) -> impl Iterator<Item = &'a Volume> {
    pod.pod
        .claims
        .iter()
        .filter_map(|name| cluster.volumes.get("", &cluster.claims.get(&pod.pod.namespace, name)?.volume))
}

/// Passes if every claim of the pod is bound to a volume that the snapshot holds.
pub(super) fn predictable(cluster: &Cluster<'_>, pod: PodView<'_>) -> Result<(), Obstacle> {
    pod.claims.iter().try_for_each(|name| {
        let unknown = |what: &str| {
            Obstacle::new(Cause::Unpredictable, format!("its landing is unknown: {what} could not be read"))
        };
        let claim = cluster.claims.get(&pod.namespace, name).ok_or_else(|| unknown(&format!("its claim {name}")))?;
        if claim.terminating {
            return Err(Obstacle::new(Cause::WouldBePending, format!("its claim {name} is being deleted")));
        }
        cluster
            .volumes
            .get("", &claim.volume)
            .map(drop)
            .ok_or_else(|| unknown(&format!("the PersistentVolume of its claim {name}")))
    })
}

/// Whether it has a claim that no second pod may use.
pub(crate) fn has_exclusive_claim(cluster: &Cluster<'_>, pod: PodView<'_>) -> bool {
    pod.claims.iter().any(|name| cluster.claims.get(&pod.namespace, name).is_some_and(|claim| claim.single_pod))
}

pub(super) fn filter_by_reach<'a>(cluster: &Cluster<'a>, pod: PodView<'a>, results: &mut FilterResults) {
    const FILTER: &str = "out of its volume's reach";
    const ZONAL: [[&str; 2]; 2] = [
        ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
        ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
    ];
    for volume in volumes(cluster, pod) {
        volume.node_affinity.iter().for_each(|affinity| results.keep(FILTER, &cluster.selected_by(affinity)));
        for label in &volume.zones {
            // A node without any such label passes. The old label may be met by the new one.
            let zonal = ZONAL
                .as_flattened()
                .iter()
                .fold(cluster.no_nodes(), |nodes, key| nodes.or(&cluster.topology(key).labelled));
            let successor = ZONAL.iter().find(|keys| keys[1] == label.key).map(|keys| keys[0]);
            let is_out = |&node: &NodeId| {
                let labels = cluster.nodes[node].labels();
                !labels
                    .get(&label.key)
                    .or_else(|| labels.get(successor?))
                    .is_some_and(|own| label.value.split("__").any(|zone| zone == own))
            };
            results.remove(FILTER, zonal.iter().filter(is_out));
        }
    }
}

/// For a node and a driver, how many pods or attachments hold each volume.
type Holders<'a> = HashMap<(NodeId, &'a str), HashMap<&'a str, i32>>;

/// The volumes on each node, for the drivers that limit them.
pub(super) struct Attached<'a> {
    limits: HashMap<&'a str, Vec<(NodeId, i64)>>,
    /// By world.
    holders: [Holders<'a>; 2],
    read: usize,
}

impl<'a> Attached<'a> {
    pub(super) fn new(placement: &Placement<'a>) -> Self {
        let cluster = placement.cluster;
        let mut attached =
            Self { limits: HashMap::default(), holders: Default::default(), read: placement.journal().len() };
        for (node, csi) in cluster.csi_nodes.iter().filter_map(|csi| Some((cluster.node_id(&csi.name)?, csi))) {
            csi.limits
                .iter()
                .for_each(|limit| attached.limits.entry(&limit.name).or_default().push((node, limit.value)));
        }
        if attached.limits.is_empty() {
            return attached;
        }
        cluster.pods.iter().flat_map(|&pod| placement.presence(pod)).for_each(|change| attached.apply(cluster, change));
        for attachment in &cluster.snapshot.attachments {
            if let Some((node, volume)) =
                cluster.node_id(&attachment.node).zip(cluster.volumes.get("", &attachment.volume))
            {
                [World::StillTerminating, World::Gone]
                    .into_iter()
                    .for_each(|world| attached.hold(world, node, volume, 1));
            }
        }
        attached
    }

    fn hold(&mut self, world: World, node: NodeId, volume: &'a Volume, by: i32) {
        let held = self.holders[world as usize].entry((node, &volume.csi_driver)).or_default();
        if *held.entry(&volume.name).and_modify(|holders| *holders += by).or_insert(by) == 0 {
            held.remove(volume.name.as_str());
        }
    }

    fn apply(&mut self, cluster: &Cluster<'a>, change: Change) {
        for volume in volumes(cluster, cluster.pods[change.pod]) {
            let worlds =
                [World::StillTerminating, World::Gone].into_iter().filter(|world| world.roles().contains(&change.role));
            worlds.for_each(|world| self.hold(world, change.node, volume, change.by));
        }
    }

    pub(super) fn filter(
        &mut self,
        placement: &Placement<'a>,
        pod: PodView<'a>,
        world: World,
        results: &mut FilterResults,
    ) {
        if self.limits.is_empty() || pod.claims.is_empty() {
            return;
        }
        placement.journal()[self.read..].iter().for_each(|&change| self.apply(placement.cluster, change));
        self.read = placement.journal().len();

        let mut wanted: Vec<_> =
            volumes(placement.cluster, pod).map(|volume| (volume.csi_driver.as_str(), volume.name.as_str())).collect();
        wanted.sort_unstable();
        wanted.dedup();
        for volumes in wanted.chunk_by(|a, b| a.0 == b.0) {
            let driver = volumes[0].0;
            let full = self.limits.get(driver).into_iter().flatten().filter(|&&(node, limit)| {
                let held = self.holders[world as usize].get(&(node, driver));
                let new = volumes.iter().filter(|(_, name)| !held.is_some_and(|held| held.contains_key(name))).count();
                new > 0 && (held.map_or(0, HashMap::len) + new) as i64 > limit
            });
            results.remove("too many volumes", full.map(|&(node, _)| node));
        }
    }
}

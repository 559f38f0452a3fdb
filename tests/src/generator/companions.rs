//! What real clusters have beside nodes and pods: owners, disks and images.

use fastrand::Rng;
use serde_json::{Value, json};

use super::uid;

const DRIVER: &str = "disk.csi.example";
const OLD_REPLICA_SETS: usize = 10;

/// Fifty images of the cluster's workloads, each by its digest and by its tag.
pub(super) fn images(rng: &mut Rng, nodes: usize) -> Value {
    let image = |app: usize| {
        let names =
            [format!("images.example/app-0-{app}@sha256:{app:064x}"), format!("images.example/app-0-{app}:1.0")];
        json!({"names": names, "sizeBytes": 1 << 27})
    };
    (0..50).map(|_| image(rng.usize(..nodes * 3))).collect()
}

/// Twenty images that no pod uses.
pub(super) fn base_images(rng: &mut Rng) -> Value {
    let image = |number: usize| {
        let name = format!("images.example/base-{number}@sha256:{:064x}", rng.u128(..));
        json!({"names": [name], "sizeBytes": 1 << 27})
    };
    (0..20).map(image).collect()
}

pub(super) fn csi_node(node: &str) -> Value {
    let driver = json!({"name": DRIVER, "nodeID": node, "allocatable": {"count": 127}});
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node}, "spec": {"drivers": [driver]}})
}

fn reference(owner: &Value) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": true}])
}

/// A StatefulSet, or a Deployment and its ReplicaSets. `pod` gets the one that it belongs to as its owner.
pub(super) fn owners(rng: &mut Rng, pod: &mut Value, app: &str, replicas: usize, is_stateful: bool) -> Vec<Value> {
    let hash = pod["metadata"]["labels"]["pod-template-hash"].as_str().unwrap().to_owned();
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let mut owner = |kind: &str, name: String, replicas: usize| {
        json!({
            "apiVersion": "apps/v1", "kind": kind,
            "metadata": {"namespace": pod["metadata"]["namespace"], "name": name, "uid": uid(rng), "generation": 1},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template},
            "status": {"observedGeneration": 1, "replicas": replicas, "updatedReplicas": replicas},
        })
    };
    let mut all = vec![owner(if is_stateful { "StatefulSet" } else { "Deployment" }, app.into(), replicas)];
    if !is_stateful {
        let old = (0..OLD_REPLICA_SETS).map(|revision| (format!("{app}-old{revision:07}"), 0));
        for (name, wanted) in old.chain([(format!("{app}-{hash}"), replicas)]) {
            let mut set = owner("ReplicaSet", name, wanted);
            set["metadata"]["annotations"] = json!({"deployment.kubernetes.io/desired-replicas": replicas.to_string()});
            set["metadata"]["ownerReferences"] = reference(&all[0]);
            all.push(set);
        }
    }
    pod["metadata"]["ownerReferences"] = reference(all.last().unwrap());
    all
}

/// Makes `pod` one of a StatefulSet, and gives its claim, its volume and their attachment. The volume can be
/// reached from the nodes that have the label `reach`.
pub(super) fn disk(
    rng: &mut Rng,
    pod: &mut Value,
    app: &str,
    ordinal: usize,
    (key, value): (&str, String),
) -> [Value; 3] {
    let (name, volume) = (format!("{app}-{ordinal}"), format!("pvc-{}", uid(rng)));
    let (claim, metadata) = (format!("data-{name}"), &mut pod["metadata"]);
    let labels = metadata["labels"].as_object_mut().unwrap();
    let hash = labels.remove("pod-template-hash").unwrap();
    labels.insert("controller-revision-hash".into(), json!(format!("{app}-{}", hash.as_str().unwrap())));
    labels.insert("statefulset.kubernetes.io/pod-name".into(), json!(name));
    labels.insert("apps.kubernetes.io/pod-index".into(), json!(ordinal.to_string()));
    metadata["name"] = json!(name);
    pod["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}));

    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}});
    [
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": pod["metadata"]["namespace"], "name": claim},
            "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "standard", "volumeName": volume},
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
            "spec": {"accessModes": ["ReadWriteOnce"], "csi": {"driver": DRIVER, "volumeHandle": volume}, "nodeAffinity": affinity},
        }),
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": format!("csi-{:064x}", rng.u128(..))},
            "spec": {"attacher": DRIVER, "nodeName": pod["spec"]["nodeName"], "source": {"persistentVolumeName": volume}},
        }),
    ]
}

//! Random clusters that exercise every filter and every score that the prediction covers.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    Client,
    objects::{self, HOSTNAME, NAMESPACE, ZONE, merged},
};

const OTHER: &str = "other";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const DRIVER: &str = "disk.example";

pub(super) fn prepare(client: &Client) {
    client.create(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OTHER, "labels": {"team": "other"}}}),
    );
}

/// Volumes and owners stay. Their names hold the seed.
pub(super) fn clear(client: &Client) {
    [NAMESPACE, OTHER].iter().for_each(|namespace| client.delete(&format!("/api/v1/namespaces/{namespace}/pods")));
    ["/api/v1/nodes", "/apis/storage.k8s.io/v1/csinodes"].iter().for_each(|list| client.delete(list));
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

/// Creates nodes, and pods that are bound at random, whatever their rules. Returns the pods.
pub(super) fn populate(client: &Client, rng: &mut Rng, seed: u64, nodes: usize) -> Vec<Value> {
    let nodes: Vec<_> = (0..nodes)
        .map(|n| node(client, rng, format!("s{seed}-{:04x}-{n}", seed * 7919 + n as u64 * 104_729 % 65_536)))
        .collect();
    let apps: Vec<_> = (0..3 + nodes.len() / 2).map(|n| format!("s{seed}-app{n}")).collect();
    let mut pods = Vec::new();
    for app in &apps {
        let (namespace, replicas) = (pick(rng, &[NAMESPACE, NAMESPACE, OTHER]), rng.usize(1..8));
        let (kind, spec) = (
            pick(rng, &["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "Job"]),
            spec(rng, app, &apps, &nodes),
        );
        let mut pod = objects::pod(app, app, spec);
        let mut owner = json!({"apiVersion": "batch/v1", "kind": kind, "metadata": {"namespace": namespace, "name": app, "uid": app}});
        if kind != "Job" {
            let template = json!({"metadata": {"labels": {"app": app}}, "spec": objects::requesting(1)});
            owner = client.create(merged(owner, json!({"apiVersion": "apps/v1", "spec": {"selector": {"matchLabels": {"app": app}}, "template": template}})));
        }
        pod["metadata"]["namespace"] = json!(namespace);
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": kind, "name": app, "uid": owner["metadata"]["uid"], "controller": true}]);
        for n in 0..replicas {
            let name = format!("{app}-{n}");
            (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(name), json!(nodes[rng.usize(..nodes.len())]));
            if kind == "StatefulSet" {
                volume(client, rng, namespace, &name);
                pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
            }
            client.create(pod.clone());
            pods.push(pod.clone());
        }
    }
    pods
}

fn node(client: &Client, rng: &mut Rng, name: String) -> String {
    let size = json!({"cpu": pick(rng, &["2", "4", "7500m", "16"]), "memory": pick(rng, &["4Gi", "9Gi", "32Gi"]), "pods": pick(rng, &["4", "110", "110"]), "example.com/gpu": pick(rng, &["0", "2"])});
    let mut labels = json!({"pool": pick(rng, &["a", "b", "c"]), "cores": pick(rng, &["4", "8", "16"])});
    if !one_in(rng, 8) {
        labels[ZONE] = json!(pick(rng, &["z0", "z1", "z2"]));
    }
    let taints = [("hard", "NoSchedule"), ("soft", "PreferNoSchedule"), ("softer", "PreferNoSchedule")];
    let taints: Vec<_> = taints
        .into_iter()
        .filter(|_| one_in(rng, 7))
        .map(|(key, effect)| json!({"key": key, "effect": effect}))
        .collect();
    let spec = json!({"taints": taints, "unschedulable": one_in(rng, 12)});
    client.create(merged(
        objects::node(&name, 1),
        json!({"metadata": {"labels": labels}, "spec": spec, "status": {"capacity": size, "allocatable": size}}),
    ));
    let driver = json!({"name": DRIVER, "nodeID": name, "allocatable": {"count": rng.u32(1..4)}});
    client.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}));
    name
}

fn volume(client: &Client, rng: &mut Rng, namespace: &str, name: &str) {
    let (size, modes, zone) = (
        json!({"storage": "1Gi"}),
        [pick(rng, &["ReadWriteOnce", "ReadWriteOncePod"])],
        pick(rng, &["z0", "z1", "z2"]),
    );
    let spec = json!({"capacity": size, "accessModes": modes, "csi": {"driver": DRIVER, "volumeHandle": name}, "claimRef": {"namespace": namespace, "name": name}});
    let reach = match rng.u32(..3) {
        0 => {
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}}}})
        }
        1 => json!({"metadata": {"labels": {ZONE: zone}}}),
        _ => json!({}),
    };
    client.create(merged(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
        reach,
    ));
    let metadata =
        json!({"namespace": namespace, "name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    client.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let mut resources = json!({"requests": {}});
    for (resource, amounts) in [("cpu", ["50m", "250m", "700m", "1500m"]), ("memory", ["64Mi", "500Mi", "1Gi", "3Gi"])]
    {
        if !one_in(rng, 6) {
            resources["requests"][resource] = json!(pick(rng, &amounts));
        }
    }
    if one_in(rng, 14) {
        resources["limits"] = json!({"example.com/gpu": "1"});
    }
    let ports = Vec::from_iter((name == "main" && one_in(rng, 8)).then(|| json!({"containerPort": 80, "hostPort": 80, "protocol": pick(rng, &["TCP", "UDP"]), "hostIP": pick(rng, &["", "127.0.0.1"])})));
    json!({"name": name, "image": "app:1", "resources": resources, "ports": ports})
}

fn node_term(rng: &mut Rng, nodes: &[String]) -> Value {
    let test = |key, operator, values: &[&str]| json!([{"key": key, "operator": operator, "values": values}]);
    match rng.u32(..6) {
        0 => json!({"matchExpressions": test("pool", "In", &["a", "b"])}),
        1 => json!({"matchExpressions": test("pool", "NotIn", &[pick(rng, &["a", "c"])])}),
        2 => json!({"matchExpressions": test("cores", pick(rng, &["Gt", "Lt"]), &["6"])}),
        3 => json!({"matchExpressions": test(ZONE, "Exists", &[])}),
        4 => json!({"matchExpressions": test(ZONE, "In", &[pick(rng, &["z0", "z1"])])}),
        _ => json!({"matchFields": test("metadata.name", "NotIn", &[&nodes[rng.usize(..nodes.len())]])}),
    }
}

fn pod_term(rng: &mut Rng, app: &str, apps: &[String]) -> Value {
    let about = if rng.bool() { app } else { &apps[rng.usize(..apps.len())] };
    let term =
        json!({"labelSelector": {"matchLabels": {"app": about}}, "topologyKey": pick(rng, &[HOSTNAME, ZONE, "pool"])});
    let reach = [
        json!({}),
        json!({"namespaces": [NAMESPACE, OTHER]}),
        json!({"namespaceSelector": {}}),
        json!({"namespaceSelector": {"matchLabels": {"team": "other"}}}),
    ];
    merged(term, reach[rng.usize(..4)].clone())
}

fn spec(rng: &mut Rng, app: &str, apps: &[String], nodes: &[String]) -> Value {
    let mut spec = json!({"containers": [container(rng, "main")]});
    if one_in(rng, 5) {
        spec["initContainers"] = json!([
            merged(container(rng, "first"), json!({"restartPolicy": rng.bool().then_some("Always")})),
            container(rng, "second")
        ]);
    }
    let tolerated = ["hard", "soft", "node.kubernetes.io/unschedulable"].into_iter().filter(|_| one_in(rng, 4));
    spec["tolerations"] = tolerated.map(|key| json!({"key": key, "operator": "Exists"})).collect();
    if one_in(rng, 10) {
        spec["nodeSelector"] = json!({"pool": pick(rng, &["a", "b"])});
    }
    if one_in(rng, 5) {
        spec["affinity"]["nodeAffinity"][REQUIRED] =
            json!({"nodeSelectorTerms": (0..rng.u32(1..3)).map(|_| node_term(rng, nodes)).collect::<Value>()});
    }
    if one_in(rng, 3) {
        spec["affinity"]["nodeAffinity"][PREFERRED] = (0..rng.u32(1..4))
            .map(|_| json!({"weight": rng.u32(1..=100), "preference": node_term(rng, nodes)}))
            .collect();
    }
    for kind in ["podAffinity", "podAntiAffinity"] {
        if one_in(rng, 7) {
            spec["affinity"][kind][REQUIRED] = (0..rng.u32(1..3)).map(|_| pod_term(rng, app, apps)).collect();
        }
        if one_in(rng, 4) {
            spec["affinity"][kind][PREFERRED] =
                json!([{"weight": rng.u32(1..=100), "podAffinityTerm": pod_term(rng, app, apps)}]);
        }
    }
    let keys: Vec<_> = [HOSTNAME, ZONE, "pool"].into_iter().filter(|_| one_in(rng, 5)).collect();
    let constraints = keys.into_iter().map(|key| {
        let is_hard = rng.bool();
        json!({
            "topologyKey": key, "maxSkew": rng.u32(1..4), "labelSelector": pod_term(rng, app, apps)["labelSelector"],
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" }, "minDomains": (is_hard && one_in(rng, 4)).then_some(4),
            "nodeAffinityPolicy": pick(rng, &["Honor", "Ignore"]), "nodeTaintsPolicy": pick(rng, &["Honor", "Ignore"]),
        })
    });
    spec["topologySpreadConstraints"] = constraints.collect();
    spec
}

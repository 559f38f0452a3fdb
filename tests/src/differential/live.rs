//! Has the real actuator carry out whole plans on untidy clusters, with the real controllers and scheduler.
//!
//! Each cluster has identical nodes, so that there are ties, and little room to spare. It has nodes with a large
//! image, a dead node, pods that are Pending or terminating, and StatefulSets. Pods take a moment to stop.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Client, Plane, Process,
    objects::{self, HOSTNAME, MANUAL, NAMESPACE, SLOW, ZONE, merged, name},
    wait_until,
};

const POLICY: &str = "
reseat: {landing: {require: true}, triggers: [BudgetFreed]}
profiles:
- name: main
  pluginConfig:
  - name: RemovePodsViolatingNodeTaints
  - name: RemoveDuplicates
  - name: RemovePodsViolatingTopologySpreadConstraint
  - {name: LowNodeUtilization, args: {thresholds: {cpu: 30}, targetThresholds: {cpu: 80}}}
  plugins:
    deschedule: {enabled: [RemovePodsViolatingNodeTaints]}
    balance: {enabled: [RemoveDuplicates, RemovePodsViolatingTopologySpreadConstraint, LowNodeUtilization]}
";
const DEAD: &str = "dead";

#[derive(Debug, Default)]
pub struct Score {
    pub evictions: usize,
    /// Replacements that the actuator saw land inside, and outside, the predicted set.
    pub held: usize,
    pub missed: usize,
    /// Workloads that ended with fewer running pods than they had.
    pub harmed: Vec<String>,
}

/// One random cluster for each seed. `flags` go to the actuator.
pub fn run(seeds: Range<u64>, flags: &[&str]) -> Score {
    let (mut plane, mut score) = (Plane::start(), Score::default());
    plane.start_controllers();
    let policy = plane.file(POLICY);
    for seed in seeds {
        let (admin, mut rng) = (&plane.admin, Rng::with_seed(seed));
        populate(admin, &mut rng);
        let before = running(admin);
        let common = [
            "--kubeconfig",
            &plane.kubeconfig,
            "--policy-config-file",
            &policy,
            "--secure-port=0",
            "--descheduling-interval=1s",
        ];
        let actuator = Process::ours("reseat-actuator", &[&common, flags].concat());
        wait_until("the actuator to come to rest", || {
            let log = actuator.log();
            let cycles: Vec<_> = log.lines().filter(|line| line.contains("cycle done")).collect();
            cycles.len() >= 3 && cycles[cycles.len() - 3..].iter().all(|line| line.contains("evicted=0"))
        });
        settle(admin);
        let (log, after) = (actuator.terminate().log, running(admin));
        score.evictions += log.matches("evicted pod").count();
        score.held += log.matches(r#"prediction="held""#).count();
        score.missed += log.matches(r#"prediction="missed""#).count();
        let harmed = before.iter().filter(|&(app, pods)| after.get(app).unwrap_or(&0) < pods);
        score.harmed.extend(
            harmed.map(|(app, pods)| format!("seed {seed}: {app} had {pods}, and has {:?}\n{log}", after.get(app))),
        );
        clear(admin);
    }
    score
}

/// By app. The stand-in kubelet runs pods on the dead node too, so those are left out.
fn running(admin: &Client) -> BTreeMap<String, usize> {
    let mut running = BTreeMap::new();
    for pod in admin.pods().iter().filter(|pod| pod["status"]["phase"] == "Running" && pod["spec"]["nodeName"] != DEAD)
    {
        *running.entry(pod["metadata"]["labels"]["app"].as_str().unwrap().into()).or_default() += 1;
    }
    running
}

/// Until no pod has changed for longer than the scheduler takes to try one again.
fn settle(admin: &Client) {
    let versions =
        || Vec::from_iter(admin.items("/api/v1/pods").iter().map(|pod| pod["metadata"]["resourceVersion"].clone()));
    wait_until("pods to stop changing", || {
        let before = versions();
        std::thread::sleep(Duration::from_millis(1200));
        versions() == before
    });
}

fn add_node(admin: &Client, rng: &mut Rng, name: &str) {
    let images = Vec::from_iter(rng.bool().then(|| json!({"names": ["large:1"], "sizeBytes": 900 << 20})));
    let labels = json!({ZONE: rng.choice(["a", "b"]), "disk": rng.choice(["ssd", "hdd"])});
    admin.create(merged(objects::node(name, 4), json!({"metadata": {"labels": labels}, "status": {"images": images}})));
}

fn populate(admin: &Client, rng: &mut Rng) {
    let nodes = rng.usize(4..7);
    for n in 0..nodes {
        add_node(admin, rng, &format!("n{n}"));
    }
    let leaving = merged(
        objects::pod("leaving", "leaving", objects::requesting(1000)),
        json!({"metadata": {"annotations": {MANUAL: ""}}, "spec": {"nodeName": "n3"}}),
    );
    admin.create(leaving);
    admin.call(Method::DELETE, &objects::pod_path("leaving"), &json!({"gracePeriodSeconds": 600})).unwrap();
    for n in 0..nodes + 2 {
        add_workload(admin, rng, &format!("app{n}"));
    }
    settle(admin);

    for n in 0..rng.usize(2..4) {
        add_node(admin, rng, &format!("new{n}"));
    }
    let dead = json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    admin.create(merged(objects::node(DEAD, 4), dead));
    for node in ["n0", "n1"] {
        admin.patch(&format!("/api/v1/nodes/{node}"), objects::retiring());
    }
    // It fits only a node that is nearly empty.
    admin.create(objects::pod("large", "large", objects::requesting(3500)));
    settle(admin);
}

fn add_workload(admin: &Client, rng: &mut Rng, app: &str) {
    let (mut pod, selector) =
        (objects::requesting(rng.choice([250, 500, 1000, 1500]).unwrap()), json!({"matchLabels": {"app": app}}));
    pod["containers"][0]["image"] = json!(rng.choice(["large:1", "small:1"]));
    match rng.u8(..8) {
        0 => pod["nodeSelector"] = json!({"disk": "ssd"}),
        1 => pod["tolerations"] = json!([{"key": "node.kubernetes.io/unreachable", "operator": "Exists"}]),
        2 => {
            pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"labelSelector": selector, "topologyKey": HOSTNAME}])
        }
        3 => {
            pod["topologySpreadConstraints"] = json!([{"labelSelector": selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}])
        }
        _ => {}
    }
    let template =
        json!({"metadata": {"labels": {"app": app}, "annotations": {SLOW: rng.choice(["0", "200"])}}, "spec": pod});
    let (kind, mut spec) = (
        rng.choice(["Deployment", "Deployment", "StatefulSet"]),
        json!({"replicas": rng.u32(2..6), "selector": selector, "template": template}),
    );
    if kind == Some("StatefulSet") {
        spec["podManagementPolicy"] = json!(rng.choice(["OrderedReady", "Parallel"]));
    }
    admin.create(
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": NAMESPACE, "name": app}, "spec": spec}),
    );
}

fn clear(admin: &Client) {
    for owners in ["deployments", "statefulsets", "replicasets"] {
        admin.delete(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/{owners}"));
    }
    wait_until("pods to go", || {
        admin.delete(&format!("/api/v1/namespaces/{NAMESPACE}/pods"));
        admin.items("/api/v1/pods").is_empty()
    });
    for node in admin.items("/api/v1/nodes") {
        admin.delete(&format!("/api/v1/nodes/{}", name(&node)));
    }
    let _ = admin.call(Method::DELETE, "/api/v1/namespaces/kube-system/configmaps/reseat-state", &Value::Null);
}

//! Consolidates a generated cluster from start to rest, with the real controllers and the default scheduler.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use reseat_tests::{
    Client, Plane, Process,
    objects::{self, HOSTNAME, NAMESPACE, SLOW, ZONE, merged, name},
    wait_within,
};
use serde_json::{Value, json};

/// The chart's safeguards, without those that only add waiting.
const POLICY: &str = "
reseat: {maxUnavailablePerWorkload: 25%, keepLastReadyReplica: true, replaceFirst: {when: Needed}}
profiles:
- name: main
  pluginConfig: [{name: ConsolidateNodes, args: {underusedForSeconds: 0}}]
  plugins: {balance: {enabled: [ConsolidateNodes]}}
";
const NODES: usize = 100;
/// The cluster is at rest once no pod has changed for this long.
const QUIET: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(1200);

pub(crate) fn run(seed: u64) {
    let (mut plane, mut rng) = (Plane::start(), Rng::with_seed(seed));
    plane.start_controllers();
    let admin = &plane.admin;
    let cores_by_node = add_nodes(admin, &mut rng);
    let cores: u32 = cores_by_node.values().sum();
    let requested = add_workloads(admin, &mut rng, cores * 1000 / 2);
    let before = wait_for_rest(admin);
    let (outages, started) = (count_outages(admin), Instant::now());

    let policy = plane.file(POLICY);
    let flags = ["--secure-port=0", "--descheduling-interval=10s"];
    let files = ["--kubeconfig", &plane.kubeconfig, "--policy-config-file", &policy];
    let actuator = Process::ours("reseat-actuator", &[&flags[..], &files].concat());
    let after = wait_for_rest(admin);
    let (took, log) = (started.elapsed() - QUIET, actuator.terminate().log);

    let (was_used, is_used) = (nodes_of(&before), nodes_of(&after));
    let emptied: Vec<_> = was_used.difference(&is_used).map(|&node| cores_by_node[node]).collect();
    let staying: u32 = is_used.iter().map(|&node| cores_by_node[node]).sum();
    let from_emptied = before.iter().filter(|pod| node_of(pod).is_some_and(|node| !is_used.contains(node)));
    println!(
        "seed {seed}: {} pods on {} nodes request {} of {cores} cores",
        before.len(),
        was_used.len(),
        requested / 1000
    );
    println!(
        "  emptied {} nodes with {} cores in {} s; the rest are {:.1}% full",
        emptied.len(),
        emptied.iter().sum::<u32>(),
        took.as_secs(),
        f64::from(requested) / f64::from(staying) / 10.0
    );
    println!(
        "  {} evictions for the {} pods of those nodes, {} replaced first; {} outages, {} Pending, {} pods in the end",
        log.matches("evicted pod").count(),
        from_emptied.count(),
        log.matches("detached pod").count(),
        outages.load(Ordering::SeqCst),
        after.iter().filter(|pod| node_of(pod).is_none()).count(),
        after.len()
    );
}

fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

fn nodes_of(pods: &[Value]) -> HashSet<&str> {
    pods.iter().filter_map(node_of).collect()
}

/// Returns the cores of each, by name.
fn add_nodes(admin: &Client, rng: &mut Rng) -> HashMap<String, u32> {
    let mut cores_by_node = HashMap::new();
    for n in 0..NODES {
        let (name, cores) = (format!("n{n}"), rng.choice([8, 16, 32]).unwrap());
        let labels = json!({ZONE: format!("zone{}", n % 3)});
        admin.create(merged(objects::node(&name, cores), json!({"metadata": {"labels": labels}})));
        cores_by_node.insert(name, cores);
    }
    cores_by_node
}

/// Adds Deployments until they request at least `millicores`, and returns what they request. A third have one
/// replica. Of the others, half have a budget, a fifth keep to one pod a node, and a fifth spread over the zones.
fn add_workloads(admin: &Client, rng: &mut Rng, millicores: u32) -> u32 {
    let (mut requested, mut apps) = (0, 0);
    while requested < millicores {
        let (app, each) = (format!("app{apps}"), rng.choice([250, 500, 1000, 2000, 4000]).unwrap());
        let replicas = if rng.u8(..3) == 0 { 1 } else { rng.u32(2..12) };
        let (mut pod, selector) = (objects::requesting(each), json!({"matchLabels": {"app": app}}));
        if replicas > 1 {
            match rng.u8(..5) {
                0 => {
                    pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                        json!([{"labelSelector": selector, "topologyKey": HOSTNAME}]);
                }
                1 => {
                    pod["topologySpreadConstraints"] = json!([{"labelSelector": selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
                }
                _ => {}
            }
            if rng.bool() {
                admin.create(objects::budget(&app, 1));
            }
        }
        let template = json!({"metadata": {"labels": {"app": app}, "annotations": {SLOW: "1000"}}, "spec": pod});
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        let metadata = json!({"namespace": NAMESPACE, "name": app});
        admin.create(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
        (requested, apps) = (requested + replicas * each, apps + 1);
    }
    requested
}

/// Returns the pods.
fn wait_for_rest(admin: &Client) -> Vec<Value> {
    let (mut last, mut since) = (Vec::new(), Instant::now());
    wait_within(PATIENCE, "pods to stop changing", || {
        std::thread::sleep(Duration::from_secs(1));
        let pods = admin.pods();
        if pods != last {
            (last, since) = (pods.clone(), Instant::now());
        }
        (since.elapsed() >= QUIET).then_some(pods)
    })
}

/// From now on, counts each time that a workload loses its last running pod.
fn count_outages(admin: &Client) -> Arc<AtomicUsize> {
    let (changes, outages) = (admin.follow(&format!("/api/v1/namespaces/{NAMESPACE}/pods")), Arc::default());
    let counter: Arc<AtomicUsize> = Arc::clone(&outages);
    std::thread::spawn(move || {
        let mut running_by_app = HashMap::<String, HashSet<String>>::new();
        for pod in changes {
            let running = running_by_app.entry(pod["metadata"]["labels"]["app"].to_string()).or_default();
            if pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null() {
                running.insert(name(&pod).into());
            } else if running.remove(name(&pod)) && running.is_empty() {
                counter.fetch_add(1, Ordering::SeqCst);
            }
        }
    });
    outages
}

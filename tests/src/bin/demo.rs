//! What `deploy/demo` runs: a lopsided cluster on a real control plane, before and after.

use std::{collections::BTreeMap, process::ExitCode};

use reseat_tests::{
    Plane, Process, json,
    objects::{budget, merged, node, requesting, retiring},
    wait_until,
};

const NODES: [&str; 5] = ["hot1", "hot2", "idle1", "idle2", "old"];
const CORES: u32 = 8;

fn main() -> ExitCode {
    reseat_tests::until_interrupted(run)
}

fn run() {
    let policy = std::env::args().nth(1).expect("the policy file");
    heading("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on 127.0.0.1");
    let mut plane = Plane::start();
    let pods = populate(&mut plane);
    heading("Before");
    show(&plane);

    heading(&format!("$ reseat plan --policy {policy}"));
    print!(
        "{}",
        Process::ours("reseat", &["plan", "--policy", &policy, "--kubeconfig", &plane.kubeconfig]).finish().succeeds()
    );

    let decider = Process::ours("reseat-decider", &["--listen", "127.0.0.1:0"]);
    let address = decider.address("");
    heading(&format!("$ reseat-actuator --policy-config-file {policy} --decider {address}"));
    let flags = [
        "--policy-config-file",
        &policy,
        "--decider",
        &address,
        "--kubeconfig",
        &plane.kubeconfig,
        "--secure-port=0",
        "--logging-format=json",
    ];
    let run = Process::ours("reseat-actuator", &flags).finish();
    for line in run
        .log
        .lines()
        .filter_map(|line| line.parse::<serde_json::Value>().ok())
        .filter(|line| line["message"] == "evicted pod")
    {
        let [namespace, pod, node, reason] =
            ["namespace", "pod", "node", "reason"].map(|key| line[key].as_str().unwrap_or_default());
        println!("evicted {namespace}/{pod} from {node}: {reason}");
    }
    run.succeeds();

    wait_until("the replacements", || plane.admin.pods().len() == pods);
    plane.wait_until_calm();
    heading("After");
    show(&plane);
    heading("Stopping everything");
}

fn heading(text: &str) {
    println!("\n{text}");
}

/// Returns how many pods there are.
fn populate(plane: &mut Plane) -> usize {
    for name in NODES {
        plane.admin.create(merged(node(name, CORES), if name == "old" { retiring() } else { json!({}) }));
    }
    plane.app("api", &["hot1", "hot1", "hot2", "hot2"], requesting(1000));
    plane.app("ledger", &["hot1", "hot2", "old"], requesting(1000));
    plane.app("web", &["hot1", "hot1", "hot1", "hot2", "hot2", "old"], requesting(1000));
    plane.admin.create(budget("ledger", 0));
    plane.start_controllers();
    let budgets = || plane.admin.items("/apis/policy/v1/poddisruptionbudgets");
    wait_until("the budget's status", || budgets()[0]["status"]["currentHealthy"] == 3);
    plane.admin.pods().len()
}

fn show(plane: &Plane) {
    let pods = plane.admin.pods();
    for name in NODES {
        let mut apps = BTreeMap::<&str, u32>::new();
        pods.iter()
            .filter(|pod| pod["spec"]["nodeName"] == name)
            .for_each(|pod| *apps.entry(pod["metadata"]["labels"]["app"].as_str().unwrap()).or_default() += 1);
        let used: u32 = apps.values().sum();
        let bar = format!("{:░<16}", "██".repeat(used as usize));
        let apps: Vec<_> = apps.iter().map(|(app, count)| format!("{count} {app}")).collect();
        println!(
            "  {name:<6}{bar} cpu {:>3}%  {}{}",
            used * 100 / CORES,
            apps.join(", "),
            if name == "old" { "  (tainted)" } else { "" }
        );
    }
}

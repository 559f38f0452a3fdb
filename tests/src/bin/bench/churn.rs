//! What a long-running actuator costs while its cluster changes: pods' statuses, rollouts and node heartbeats.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use fastrand::Rng;
use reseat_tests::{
    Plane, Process, Value, binary,
    generator::{self, Generator},
    http_client, json,
    objects::{name, now},
};

use crate::{
    cycle::start,
    load::{commit, delete, load, put},
};

const UPDATES_A_SECOND: u32 = 100;
/// One in so many of a pod's updates replaces it with one of a new template.
const ROLLOUT_SHARE: u32 = 10;
const HEARTBEAT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// There are 30 pods for each
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Another descheduler's binary, to run at the same time with the same flags
    #[arg(long, value_name = "BINARY")]
    compare: Vec<PathBuf>,
}

/// The requests to etcd for one change to a pod.
fn change(rng: &mut Rng, pod: &mut Value, serial: u32) -> Vec<Value> {
    if rng.u32(..ROLLOUT_SHARE) > 0 {
        let ready = &mut pod["status"]["conditions"][2];
        (ready["status"], ready["lastTransitionTime"]) =
            (json!(if ready["status"] == "True" { "False" } else { "True" }), json!(now()));
        return vec![put(pod)];
    }
    let old = delete(pod);
    pod["metadata"]["name"] = json!(format!("{}-{serial}", name(pod)));
    pod["metadata"]["uid"] = json!(format!("rolled-{serial}"));
    pod["metadata"]["labels"]["pod-template-hash"] = json!("rolled");
    pod["spec"]["containers"][0]["image"] = json!("images.example/rolled:2.0");
    vec![old, put(pod)]
}

/// Until none has used any CPU to speak of for two seconds.
fn wait_until_quiet(processes: &[Process]) {
    let mut before = f64::MIN;
    loop {
        let spent: f64 = processes.iter().map(Process::cpu).sum();
        if spent - std::mem::replace(&mut before, spent) < 0.05 {
            return;
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

pub(crate) fn run(&Options { nodes, seconds, ref compare }: &Options) {
    let (plane, generator) =
        (Plane::without_kubelet(), Generator { managed_fields: true, ..Generator::typical(nodes) });
    load(&plane, &generator);
    let (mut nodes, mut pods) = (Vec::new(), Vec::new());
    generator.generate(|object| match object["kind"].as_str() {
        Some("Node") => nodes.push(object.to_string()),
        Some("Pod") => pods.push(object.to_string()),
        _ => {}
    });

    // It evicts nothing, so that all see the same changes. No second cycle falls within the run.
    let policy = plane.file(&format!("{}\nmaxNoOfPodsToEvictTotal: 0", generator::policy("default")));
    let programs = [&[binary("reseat-actuator")], &compare[..]].concat();
    let processes: Vec<_> = programs
        .iter()
        .map(|program| start(program, &plane.kubeconfig, &policy, &["--descheduling-interval=24h"]))
        .collect();
    std::thread::sleep(Duration::from_secs(10));
    wait_until_quiet(&processes);

    let before: Vec<_> = processes.iter().map(Process::cpu).collect();
    let (client, mut rng, started, mut heartbeats) = (http_client(), Rng::with_seed(1), Instant::now(), 0);
    for serial in 0..seconds * UPDATES_A_SECOND {
        let due = Duration::from_secs(1) * serial / UPDATES_A_SECOND;
        std::thread::sleep(due.saturating_sub(started.elapsed()));
        let at = rng.usize(..pods.len());
        let mut pod = pods[at].parse().unwrap();
        let mut requests = change(&mut rng, &mut pod, serial);
        pods[at] = pod.to_string();
        while HEARTBEAT * heartbeats / nodes.len() as u32 <= due {
            let mut node: Value = nodes[heartbeats as usize % nodes.len()].parse().unwrap();
            node["status"]["conditions"][0]["lastHeartbeatTime"] = json!(now());
            requests.push(put(&node));
            heartbeats += 1;
        }
        commit(&client, &plane, requests);
    }
    let hours = started.elapsed().as_secs_f64() / 3600.0;
    println!(
        "{} pods, {} updates and {heartbeats} heartbeats in {:.0} s",
        pods.len(),
        seconds * UPDATES_A_SECOND,
        hours * 3600.0
    );
    println!("{:<28} {:>7} {:>14} {:>8}", "", "cpu s", "cpu s an hour", "RSS MiB");
    for ((program, process), before) in programs.iter().zip(&processes).zip(before) {
        let (label, cpu) = (program.file_name().unwrap().to_string_lossy(), process.cpu() - before);
        println!("{label:<28} {cpu:>7.2} {:>14.0} {:>8.0}", cpu / hours, process.memory("VmRSS").unwrap());
    }
}

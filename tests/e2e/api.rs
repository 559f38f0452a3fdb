//! `Apply` and the other calls of the actuator, as other schedulers and operators make them.

use std::process::Command;

use reseat_proto::v1::{self, actuator_client::ActuatorClient};
use tonic::Code;
use tonic_types::StatusExt;

use crate::{
    background::{migrated, migrating, vms},
    leader::{ELECTED, held_by_upstream},
    support::*,
};

pub(crate) const LISTEN: &str = "--listen=127.0.0.1:0";

/// An actuator whose own strategy finds nothing to do, and its address.
fn idle_actuator(plane: &Plane, top: &str) -> (Actuator, String) {
    let actuator = Actuator::start(plane, &untainting(top), &[HOURLY, LISTEN]);
    actuator.wait_for_log("cycle done");
    let address = actuator.address("gRPC");
    (actuator, address)
}

/// Each outcome as `name fate cause`, sorted by pod.
fn outcomes(json_lines: &str) -> Vec<String> {
    let mut lines: Vec<Value> = json_lines.lines().map(|line| line.parse().unwrap()).collect();
    lines.sort_by_key(|line| line["name"].to_string());
    lines
        .iter()
        .map(|line| ["name", "fate", "cause"].map(|key| line[key].as_str().unwrap_or_default()).join(" ").trim().into())
        .collect()
}

#[test]
fn apply_vets_with_the_clusters_own_gates_and_gives_each_pod_one_outcome() {
    let plane = untainted_plane();
    singles(&plane, "a b c");
    plane.admin.create(pod("bare", "bare", json!({"nodeName": "old"})));
    let (actuator, address) = idle_actuator(&plane, "maxNoOfPodsToEvictTotal: 2");
    let plan = plan_of(&plane, &["a-0", "bare", "a-0", "b-0", "c-0", "ghost"]);
    let apply = |flags: &[&str]| {
        reseat(&[&["apply", "-f", &plan, "--actuator", &address, "-o", "json"], flags].concat()).succeeds()
    };
    let rest = ["bare kept no_owner", "c-0 kept total_limit", "ghost already_gone"];

    assert_eq!(outcomes(&apply(&["--dry-run"])), [&["a-0 would_evict", "b-0 would_evict"], &rest[..]].concat());
    assert_eq!(outcomes(&apply(&["--all-or-nothing"]))[..2], ["a-0 kept all_or_nothing", "b-0 kept all_or_nothing"]);
    assert_eq!(plane.admin.pods_on("old").len(), 4);
    let applied = apply(&[]);
    assert_eq!(outcomes(&applied), [&["a-0 evicted", "b-0 evicted"], &rest[..]].concat());
    assert!(applied.lines().find(|line| line.contains("total_limit")).unwrap().contains(r#""retryAt":"20"#));
    apply(&[]);
    assert_eq!(
        (plane.admin.pods_on("old"), actuator.count(r#"requested_by="loopback""#)),
        (vec!["bare".into(), "c-0".into()], 2)
    );

    reseat(&["apply", "-f", &plan, "--actuator", &address, "--profile", "other"]).fails(2, &["no profile \"other\""]);
    reseat(&["apply", "-f", &plan, "--actuator", &address, "--cluster", "other"])
        .fails(2, &["no cluster of that name"]);
}

#[test]
fn apply_follows_a_background_eviction_to_its_end_for_every_caller() {
    let plane = untainted_plane();
    let webhook = vms(&plane, "vm1");
    let (_actuator, address) = idle_actuator(&plane, "");
    let apply = || {
        Process::ours("reseat", &["apply", "-f", &plan_of(&plane, &["vm1-0"]), "--actuator", &address, "-o", "json"])
    };
    let first = apply();
    wait_until("it to be assumed", || first.stdout().contains("assumed"));
    migrating(&plane, "vm1-0", true);
    wait_until("it to be confirmed", || first.stdout().contains("confirmed"));
    let second = apply();
    wait_until("the second caller", || second.stdout().contains("confirmed"));
    assert!(reseat(&["status", "--actuator", &address]).succeeds().contains("shop/vm1-0 on old: confirmed"));
    migrated(&plane, "vm1-0");
    assert_eq!(outcomes(&first.finish().succeeds()), ["vm1-0 assumed", "vm1-0 confirmed", "vm1-0 completed"]);
    assert_eq!((outcomes(&second.finish().succeeds()).len(), webhook.asked().len()), (2, 1));
}

#[test]
fn hanging_up_cancels_what_is_unsent_and_pause_stops_everything() {
    let plane = untainted_plane();
    plane.app("web", &["old"; 3], json!({}));
    let webhook = Webhook::start(&plane, |_| Ruling::AllowAfter(Duration::from_secs(2)));
    let (actuator, address) = idle_actuator(&plane, "");
    let plan = plan_of(&plane, &["web-0", "web-1", "web-2"]);
    let caller = Process::ours("reseat", &["apply", "-f", &plan, "--actuator", &address]);
    wait_until("the first eviction", || !webhook.asked().is_empty());
    drop(caller);
    wait_until("the queue to empty", || {
        actuator.metric("reseat_evictions_total") == 1.0 && actuator.metric("reseat_queue_depth") == 0.0
    });

    let command = |args: &[&str]| reseat(&[args, &["--actuator", &address]].concat()).succeeds();
    command(&["pause", "--reason", "audit"]);
    assert_eq!(plane.admin.get(STATE).unwrap()["metadata"]["annotations"]["reseat.io/paused"], "audit");
    assert_eq!(
        outcomes(&command(&["apply", "-f", &plan, "-o", "json"]))[1..],
        ["web-1 kept paused", "web-2 kept paused"]
    );
    command(&["resume"]);
    let status: Value = command(&["status", "-o", "json"]).parse().unwrap();
    assert_eq!(
        (&status["clusters"][0]["paused"], &status["clusters"][0]["actuator"]["evictionsThisInterval"]),
        (&Value::Null, &json!(1))
    );
    assert_eq!(webhook.asked(), ["web-0"]);
}

#[test]
fn errors_carry_the_standard_details_and_a_standby_names_the_leader() {
    let plane = untainted_plane();
    plane.admin.create(held_by_upstream(3600));
    let actuator = Actuator::start(&plane, &untainting(""), &[&ELECTED[..], &[LISTEN]].concat());
    let address = actuator.address("gRPC");
    wait_until("the holder", || {
        reseat(&["status", "--actuator", &address]).stdout.contains("standing by for upstream_1")
    });
    let apply = |uid: &str| {
        let pods =
            vec![v1::PodRef { namespace: NAMESPACE.into(), name: "a".into(), uid: uid.into(), node: String::new() }];
        let request =
            v1::ApplyRequest { proposed: Some(v1::Proposal { profile: String::new(), pods }), ..Default::default() };
        runtime().block_on(async {
            ActuatorClient::new(crate::deciders::connect(&address).await).apply(request).await.unwrap_err()
        })
    };
    assert_eq!(apply("").get_details_bad_request().unwrap().field_violations[0].field, "proposed.pods[0]");
    let standby = apply("1");
    assert!(
        standby.code() == Code::Unavailable
            && standby.message().contains("upstream_1")
            && standby.get_details_retry_info().is_some()
    );
}

#[test]
fn clients_that_we_did_not_write_can_use_both_services() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 2], json!({}));
    let items = ["nodes", "pods"].map(|kind| plane.admin.get(&format!("/api/v1/{kind}")).unwrap().to_string());
    let (policy, cluster) = (plane.file(&untainting("")), plane.file(&items.concat()));
    let decider = Process::ours("reseat-decider", &["--listen=127.0.0.1:0"]);
    let actuator = Actuator::start(&plane, "profiles: [{name: vetting}]", &[HOURLY, LISTEN]);
    actuator.wait_for_log("cycle done");
    let args = [policy.clone(), cluster, decider.address(""), actuator.address("gRPC")];
    let run = |command: &mut Command| {
        Process::spawn(command.current_dir(repository("")).env("no_grpc_proxy", "127.0.0.1")).finish().succeeds()
    };

    let said = run(Command::new(repository("deploy/examples/grpcurl")).args(&args));
    for part in [
        "reseat.v1.Decider",
        "SERVING",
        r#""valid": true"#,
        "UntoleratedTaint",
        "Node old: 2 pods",
        r#""paused": "trying it out""#,
        "FATE_ALREADY_GONE",
    ] {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }

    let stubs = format!("{policy}-stubs");
    std::fs::create_dir(&stubs).unwrap();
    let protos = ["actuator", "decider", "plan", "snapshot"].map(|name| format!("proto/reseat/v1/{name}.proto"));
    run(Command::new("python3")
        .args(["-m", "grpc_tools.protoc", "-I", "proto", "--python_out", &stubs, "--grpc_python_out", &stubs])
        .args(protos));
    let said = run(Command::new("python3").env("PYTHONPATH", &stubs).arg("deploy/examples/client.py").args(&args));
    assert!(said.contains("plan shop/web-0: does not tolerate") && said.contains("FATE_EVICTED shop/web-1"), "{said}");
    assert_eq!(plane.admin.pods_on("old"), NONE);
}

//! Connections that die in silence, are cut, or are slow to come.

use std::{process::Command, time::Instant};

use crate::{api::LISTEN, support::*};

fn lists(proxy: &Proxy) -> usize {
    proxy
        .seen()
        .iter()
        .filter(|seen| seen.method == "GET" && !seen.path.contains("watch=") && seen.path != "/version")
        .filter(|seen| !seen.path.ends_with("-status") && !seen.path.contains("/-?"))
        .count()
}

#[test]
fn a_watch_that_is_dropped_in_silence_is_resumed_and_one_that_is_cut_too_and_neither_is_a_fault() {
    let plane = retiring_plane();
    let proxy = Proxy::start(&plane);
    let actuator = Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[OFTEN]);
    actuator.wait_for_cycles(4);
    let listed = lists(&proxy);

    proxy.cut_watches();
    singles(&plane, "a");
    wait_until("the first eviction", || plane.admin.pods_on("old").is_empty());
    actuator.wait_for_cycles(5);
    proxy.forget_connections();
    let dropped = Instant::now();
    singles(&plane, "b");
    wait_until("the second eviction", || plane.admin.pods_on("old").is_empty());
    assert!(dropped.elapsed() < Duration::from_secs(45));
    assert_eq!(
        (lists(&proxy), actuator.count("ERROR"), actuator.metric("reseat_evictions_unknown_total")),
        (listed, 0, 0.0),
        "{}",
        actuator.log()
    );
}

#[test]
fn a_watch_from_a_version_that_the_server_has_not_reached_is_not_trusted() {
    let plane = untainted_plane();
    singles(&plane, "a");
    let (proxy, mut is_first) = (Proxy::start(&plane), true);
    // It is left with a version of the future, as after a restore of etcd.
    proxy.rule(move |seen| {
        let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "99999999"}}});
        let is_watch = seen.reads("nodes") && seen.path.contains("watch=");
        if is_watch && std::mem::take(&mut is_first) { Fault::Event(bookmark) } else { Fault::None }
    });
    let actuator = Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[OFTEN]);
    actuator.wait_for_cycles(2);
    retire(&plane);
    wait_until("the eviction", || plane.admin.pods_on("old").is_empty());
    assert_eq!(actuator.count("ERROR"), 0, "{}", actuator.log());
}

#[test]
fn no_eviction_is_sent_on_an_idle_connection_that_has_died() {
    let plane = untainted_plane();
    singles(&plane, "a b c d e");
    let proxy = Proxy::start(&plane);
    // Without the state, an eviction is the first request after the silence.
    proxy.rule(|seen| if seen.path.contains("/configmaps") { Fault::Answer(403, json!({}), 0) } else { Fault::None });
    let actuator = Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[HOURLY, LISTEN]);
    actuator.wait_for_log("cycle done");
    proxy.forget_connections();
    std::thread::sleep(Duration::from_secs(4));
    let plan = plan_of(&plane, &["a-0", "b-0", "c-0", "d-0", "e-0"]);
    assert!(reseat(&["apply", "-f", &plan, "--actuator", &actuator.address("gRPC")]).succeeds().contains("5 evicted"));
    let seen = proxy.seen();
    assert!(
        seen[..seen.iter().position(|seen| seen.evicts().is_some()).unwrap()]
            .iter()
            .any(|seen| seen.path == "/version")
    );
}

#[test]
fn an_eviction_that_had_to_wait_for_its_connection_is_not_written_past_a_pause() {
    let plane = untainted_plane();
    singles(&plane, "a");
    let (proxy, admin) = (Proxy::start(&plane), plane.admin.clone());
    let actuator = Actuator::start_as(
        &plane,
        &proxy.kubeconfig,
        &untainting("reseat: {triggers: [NodeChanged]}"),
        &[HOURLY, "--client-connection-qps=0.4", "--client-connection-burst=1"],
    );
    singles(&plane, "b");
    // The second eviction comes after a silence, so a read goes first. The pause comes while that is out.
    proxy.rule(move |seen| {
        let admin = admin.clone();
        let pause = move || {
            admin.patch(STATE, json!({"metadata": {"annotations": {"reseat.io/paused": "meanwhile"}}}));
            std::thread::sleep(Duration::from_secs(1));
        };
        if seen.path == "/version" { Fault::First(Box::new(pause)) } else { Fault::None }
    });
    retire(&plane);
    actuator.wait_for_log("its last check no longer held");
    assert_eq!(proxy.asked(), ["a-0"]);
}

#[test]
fn a_one_shot_run_waits_as_long_as_a_throttled_read_is_asked_to() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let (proxy, mut throttled) = (Proxy::start(&plane), Vec::new());
    proxy.rule(move |seen| {
        let is_first = seen.method == "GET" && !seen.path.contains("watch=") && !throttled.contains(&seen.path);
        throttled.push(seen.path.clone());
        if is_first { Fault::Answer(429, json!({"message": "Too many requests"}), 4) } else { Fault::None }
    });
    Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[]).finish().succeeds();
    let times: Vec<_> = proxy.seen().iter().filter(|seen| seen.reads("pods")).map(|seen| seen.at).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(4) && plane.admin.pods_on("old").is_empty());
}

#[test]
fn apply_goes_on_when_its_output_is_closed() {
    let plane = untainted_plane();
    plane.app("web", &["old"; 4], json!({}));
    let _webhook = Webhook::start(&plane, |_| Ruling::AllowAfter(Duration::from_millis(300)));
    let actuator = Actuator::start(&plane, &untainting(""), &[HOURLY, LISTEN]);
    actuator.wait_for_log("cycle done");
    let script = plane.file("\"$@\" | head -1\n");
    let args = [
        "apply",
        "-f",
        &plan_of(&plane, &["web-0", "web-1", "web-2", "web-3"]),
        "--actuator",
        &actuator.address("gRPC"),
    ];
    Process::spawn(Command::new("sh").arg(script).arg(reseat_tests::binary("reseat")).args(args)).finish().succeeds();
    assert_eq!(plane.admin.pods_on("old"), NONE);
}

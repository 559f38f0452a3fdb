//! Evictions that a webhook accepts with a 429, as KubeVirt's does.

use crate::support::*;

const REQUEST_ONLY: &str = "descheduler.alpha.kubernetes.io/request-evict-only";
const IN_PROGRESS: &str = "descheduler.alpha.kubernetes.io/eviction-in-progress";

pub(crate) fn vms(plane: &Plane, names: &str) -> Webhook {
    names.split(' ').for_each(|name| plane.annotated_app(name, &["old"], json!({REQUEST_ONLY: ""}), json!({})));
    Webhook::start(plane, |pod| if pod.starts_with("vm") { Ruling::EVACUATE } else { Ruling::ALLOW })
}

pub(crate) fn migrating(plane: &Plane, pod: &str, is_migrating: bool) {
    plane.admin.patch(&pod_path(pod), json!({"metadata": {"annotations": {IN_PROGRESS: is_migrating.then_some("")}}}));
}

/// KubeVirt's source pod completes, and is not deleted.
pub(crate) fn migrated(plane: &Plane, pod: &str) {
    plane.admin.patch(&(pod_path(pod) + "/status"), json!({"status": {"phase": "Succeeded"}}));
}

#[test]
fn holds_its_slot_across_cycles_and_a_kill_until_it_ends() {
    let plane = retiring_plane();
    let (webhook, policy) = (vms(&plane, "vm1 vm2 vm3 vm4"), untainting("maxNoOfPodsToEvictPerNode: 2"));
    let first = Actuator::start(&plane, &policy, &[OFTEN]);
    first.wait_for_metric(r#"reseat_background_evictions{state="assumed""#, 2.0);
    migrating(&plane, "vm1-0", true);
    first.wait_for_metric(r#"reseat_background_evictions{state="confirmed""#, 1.0);
    assert_eq!(first.metric(r#"descheduler_pods_evicted_total{result="background""#), 2.0);
    wait_until("the state", || stored_state(&plane).to_string().contains("assumed"));
    drop(first);

    let second = Actuator::start(&plane, &policy, &[OFTEN]);
    second.wait_for_cycles(3);
    assert_eq!(
        (sorted(webhook.asked()), second.metric("descheduler_pod_evacuations_in_progress")),
        (vec!["vm1-0".into(), "vm2-0".into()], 2.0)
    );
    migrated(&plane, "vm1-0");
    second.wait_for_metric(r#"descheduler_pod_evacuations{result="completed""#, 1.0);
    wait_until("the next one", || webhook.asked().len() == 3);
    second.wait_for_cycles(3);
    assert_eq!(webhook.asked()[2..], ["vm3-0"]);
    assert!(plane.admin.items("/apis/events.k8s.io/v1/events").iter().all(|event| event["action"] != "Descheduled"));
}

#[test]
fn is_rebuilt_from_annotations_where_there_is_no_state() {
    let plane = retiring_plane();
    let webhook = vms(&plane, "vm1 vm2 vm3");
    singles(&plane, "web");
    migrating(&plane, "vm3-0", true);
    let policy = untainting("reseat: {background: {maxInFlight: 2}}");
    Actuator::start_as(&plane, &plane.grant(upstream_rbac()), &policy, &[]).finish().succeeds();
    assert_eq!(sorted(webhook.asked()), ["vm1-0", "web-0"]);
}

#[test]
fn each_way_to_end_frees_the_slot_and_is_counted() {
    let plane = retiring_plane();
    let webhook = vms(&plane, "vm1 vm2 vm3 vm4");
    let top =
        "reseat: {triggers: [BudgetFreed], background: {maxInFlightPerNode: 1, assumedTimeout: 4s, maxDuration: 6s}}";
    let actuator = Actuator::start(&plane, &untainting(top), &[HOURLY]);
    let asked_for = |count: usize| wait_until("the next eviction", || webhook.asked().len() == count);
    asked_for(1);
    migrating(&plane, "vm1-0", true);
    migrating(&plane, "vm1-0", false);
    asked_for(3);
    migrating(&plane, "vm3-0", true);
    asked_for(4);
    plane.admin.delete(&pod_path("vm4-0"));
    for end in ["cancelled", "expired", "overdue", "completed"] {
        actuator.wait_for_metric(&format!(r#"reseat_background_evictions_ended_total{{end="{end}""#), 1.0);
    }
    assert_eq!((webhook.asked().len(), actuator.metric("descheduler_pod_evacuations_in_progress")), (4, 0.0));
}

#[test]
fn with_the_gate_off_or_another_message_a_429_is_a_refusal() {
    let plane = retiring_plane();
    let _webhook = vms(&plane, "vm1");
    for (top, flags) in [
        ("", &["--feature-gates=EvictionsInBackground=false"][..]),
        ("reseat: {background: {messages: [accepted]}}", &[]),
    ] {
        let run = Actuator::start(&plane, &untainting(top), flags).finish();
        assert!(
            run.code == Some(0) && run.log.contains("eviction refused") && !run.log.contains("in the background"),
            "{}",
            run.log
        );
    }
}

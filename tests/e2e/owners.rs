//! Whether a replacement comes at all.

use crate::{background::vms, support::*};

#[test]
fn an_owner_that_cannot_create_pods_loses_none() {
    let mut plane = retiring_plane();
    plane.app("web", &["old"; 3], json!({}));
    plane.start_controllers();
    let enforced = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    plane.admin.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), enforced);
    let owner = format!("/apis/apps/v1/namespaces/{NAMESPACE}/replicasets/web");
    plane.admin.patch(&owner, json!({"spec": {"replicas": 4}}));
    wait_until("the failure", || {
        plane.admin.get(&owner).unwrap()["status"]["conditions"][0]["type"] == "ReplicaFailure"
    });

    let actuator = Actuator::start(&plane, &untainting("reseat: {landing: {require: true}}"), &[OFTEN]);
    actuator.wait_for_metric(r#"reseat_pods_kept{reason="not_replaced""#, 3.0);
    assert_eq!(plane.admin.pods_on("old").len(), 3);
}

#[test]
fn without_the_right_to_read_owners_it_warns_once_and_goes_by_the_pods() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 2], json!({}));
    let run = Actuator::start_as(
        &plane,
        &plane.grant(upstream_rbac()),
        &untainting("reseat: {maxUnavailablePerWorkload: 1}"),
        &[],
    )
    .finish();
    assert_eq!((run.code, run.log.matches(r#"resource="replicasets.apps""#).count()), (Some(0), 1), "{}", run.log);
    assert_eq!(plane.admin.pods_on("old"), ["web-1"]);
}

#[test]
fn a_replacement_that_never_comes_is_reported_on_its_owner() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let run = || Actuator::start(&plane, &untainting("reseat: {cooldown: 1h}"), &[]).finish().log;
    run();
    age_state(&plane, Duration::from_secs(121));
    assert!(run().contains(r#"result="missing""#));
    let events = plane.admin.items("/apis/events.k8s.io/v1/events");
    let event = events.iter().find(|event| event["reason"] == "ReplacementMissing").unwrap();
    assert_eq!((&event["type"], &event["regarding"]["kind"]), (&json!("Warning"), &json!("ReplicaSet")));
    assert_eq!(stored_state(&plane)["cooldowns"][0]["strategy"], "RemovePodsViolatingNodeTaints");
}

#[test]
fn a_lone_vm_that_would_not_migrate_stays() {
    let plane = retiring_plane();
    let webhook = vms(&plane, "vm1 unmigratable");
    let run = Actuator::start(&plane, &untainting("reseat: {keepLastReadyReplica: true}"), &[]).finish();
    assert!(run.log.contains("would be stopped, not migrated") && run.log.contains("in the background"), "{}", run.log);
    assert_eq!(
        (sorted(webhook.asked()), plane.admin.pods_on("old").len()),
        (vec!["unmigratable-0".into(), "vm1-0".into(), "vm1-0".into()], 2)
    );
}

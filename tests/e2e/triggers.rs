//! Plans between intervals, and what is learnt from where replacements land.

use crate::support::*;

#[test]
fn six_replicas_under_one_budget_leave_one_after_another_within_the_hour() {
    let mut plane = untainted_plane();
    plane.app("web", &["old"; 6], json!({}));
    plane.admin.create(budget("web", 1));
    plane.start_controllers();
    let (admin, fewest_ready) = (plane.admin.clone(), Arc::new(Mutex::new(usize::MAX)));
    let fewest = fewest_ready.clone();
    let _webhook = Webhook::start(&plane, move |_| {
        let pods = std::thread::scope(|scope| scope.spawn(|| admin.pods()).join().unwrap());
        let mut fewest = fewest.lock().unwrap();
        *fewest = pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count().min(*fewest);
        Ruling::ALLOW
    });
    let actuator = Actuator::start(
        &plane,
        &untainting("reseat: {triggers: [NodeChanged, BudgetFreed], landing: {require: true}}"),
        &[HOURLY],
    );
    actuator.wait_for_log("cycle done");

    retire(&plane);
    wait_until("all to move", || plane.admin.pods_on("new").len() == 6);
    actuator.wait_for_metric(r#"reseat_moves_total{prediction="held",result="moved""#, 6.0);
    assert!(*fewest_ready.lock().unwrap() >= 5);
}

#[test]
fn triggered_plans_share_what_is_left_of_the_intervals_limit() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let actuator = Actuator::start(
        &plane,
        &untainting("maxNoOfPodsToEvictTotal: 2\nreseat: {triggers: [NodeChanged]}"),
        &[HOURLY],
    );
    actuator.wait_for_metric("reseat_evictions_total", 1.0);
    singles(&plane, "b c");
    plane.admin.create(node("another", 1));
    actuator.wait_for_metric(r#"reseat_pods_kept{reason="total_limit""#, 1.0);
    wait_until("the second eviction", || plane.admin.pods_on("old") == ["c-0"]);
}

#[test]
fn wakes_when_a_rate_limit_has_room_again() {
    let plane = retiring_plane();
    singles(&plane, "a b c");
    let proxy = Proxy::start(&plane);
    let _actuator = Actuator::start_as(
        &plane,
        &proxy.kubeconfig,
        &untainting("reseat: {rateLimits: [{scope: Node, max: 1, per: 2s}]}"),
        &[HOURLY],
    );
    wait_until("all to go", || plane.admin.pods_on("old").is_empty());
    let times: Vec<_> = proxy.seen().iter().filter(|seen| seen.evicts().is_some()).map(|seen| seen.at).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(2)));
}

#[test]
fn cooldown_breaks_a_loop_across_one_shot_runs() {
    let mut plane = untainted_plane();
    let fond_of_old = json!([{"weight": 100, "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["old"]}]}}]);
    plane.app(
        "cache",
        &["old"; 2],
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": fond_of_old}}}),
    );
    plane.start_controllers();
    let policy = policy("balance", "RemoveDuplicates", "{}", "reseat: {cooldown: 1h}");
    let logs = [(); 3].map(|()| {
        let run = Actuator::start(&plane, &policy, &[]).finish();
        wait_until("the replacement", || plane.admin.pods_on("old").len() == 2);
        plane.wait_until_calm();
        run.log
    });
    let log = logs.concat();
    assert_eq!((log.matches("evicted pod").count(), log.matches(r#"result="returned""#).count()), (1, 1), "{log}");
    assert_eq!(stored_state(&plane)["cooldowns"][0]["strategy"], "RemoveDuplicates");
}

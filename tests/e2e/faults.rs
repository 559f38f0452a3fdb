//! Every way for a request or a watch to go wrong.

use crate::support::*;

#[test]
fn a_pod_that_took_a_victims_name_survives() {
    let plane = retiring_plane();
    singles(&plane, "db");
    let (proxy, admin) = (Proxy::start(&plane), plane.admin.clone());
    proxy.rule(move |seen| {
        let admin = admin.clone();
        let replace = move || {
            admin.delete(&pod_path("db-0"));
            admin.create(pod("db-0", "db", json!({"nodeName": "new"})));
            wait_until("it to run", || admin.pods()[0]["status"]["phase"] == "Running");
        };
        if seen.evicts().is_some() { Fault::First(Box::new(replace)) } else { Fault::None }
    });
    let run = Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[]).finish();
    assert!(run.code == Some(0) && run.log.contains("gone already"), "{}", run.log);
    assert_eq!(plane.admin.pods_on("new"), ["db-0"]);
}

#[test]
fn pods_that_refuse_or_are_gone_do_not_starve_the_others() {
    let plane = retiring_plane();
    singles(&plane, "a b c d e f");
    let admin = plane.admin.clone();
    let webhook = Webhook::start(&plane, move |pod| match pod {
        "a-0" => Ruling::Deny(404, "a webhook picks its own code"),
        "b-0" => Ruling::Deny(429, "Eviction triggered evacuation, of a pod that is not request-evict-only"),
        "c-0" => Ruling::Deny(500, "never"),
        "d-0" => std::thread::scope(|scope| {
            scope.spawn(|| admin.delete(&pod_path("d-0"))).join().map(|()| Ruling::ALLOW).unwrap()
        }),
        _ => Ruling::ALLOW,
    });
    Actuator::start(&plane, &untainting("maxNoOfPodsToEvictTotal: 1\nevictionFailureEventNotification: true"), &[])
        .finish()
        .succeeds();
    assert_eq!(webhook.asked(), ["a-0", "b-0", "c-0", "d-0", "e-0"]);
    assert_eq!(plane.admin.pods_on("old"), ["a-0", "b-0", "c-0", "f-0"]);
    assert_eq!(
        plane
            .admin
            .items("/apis/events.k8s.io/v1/events")
            .iter()
            .filter(|event| event["reason"] == "EvictionFailed")
            .count(),
        3
    );
}

#[test]
fn a_slow_pod_holds_up_only_its_own_workload() {
    let plane = retiring_plane();
    plane.app("a-slow", &["old"; 2], json!({}));
    plane.app("quick", &["old"; 3], json!({}));
    let webhook =
        Webhook::start(&plane, |pod| Ruling::AllowAfter(Duration::from_secs(if pod == "a-slow-0" { 20 } else { 0 })));
    let _actuator = Actuator::start(&plane, &untainting(""), &[]);
    wait_until("the quick ones", || plane.admin.pods_on("old") == ["a-slow-0", "a-slow-1"]);
    assert_eq!(
        webhook.asked().into_iter().filter(|pod| pod != "a-slow-0").collect::<Vec<_>>(),
        ["quick-0", "quick-1", "quick-2"]
    );
}

#[test]
fn evictions_share_open_connections_when_new_ones_stall() {
    let plane = retiring_plane();
    singles(&plane, "a b c d e f");
    let proxy = Arc::new(Proxy::start(&plane));
    let ruler = Arc::downgrade(&proxy);
    proxy.rule(move |seen| {
        ruler.upgrade().filter(|_| seen.writes_state()).inspect(|proxy| proxy.stall_new_connections());
        Fault::None
    });
    Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[]).finish().succeeds();
    assert_eq!(plane.admin.pods_on("old"), NONE);
}

#[test]
fn throttling_is_obeyed() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 2], json!({}));
    let (proxy, mut is_first) = (Proxy::start(&plane), true);
    proxy.rule(move |seen| match seen.evicts().is_some() && std::mem::take(&mut is_first) {
        true => Fault::Answer(429, json!("Too many requests, please try again later."), 2),
        false => Fault::None,
    });
    Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[]).finish().succeeds();
    let times: Vec<_> = proxy.seen().iter().filter(|seen| seen.evicts().is_some()).map(|seen| seen.at).collect();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
    assert_eq!((times.len(), plane.admin.pods_on("old").len()), (3, 0));
}

#[test]
fn a_missing_permission_to_evict_is_never_hidden() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let read_only = plane.grant(json!(upstream_rbac().as_array().unwrap()[..3]));
    Actuator::start_as(&plane, &read_only, &untainting(""), &[])
        .finish()
        .fails(1, &["a permission is missing", "pods/eviction"]);

    let actuator = Actuator::start_as(&plane, &read_only, &untainting(""), &[OFTEN]);
    actuator.wait_for_cycles(3);
    let (status, why) = actuator.get("/readyz");
    assert!(status == 503 && why.contains("pods/eviction") && actuator.get("/healthz").0 == 200, "{why}");
    assert_eq!(actuator.metric("reseat_last_successful_cycle_timestamp_seconds"), 0.0);
    plane.grant(upstream_rbac());
    wait_until("it to recover", || plane.admin.pods_on("old").is_empty() && actuator.get("/readyz").0 == 200);
}

#[test]
fn a_lost_answer_stays_charged_and_is_not_asked_again_before_a_fresh_read() {
    let plane = retiring_plane();
    singles(&plane, "a b c");
    let (proxy, policy) =
        (Proxy::start(&plane), untainting("reseat: {rateLimits: [{scope: Cluster, max: 2, per: 1h}]}"));
    proxy.rule(|seen| match seen.evicts() {
        Some("a-0") => Fault::LoseAnswer,
        Some("b-0") => Fault::Drop,
        _ => Fault::None,
    });
    let run = || Actuator::start_as(&plane, &proxy.kubeconfig, &policy, &[]).finish();
    run().fails(1, &["is unknown"]);
    proxy.heal();
    run().succeeds();
    assert_eq!(sorted(proxy.asked()), ["a-0", "b-0"]);

    age_state(&plane, Duration::from_secs(61));
    run().succeeds();
    assert_eq!(proxy.asked()[2..], ["b-0"]);
    assert_eq!(plane.admin.pods_on("old"), ["c-0"]);
}

/// While the pod watch is down, one pod becomes protected and the node is tainted. A stale view
/// would evict that pod.
fn survives_a_broken_watch(plane: &Plane, proxy: &Proxy, break_it: impl Fn(&Proxy)) {
    singles(plane, "a b");
    let policy = untainting("reseat: {honorDoNotDisrupt: true}");
    let actuator = Actuator::start_as(plane, &proxy.kubeconfig, &policy, &[OFTEN]);
    actuator.wait_for_cycles(1);
    proxy.rule(|seen| if seen.reads("pods") { Fault::Drop } else { Fault::None });
    break_it(proxy);
    wait_until("/readyz to fail", || actuator.get("/readyz").1.starts_with("cannot watch pods"));

    plane.admin.patch(&pod_path("a-0"), json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}));
    retire(plane);
    let tries = || proxy.seen().iter().filter(|seen| seen.reads("pods")).count();
    let before = tries();
    wait_until("more tries", || tries() >= before + 3);
    assert_eq!(proxy.asked(), NONE);
    proxy.heal();
    wait_until("work to resume", || plane.admin.pods_on("old") == ["a-0"] && actuator.get("/readyz").0 == 200);
    assert_eq!(proxy.asked(), ["b-0"]);
}

#[test]
fn nothing_is_evicted_after_a_watch_is_cut_until_it_is_back() {
    let plane = untainted_plane();
    survives_a_broken_watch(&plane, &Proxy::start(&plane), Proxy::cut_watches);
}

#[test]
fn nothing_is_evicted_after_a_410_until_it_has_listed_again() {
    let plane = untainted_plane();
    survives_a_broken_watch(&plane, &Proxy::start(&plane), Proxy::expire_watches);
}

#[test]
fn work_resumes_when_the_api_server_returns() {
    let mut plane = untainted_plane();
    singles(&plane, "a");
    let actuator = Actuator::start(&plane, &untainting(""), &[OFTEN]);
    actuator.wait_for_cycles(1);
    plane.kill_api_server();
    wait_until("/readyz to fail", || actuator.get("/readyz").0 == 503);
    plane.start_api_server();
    retire(&plane);
    wait_until("the eviction", || plane.admin.pods_on("old").is_empty());
}

#[test]
fn sigterm_finishes_what_is_out_and_sends_no_more() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 3], json!({}));
    let webhook = Webhook::start(&plane, |_| Ruling::AllowAfter(Duration::from_secs(2)));
    let actuator = Actuator::start(&plane, &untainting(""), &[HOURLY]);
    wait_until("the first eviction", || !webhook.asked().is_empty());
    actuator.process.terminate().succeeds();
    assert_eq!((webhook.asked().len(), &stored_state(&plane)["evictions"][0]["stage"]), (1, &json!("evicted")));
    assert!(
        plane.admin.items("/apis/events.k8s.io/v1/events").iter().any(|event| event["regarding"]["name"] == "web-0")
    );
}

#[test]
fn a_pod_that_becomes_protected_while_it_is_queued_stays() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 2], json!({}));
    let webhook = Webhook::start(&plane, |_| Ruling::AllowAfter(Duration::from_secs(3)));
    let actuator = Actuator::start(&plane, &untainting(""), &[]);
    wait_until("the first eviction", || !webhook.asked().is_empty());
    plane.admin.patch(&pod_path("web-1"), json!({"metadata": {"ownerReferences": null}}));
    let run = actuator.finish();
    assert!(run.log.contains("not evicting after all"), "{}", run.log);
    assert_eq!(webhook.asked(), ["web-0"]);
}

#[test]
fn what_waits_too_long_is_counted_and_comes_back_in_a_later_plan() {
    let plane = retiring_plane();
    plane.app("web", &["old"; 3], json!({}));
    let (proxy, mut is_first) = (Proxy::start(&plane), true);
    proxy.rule(move |seen| match seen.evicts().is_some() && std::mem::take(&mut is_first) {
        true => Fault::Answer(429, json!({"message": "Too many requests, please try again later."}), 32),
        false => Fault::None,
    });
    let actuator = Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[HOURLY]);
    wait_until("every eviction", || plane.admin.pods_on("old").is_empty());
    assert!(actuator.metric(r#"reseat_evictions_skipped_total{cause="stale""#) >= 2.0);
}

#[test]
fn predictions_that_counted_on_a_failed_eviction_are_made_again() {
    for fault in [|| Fault::Answer(400, json!({"message": "no"}), 0), || Fault::Drop] {
        let plane = retiring_plane();
        singles(&plane, "a b c");
        let proxy = Proxy::start(&plane);
        proxy.rule(move |seen| if seen.evicts() == Some("a-0") { fault() } else { Fault::None });
        let policy = untainting("reseat: {landing: {require: true}}");
        let actuator = Actuator::start_as(&plane, &proxy.kubeconfig, &policy, &[HOURLY]);
        actuator.wait_for_metric("reseat_evictions_total", 2.0);
        assert_eq!(actuator.metric(r#"reseat_evictions_skipped_total{cause="stale""#), 2.0);
        assert_eq!(proxy.asked(), ["a-0", "b-0", "c-0"]);
    }
}

use crate::testing::*;

#[test]
fn a_drain_that_is_taken_back_refunds_what_it_left_pending() {
    let pinned = |name, node| pod(name).cpu(100).selecting("pool", node);
    let cluster = cluster([
        node("busy").pods([pod("base").cpu(6000)]),
        node("stuck").pods([pinned("first", "none"), pod("z-bare").cpu(100).bare()]),
        node("free").pods([pinned("second", "none").cpu(900)]),
    ]);
    let policy = policy("HighNodeUtilization", "{thresholds: {cpu: 20}}")
        .with("reseat: {landing: {require: true, scoring: MostAllocated, allowPending: 1}}");
    assert_eq!(cluster.plan(policy).landings(), [("second", "")]);
}

fn plan(cluster: Cluster) -> Plan {
    cluster.plan(untainting().landing())
}

fn of_set(name: &str) -> Pod {
    pod(&format!("{name}-0")).owner("StatefulSet", name)
}

#[test]
fn a_pending_pod_takes_freed_room_ahead_of_a_replacement_of_no_higher_priority() {
    let aging = policy("PodLifeTime", "{maxPodLifeTimeSeconds: 90000}").landing();
    let beside = |aged: Pod, waiting_cpu| {
        let aged = aged.age(99_000).cpu(3000).priority(5).set("/spec/preemptionPolicy", json!("Never"));
        let cluster = cluster([node("a").cpu(4).pods([aged]), node("b").cpu(1)]);
        cluster.unbound([pod("waiting").cpu(waiting_cpu).priority(4).unschedulable(60)]).plan(aging.clone())
    };
    let message = beside(of_set("db"), 3000).obstacle("db-0").unwrap().message.clone();
    assert!(message.starts_with("apps/waiting is Pending and would take its room"), "{message}");
    assert_eq!(beside(of_set("db"), 5000).evicted(), ["db-0"]);
    assert_eq!(beside(pod("web"), 3000).evicted(), ["web"]);
}

#[test]
fn a_pending_pod_takes_the_room_of_one_that_is_terminating_already() {
    let new = node("new").cpu(5).pods([pod("going").cpu(2000).terminating()]);
    let cluster = retiring([pod("web").cpu(2000)], [new]).unbound([pod("waiting").cpu(4000).unschedulable(60)]);
    assert_eq!(plan(cluster).kept("web"), Some(Cause::WouldBePending));
}

#[test]
fn a_pod_that_waits_for_something_other_than_room_holds_none() {
    let waiting = || pod("waiting").cpu(2000).unschedulable(60);
    let evicted =
        |waiting: Pod| plan(retiring([pod("web").cpu(2000)], [node("new").cpu(2)]).unbound([waiting])).evictions.len();
    let phantoms = [
        waiting().claim("missing"),
        waiting().set("/spec/schedulerName", json!("batch")),
        waiting().add("/spec/resourceClaims", json!({})),
    ];
    assert_eq!((evicted(waiting()), phantoms.map(evicted)), (0, [1, 1, 1]));
}

#[test]
fn a_pod_waits_if_an_earlier_tie_could_take_its_only_place() {
    let pods = || [pod("any").cpu(1500), pod("picky").cpu(1500).selecting("disk", "ssd")];
    let nodes = |cores| [node("a").cpu(cores), node("b").cpu(cores).label("disk", "ssd")];
    let tight = plan(retiring(pods(), nodes(2)));
    assert_eq!((tight.evicted(), tight.kept("picky")), (vec!["any".into()], Some(Cause::AwaitsLanding)));
    assert_eq!(plan(retiring(pods(), nodes(3))).evicted(), ["any", "picky"]);
}

#[test]
fn a_pod_waits_if_an_earlier_tie_could_repel_it_from_its_only_place() {
    let pods = [pod("any"), pod("picky").avoiding("any", HOST).selecting("disk", "ssd")];
    assert_eq!(
        plan(retiring(pods, [node("a"), node("b").label("disk", "ssd")])).kept("picky"),
        Some(Cause::AwaitsLanding)
    );
}

#[test]
fn a_pod_waits_if_it_could_take_the_place_of_a_late_replacement() {
    let pods = || [of_set("db").cpu(1500).selecting("disk", "ssd"), pod("web").cpu(1500)];
    let nodes = |cores| [node("a").cpu(cores), node("b").cpu(cores).label("disk", "ssd")];
    assert_eq!(plan(retiring(pods(), nodes(2))).kept("web"), Some(Cause::AwaitsLanding));
    assert_eq!(plan(retiring(pods(), nodes(3))).evicted(), ["db-0", "web"]);
}

#[test]
fn interchangeable_pods_go_together_however_tight_the_room() {
    let nodes = || ["a", "b", "c"].map(|name| node(name).cpu(3));
    assert_eq!(plan(retiring(["w", "x", "y", "z"].map(|name| pod(name).cpu(2000)), nodes())).evictions.len(), 3);
    let apart = |app| replicas(app, 3, |pod| pod.cpu(1000).avoiding(app, HOST));
    assert_eq!(plan(retiring([apart("api"), apart("web")].concat(), nodes())).evictions.len(), 6);
}

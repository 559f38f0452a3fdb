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

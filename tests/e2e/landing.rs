//! The prediction beside the real kube-scheduler. `bench landing` runs the same at full size.

use reseat_tests::differential::{Trial, live};

#[test]
fn the_scheduler_picks_a_predicted_node_and_leaves_no_predicted_pod_pending() {
    for most_allocated in [false, true] {
        let score = Trial { seeds: 0..4, nodes: 4..14, placements: 25, most_allocated }.run();
        assert!(score.placements >= 60 && score.misses.is_empty() && score.pending.is_empty(), "{score:#?}");
    }
}

#[test]
fn whole_plans_on_untidy_clusters_leave_no_workload_with_fewer_pods() {
    let score = live::run(0..3, &["--client-connection-qps=-1"]);
    assert!(score.evictions >= 10 && score.harmed.is_empty(), "{score:#?}");
}

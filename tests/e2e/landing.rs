//! The prediction beside the real kube-scheduler. `bench landing` runs the same at full size.

use reseat_tests::differential::Trial;

#[test]
fn the_scheduler_picks_a_predicted_node_and_leaves_no_predicted_pod_pending() {
    for most_allocated in [false, true] {
        let score = Trial { seeds: 0..4, nodes: 4..14, placements: 25, most_allocated }.run();
        assert!(score.placements >= 60 && score.misses.is_empty() && score.pending.is_empty(), "{score:#?}");
    }
}

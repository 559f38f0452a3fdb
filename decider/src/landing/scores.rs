//! Scales each of the scheduler's scores to 0–100 over the feasible nodes, and sums them with
//! the default weights. ImageLocality is left out.

use super::{Scheduler, World};
use crate::cluster::{NodeId, PodView, Working};

const TAINT_WEIGHT: i64 = 3;
const WEIGHT: i64 = 2;

impl<'a> Scheduler<'a> {
    /// Adds every score but those for resources. One that is the same for all nodes may be left out.
    pub(super) fn add_scores(
        &mut self,
        working: &Working<'a>,
        pod: PodView<'a>,
        world: World,
        feasible: &[NodeId],
        totals: &mut [i32],
    ) {
        let eligibility = working.cluster.eligibility(&pod.pod.node_rules);
        let of_feasible = |by_node: &Vec<i32>| {
            (!by_node.is_empty()).then(|| feasible.iter().map(|&node| by_node[node].into()).collect())
        };
        add(totals, of_feasible(&eligibility.aversion), i64::MIN, |raw, _, most| {
            TAINT_WEIGHT * (100 - 100 * raw / most)
        });
        add(totals, of_feasible(&eligibility.preference), i64::MIN, |raw, _, most| WEIGHT * (100 * raw / most));
        add(totals, self.spread_scores(working, pod, feasible), 0, |raw, least, most| match most {
            0 => WEIGHT * 100,
            _ => WEIGHT * (100 * (most + least - raw) / most),
        });
        add(totals, self.affinity_scores(working, pod, world, feasible), i64::MIN, |raw, least, most| {
            WEIGHT * (100.0 * ((raw - least) as f64 / (most - least) as f64)) as i64
        });
    }
}

/// `scale` takes a raw score, and the least and the most. Raw scores below `floor` get nothing.
fn add(totals: &mut [i32], raws: Option<Vec<i64>>, floor: i64, scale: impl Fn(i64, i64, i64) -> i64) {
    let Some(raws) = raws.filter(|raws| raws.iter().any(|&raw| raw != raws[0])) else { return };
    let scored = raws.iter().copied().filter(|&raw| raw >= floor);
    let (least, most) = scored.fold((i64::MAX, i64::MIN), |(least, most), raw| (least.min(raw), most.max(raw)));
    // Most nodes share a few raw scores, and scaling one takes a division.
    let mut memo = [(i64::MIN, 0); 16];
    for (total, raw) in totals.iter_mut().zip(raws).filter(|&(_, raw)| raw >= floor) {
        let known = &mut memo[raw as usize % 16];
        if known.0 != raw {
            *known = (raw, scale(raw, least, most) as i32);
        }
        *total += known.1;
    }
}

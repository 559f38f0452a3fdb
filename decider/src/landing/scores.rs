//! Scales each of the scheduler's scores to 0–100, sums them with the default weights, and says
//! which nodes can win. ImageLocality is left out.
//!
//! A score is scaled over the nodes that are scored. In a sample that lacks a score's extremes its
//! small differences count for more, so there each node has a least and a most that it may total.

use super::{
    Scheduler, World,
    sample::{Samples, extremes, sieve},
};
use crate::cluster::{NodeId, PodView, Working};

/// The scores that are scaled.
#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    Taints,
    NodeAffinity,
    Spread,
    PodAffinity,
}

/// The least and the most of the raw scores that are scaled together.
type Range = (i32, i32);

impl Plugin {
    fn weight(self) -> i32 {
        if self == Self::Taints { 3 } else { 2 }
    }

    /// A raw score outside the range is scaled in proportion.
    fn points(self, raw: i32, (least, most): Range) -> i32 {
        let [raw, least, most] = [raw, least, most].map(i64::from);
        let scaled = match self {
            Self::Taints => 100 - 100 * raw / most.max(1),
            Self::NodeAffinity => 100 * raw / most.max(1),
            Self::Spread if raw < 0 => 0,
            Self::Spread => 100 + (100 * (least - raw)).div_euclid(most.max(1)),
            Self::PodAffinity => (100.0 * ((raw - least) as f64 / (most - least).max(1) as f64)) as i64,
        };
        self.weight() * scaled.clamp(-1_000_000, 1_000_000) as i32
    }
}

/// One plugin's raw score of each feasible node.
struct Score {
    plugin: Plugin,
    raws: Vec<i32>,
    range: Range,
    /// Whether any raw score is negative, for a node that lacks a key of the pod's spread.
    leaves_some_out: bool,
}

impl Score {
    /// `None` if it sets no node apart.
    fn new(plugin: Plugin, raws: Vec<i32>) -> Option<Self> {
        let (mut least, most) = extremes(&raws);
        let (is_telling, leaves_some_out) = (least < most, plugin == Plugin::Spread && least < 0);
        if leaves_some_out {
            least = raws.iter().copied().filter(|&raw| raw >= 0).min().unwrap_or(0);
        }
        is_telling.then_some(Self { plugin, raws, range: (least, most), leaves_some_out })
    }

    /// The narrowest range that a sample may have, as far as that makes differences count for more.
    fn narrowest(&self, samples: &Samples) -> Range {
        let least = |key: fn(i32) -> i32| !samples.assured(&self.raws.iter().copied().map(key).collect::<Vec<_>>());
        let least = match self.plugin {
            Plugin::PodAffinity => least(|raw| !raw),
            // The least moves all nodes alike, but for those that are left out.
            Plugin::Spread if self.leaves_some_out => {
                least(|raw| if raw < 0 { i32::MIN } else { !raw }).min(self.range.1)
            }
            _ => self.range.0,
        };
        (least, samples.assured(&self.raws))
    }

    /// What `scale` makes of each raw score. Most nodes share a few, and scaling takes a division.
    fn scaled(&self, scale: impl Fn(i32) -> i32) -> impl Iterator<Item = i32> {
        let mut memo = [(0, scale(0)); 64];
        self.raws.iter().map(move |&raw| {
            let known = &mut memo[raw as usize % 64];
            if known.0 != raw {
                *known = (raw, scale(raw));
            }
            known.1
        })
    }
}

impl<'a> Scheduler<'a> {
    /// The nodes that may be chosen, given the resource scores of `feasible`. The first has the
    /// top score, and of those the first name.
    pub(super) fn contenders(
        &mut self,
        working: &Working<'a>,
        pod: PodView<'a>,
        world: World,
        feasible: &[NodeId],
        mut totals: Vec<i32>,
    ) -> Vec<NodeId> {
        let (eligibility, samples) = (working.cluster.eligibility(&pod.pod.node_rules), self.orders.samples(feasible));
        let of_feasible =
            |by_node: &Vec<i32>| (!by_node.is_empty()).then(|| feasible.iter().map(|&node| by_node[node]).collect());
        let scored = samples.as_ref().map_or(feasible.len(), |samples| samples.size);
        let raws = [
            (Plugin::Taints, of_feasible(&eligibility.aversion)),
            (Plugin::NodeAffinity, of_feasible(&eligibility.preference)),
            (Plugin::Spread, self.spread_scores(working, pod, feasible, scored)),
            (Plugin::PodAffinity, of_feasible(&self.affinity_scores(working, pod, world))),
        ];
        let scores: Vec<_> = raws.into_iter().filter_map(|(plugin, raws)| Score::new(plugin, raws?)).collect();
        for score in &scores {
            let points = score.scaled(|raw| score.plugin.points(raw, score.range));
            totals.iter_mut().zip(points).for_each(|(total, points)| *total += points);
        }

        let top = totals.iter().copied().max().unwrap_or(0);
        let first = totals.iter().position(|&total| total == top).unwrap_or(0);
        let bar = samples.map_or(top, |samples| allow_for_sampling(&samples, &scores, &mut totals));
        totals[first] = i32::MIN;
        let mut nodes = sieve(feasible.iter().zip(totals).map(|(&node, total)| (node, total >= bar)));
        nodes.insert(0, feasible[first]);
        nodes
    }
}

/// Raises each total to the most that it may be, and returns the least that a winner has.
///
/// Only differences matter, so both are taken against a node that only just contends.
fn allow_for_sampling(samples: &Samples, scores: &[Score], totals: &mut [i32]) -> i32 {
    let bar = samples.assured(totals);
    let marginal = totals.iter().position(|&total| total == bar).unwrap_or(0);
    let mut lowest = None;
    for score @ Score { plugin, raws, range, .. } in scores {
        let narrowest = score.narrowest(samples);
        if narrowest == *range {
            continue;
        }
        let growth = |raw| plugin.points(raw, narrowest) - plugin.points(raw, *range);
        let shifts = score.scaled(|raw| growth(raw) - growth(raws[marginal]));
        let lowest = lowest.get_or_insert_with(|| totals.to_vec());
        for ((most, least), shift) in totals.iter_mut().zip(lowest).zip(shifts) {
            (*most, *least) = (*most + shift.max(0), *least + shift.min(0));
        }
    }
    lowest.map_or(bar, |lowest| samples.assured(&lowest))
}

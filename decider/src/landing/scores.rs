//! Scales each of the scheduler's scores to 0–100, sums them with the default weights, and says
//! which nodes can win. ImageLocality is left out.
//!
//! A score is scaled over the nodes that are scored. In a sample that lacks a score's extremes its
//! small differences count for more, so there each node has a least and a most that it may total.
//!
//! Scores are kept for every node, and those of the nodes that are not feasible are padded so that
//! they decide nothing. A pass over all nodes takes several at a step, where picking some out cannot.

use super::{Scheduler, World, sample::Samples};
use crate::cluster::{NodeId, NodeSet, PodView, Working};

/// Below any total, and far enough above the least number that scores can be added to it.
const NO_TOTAL: i32 = i32::MIN / 2;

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

/// One plugin's raw score of each node.
struct Score {
    plugin: Plugin,
    raws: Vec<i32>,
    range: Range,
    /// Whether any raw score is negative, for a node that lacks a key of the pod's spread.
    leaves_some_out: bool,
}

impl Score {
    /// `None` if it sets no feasible node apart, or `raws` is empty.
    fn new(plugin: Plugin, mut raws: Vec<i32>, feasible: &NodeSet) -> Option<Self> {
        let any = *raws.get(feasible.iter().next()?.index())?;
        feasible.pad(&mut raws, any);
        let (mut least, most) = raws.iter().fold((any, any), |(least, most), &raw| (least.min(raw), most.max(raw)));
        if least == most {
            return None;
        }
        feasible.pad(&mut raws, least);
        let leaves_some_out = plugin == Plugin::Spread && least < 0;
        if leaves_some_out {
            least = raws.iter().copied().filter(|&raw| raw >= 0).min().unwrap_or(0);
        }
        Some(Self { plugin, raws, range: (least, most), leaves_some_out })
    }

    /// The narrowest range that a sample may have, as far as that makes differences count for more.
    fn narrowest(&self, samples: &Samples<'_>) -> Range {
        let least = |key: fn(i32) -> i32| {
            let mut keys: Vec<_> = self.raws.iter().copied().map(key).collect();
            samples.feasible.pad(&mut keys, i32::MIN);
            !samples.assured(&keys)
        };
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
    fn scaled(&self, scale: impl Fn(i32) -> i32) -> Vec<i32> {
        let mut memo = [(0, scale(0)); 64];
        let scaled = self.raws.iter().map(|&raw| {
            let known = &mut memo[raw as usize % 64];
            if known.0 != raw {
                *known = (raw, scale(raw));
            }
            known.1
        });
        scaled.collect()
    }
}

/// The nodes that the scheduler may pick.
pub(super) struct Contenders {
    /// It has the top score, and of those the first name.
    pub(super) first: NodeId,
    pub(super) all: NodeSet,
}

impl<'a> Scheduler<'a> {
    /// `totals` has each node's resource scores.
    pub(super) fn contenders(
        &mut self,
        working: &Working<'a>,
        pod: PodView<'a>,
        world: World,
        feasible: &NodeSet,
        mut totals: Vec<i32>,
    ) -> Contenders {
        let eligibility = working.cluster.eligibility(&pod.pod.node_rules);
        let raws = [
            (Plugin::Taints, eligibility.aversion.clone()),
            (Plugin::NodeAffinity, eligibility.preference.clone()),
            (Plugin::Spread, self.spread_scores(working, pod, feasible)),
            (Plugin::PodAffinity, self.affinity_scores(working, pod, world)),
        ];
        let scores: Vec<_> = raws.into_iter().filter_map(|(plugin, raws)| Score::new(plugin, raws, feasible)).collect();
        for score in &scores {
            let points = score.scaled(|raw| score.plugin.points(raw, score.range));
            totals.iter_mut().zip(points).for_each(|(total, points)| *total += points);
        }
        feasible.pad(&mut totals, NO_TOTAL);

        let top = totals.iter().copied().max().unwrap_or(0);
        let first = first_with(&totals, top);
        let samples = self.orders.samples(feasible);
        let bar = samples.map_or(top, |samples| allow_for_sampling(&samples, &scores, &mut totals));
        Contenders { first, all: NodeSet::reaching(&totals, bar).with([first]) }
    }
}

fn first_with(by_node: &[i32], wanted: i32) -> NodeId {
    const RUN: usize = 64;
    let start = RUN * by_node.chunks(RUN).position(|run| run.contains(&wanted)).unwrap_or(0);
    NodeId::new(start + by_node[start..].iter().position(|&value| value == wanted).unwrap_or(0))
}

/// Raises each total to the most that it may be, and returns the least that a winner has.
///
/// Only differences matter, so both are taken against a node that only just contends.
fn allow_for_sampling(samples: &Samples<'_>, scores: &[Score], totals: &mut [i32]) -> i32 {
    let bar = samples.assured(totals);
    let marginal = first_with(totals, bar);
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

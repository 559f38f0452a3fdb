//! Scales each of the scheduler's scores to 0–100, sums them with the default weights, and says
//! which nodes can win.
//!
//! A score is scaled over the nodes that are scored. In a sample that lacks a score's extremes its
//! small differences count for more, so there each node has a least and a most that it may total.

use super::{Scheduler, World, sample::Samples, totals::Totals};
use crate::cluster::{NodeId, NodeSet, NodeValues, Placement, PodView};

/// The scores that are scaled.
#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    Taints,
    NodeAffinity,
    Spread,
    PodAffinity,
}

/// The least and the most of the raw scores that are scaled together.
type Range = (i64, i64);

impl Plugin {
    fn weight(self) -> i64 {
        if self == Self::Taints { 3 } else { 2 }
    }

    /// Whether the raw score is that of a node that lacks a key of the pod's spread.
    fn leaves_out(self, raw: i64) -> bool {
        self == Self::Spread && raw < 0
    }

    /// A raw score outside the range is scaled in proportion.
    fn points(self, raw: i64, (least, most): Range) -> i64 {
        let scaled = match self {
            _ if self.leaves_out(raw) => 0,
            Self::Taints => 100 - 100 * raw / most.max(1),
            Self::NodeAffinity => 100 * raw / most.max(1),
            Self::Spread => 100 + (100 * (least - raw)).div_euclid(most.max(1)),
            Self::PodAffinity => (100.0 * ((raw - least) as f64 / (most - least).max(1) as f64)) as i64,
        };
        self.weight() * scaled
    }
}

/// One plugin's raw score of each feasible node.
struct Score {
    plugin: Plugin,
    raws: NodeValues,
    range: Range,
}

impl Score {
    /// `None` if it sets no node apart.
    fn new(plugin: Plugin, raws: NodeValues) -> Option<Self> {
        let most = raws.iter().skip(1).last()?.0;
        let least = raws.iter().map(|(raw, _)| raw).find(|&raw| !plugin.leaves_out(raw))?;
        Some(Self { plugin, raws, range: (least, most) })
    }

    /// The narrowest range that a sample may have, as far as that makes differences count for more.
    fn narrowest(&self, samples: &Samples<'_>) -> Range {
        let (least, most) = self.range;
        // Except for pod affinity, the least shifts all nodes alike, unless some are left out.
        let least = match self.plugin == Plugin::PodAffinity || self.raws.iter().any(|(raw, _)| raw < least) {
            true => samples.first_assured(self.raws.iter().filter(|&(raw, _)| raw >= least)).unwrap_or(most),
            false => least,
        };
        (least, samples.first_assured(self.raws.iter().rev()).unwrap_or(least))
    }
}

/// The nodes that the scheduler may pick.
pub(crate) struct Contenders {
    /// It has the top score, and of those the first name.
    pub(crate) first: NodeId,
    pub(crate) all: NodeSet,
    /// How many nodes pass the filters, and are not avoided.
    pub(crate) open: usize,
    /// The share of the scheduler's samples that hold only avoided nodes. `all` leaves that risk out.
    pub(crate) astray: f64,
}

impl<'a> Scheduler<'a> {
    /// `alternatives` has each node's resource scores, by each formula that the scheduler may have.
    pub(super) fn contenders(
        &mut self,
        placement: &Placement<'a>,
        pod: PodView<'a>,
        world: World,
        feasible: &NodeSet,
        alternatives: Vec<Totals>,
    ) -> Contenders {
        let eligibility = placement.cluster.eligibility(&pod.pod.node_rules);
        let repelling = placement.avoided.repelling(&pod.node_rules.tolerations).and(feasible);
        let mut aversion = eligibility.aversion.clone().within(feasible);
        if !repelling.is_empty() {
            aversion = aversion.raised(repelling.clone(), 1);
        }
        let raws = [
            (Plugin::Taints, aversion),
            (Plugin::NodeAffinity, eligibility.preference.clone().within(feasible)),
            (Plugin::Spread, self.spread_scores(placement, pod, world, feasible)),
            (Plugin::PodAffinity, self.affinity_scores(placement, pod, world, feasible)),
        ];
        let scores: Vec<_> = raws.into_iter().filter_map(|(plugin, raws)| Score::new(plugin, raws)).collect();
        let images = self.images.scores(placement.cluster, pod).within(feasible);
        let samples = self.orders.samples(feasible);
        let open = repelling.clone().inverted().and(feasible);
        let steered_samples = if repelling.is_empty() || open.is_empty() { None } else { samples.as_ref() };
        let (mut first, mut all) = (None, placement.cluster.no_nodes());
        for mut totals in alternatives {
            for (points, nodes) in images.iter() {
                totals.raise(nodes, points);
            }
            for Score { plugin, raws, range } in &scores {
                // Only differences matter, so the nodes with the least raw score keep their totals.
                let base = plugin.points(range.0, *range);
                for (raw, nodes) in raws.iter() {
                    totals.raise(nodes, plugin.points(raw, *range) - base);
                }
            }
            let top = totals.top();
            first = first.or(totals.first_with(top));
            let bar = samples.as_ref().map_or(top, |samples| allow_for_sampling(samples, &scores, &mut totals));
            let mut reaching = totals.reaching(bar);
            if let Some(samples) = steered_samples
                && reaching.overlaps(&repelling)
            {
                // An avoided node must beat the best of a sample that holds any other node.
                let beaten = totals.reaching(samples.least_best(&totals, &open)).inverted();
                reaching.remove(&beaten.and(&repelling));
            }
            all.add(&reaching);
        }
        let first = first.unwrap_or_default();
        let astray = steered_samples.map_or(0.0, |samples| self.orders.share_without(samples, &open));
        Contenders { first, all: all.with([first]), open: open.len(), astray }
    }
}

/// Raises each total to the most that it may be, and returns the least that a winner has.
///
/// Only differences matter, so both are taken against a node that only just contends.
fn allow_for_sampling(samples: &Samples<'_>, scores: &[Score], totals: &mut Totals) -> i16 {
    let bar = samples.assured(totals);
    let marginal = totals.first_with(bar).unwrap_or_default();
    let unshifted = totals.clone();
    let mut lowest = None;
    for score @ Score { plugin, raws, range } in scores {
        let narrowest = score.narrowest(samples);
        let growth = |raw| plugin.points(raw, narrowest) - plugin.points(raw, *range);
        let base = raws.of(marginal).map_or(0, growth);
        for (shift, nodes) in raws.iter().map(|(raw, nodes)| (growth(raw) - base, nodes)) {
            match shift < 0 {
                true => lowest.get_or_insert_with(|| unshifted.clone()).raise(nodes, shift),
                false => totals.raise(nodes, shift),
            }
        }
    }
    lowest.map_or(bar, |lowest| samples.assured(&lowest))
}

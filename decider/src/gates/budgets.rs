//! Disruption budgets, spent as the Eviction API would spend them.

use reseat_proto::v1::{Budget, Cause, Obstacle, Phase};

use crate::cluster::{Cluster, PodView};

pub(crate) struct Budgets<'a> {
    /// Each budget, and how many more evictions it allows.
    left: Vec<(&'a Budget, i64)>,
    /// By group: the first two budgets that cover it. More change nothing.
    covering: Vec<[Option<u32>; 2]>,
    /// Whether the `EvictionsInBackground` feature gate is on.
    evicts_in_background: bool,
}

impl<'a> Budgets<'a> {
    pub(crate) fn new(cluster: &Cluster<'a>, evicts_in_background: bool) -> Self {
        let mut covering = vec![[None; 2]; cluster.group_count()];
        let left = cluster.budgets.iter().enumerate().map(|(at, budget)| {
            for group in cluster.groups_matching(&cluster.matcher_in(&budget.namespace, budget.selector.as_ref())) {
                if let Some(slot) = covering[group].iter_mut().find(|slot| slot.is_none()) {
                    *slot = Some(at as u32);
                }
            }
            (budget, if budget.outdated { 0 } else { budget.disruptions_allowed.into() })
        });
        Self { left: left.collect(), covering, evicts_in_background }
    }

    pub(crate) fn of(&self, pod: PodView<'_>) -> Option<&'a Budget> {
        self.covering[pod.group][0].map(|at| self.left[at as usize].0)
    }

    /// The budget that evicting this pod draws on, if any.
    fn drawn_on(&self, pod: PodView<'_>) -> Result<Option<usize>, Obstacle> {
        let bypasses = pod.terminal || pod.state.terminating || pod.state.phase() == Phase::Pending;
        // The webhook of a request-evict-only pod answers before any budget is looked at.
        if bypasses || self.evicts_in_background && pod.is_request_evict_only() {
            return Ok(None);
        }
        match self.covering[pod.group].map(|at| at.map(|at| (at as usize, self.left[at as usize].0))) {
            [None, _] => Ok(None),
            [Some((_, one)), Some((_, other))] => {
                let message = format!(
                    "the PodDisruptionBudgets {}/{} and {} both cover it, which the API refuses",
                    one.namespace, one.name, other.name
                );
                Err(Obstacle::new(Cause::SeveralBudgets, message))
            }
            [Some((at, budget)), None] => {
                let is_healthy = budget.desired_healthy > 0 && budget.current_healthy >= budget.desired_healthy;
                Ok((pod.is_ready() || !(budget.always_allow_unhealthy || is_healthy)).then_some(at))
            }
        }
    }

    /// A pod that is replaced first brings its own allowance, in the replacement.
    pub(crate) fn admit(&self, pod: PodView<'_>, replace_first: bool) -> Result<(), Obstacle> {
        let drawn_on = self.drawn_on(pod)?;
        if replace_first {
            return Ok(());
        }
        let Some((budget, ..=0)) = drawn_on.map(|at| self.left[at]) else { return Ok(()) };
        let state = match budget.disruptions_allowed {
            _ if budget.outdated => "has no current status".into(),
            ..=0 => "allows 0 disruptions".into(),
            allowed => format!("allows {allowed} disruption(s), which other evictions take"),
        };
        let kept = Obstacle::new(
            Cause::Budget,
            format!("its PodDisruptionBudget {}/{} {state}", budget.namespace, budget.name),
        );
        Err(Obstacle { budget: budget.name.clone(), ..kept })
    }

    /// Spends for an eviction, or with `by` -1, refunds.
    pub(crate) fn spend(&mut self, pod: PodView<'_>, by: i64) {
        if let Ok(Some(at)) = self.drawn_on(pod) {
            self.left[at].1 -= by;
        }
    }
}

//! The reasons to keep a pod that a strategy wants gone.
//!
//! Protections, limits and safeguards need only [`Facts`] and a [`Tally`], so the planner and
//! an actuator's last check run the same code. Budgets and `nodeFit` need the whole cluster.

mod budgets;
mod limits;
mod node_fit;
mod protections;
mod safeguards;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use budgets::Budgets;
pub use limits::Tally;
pub(crate) use node_fit::{Funnel, NodeFit, fits_nowhere, shortage};
pub(crate) use protections::{PREFER_NO_EVICTION, is_daemon, is_static, namespace_selected, unprotected};
use reseat_proto::{
    Pod, Time,
    v1::{Cause, Charge, Claim, Labels, Motive, Node, Obstacle},
};
pub(crate) use safeguards::{cluster_is_open, misread_opt_out, workload_can_spare};

use crate::{
    Policy,
    policy::{Profile, additions::lasting},
    strategies::{PROPOSED, Plugin},
};

/// Passed, or kept for a reason.
pub(crate) type Gate = Result<(), Obstacle>;

pub(crate) fn keep_if<M: Into<String>>(applies: bool, cause: Cause, message: impl FnOnce() -> M) -> Gate {
    if applies { Err(Obstacle::new(cause, message())) } else { Ok(()) }
}

/// Keeps a pod while `now` is before `until`.
pub(crate) fn keep_until(now: Time, until: Time, cause: Cause, message: impl FnOnce() -> String) -> Gate {
    keep_if(now < until, cause, message).map_err(|kept| Obstacle { retry_at: Some(until.into()), ..kept })
}

/// What the gates need to know of one pod's surroundings.
pub trait Facts {
    /// The pod's node.
    fn node(&self) -> Option<&Node>;
    /// The labels of the pod's namespace.
    fn namespace_labels(&self) -> Option<&Labels>;
    /// A claim in the pod's namespace.
    fn claim(&self, name: &str) -> Option<&Claim>;
    /// The value of a PriorityClass.
    fn priority_class(&self, name: &str) -> Option<i32>;
    /// Whether a disruption budget covers the pod.
    fn has_budget(&self) -> bool;
    /// How many pods, in any phase, have the owner with this UID.
    fn pods_of_owner(&self, uid: &str) -> usize;
    /// The pod's workload, with evictions that are under way taken into account.
    fn replicas(&self) -> Replicas;
    /// How many nodes are unready, and how many there are.
    fn unready_nodes(&self) -> (usize, usize);
}

/// The size and health of a workload.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Replicas {
    total: i64,
    available: i64,
}

impl Replicas {
    /// Counts a pod in, or with `by` -1, out again.
    pub fn count(&mut self, pod: &Pod, by: i64) {
        self.total += by * i64::from(!pod.is_terminal());
        self.available += by * i64::from(pod.is_available());
    }

    /// Takes an eviction into account. `pod` is the evicted pod, if it is still counted here.
    pub fn allow_for(&mut self, charge: &Charge, pod: Option<&Pod>) {
        match pod.filter(|pod| !pod.is_terminal()) {
            Some(pod) if charge.in_flight || charge.awaited => self.available -= i64::from(pod.is_available()),
            None if charge.awaited && charge.replacement.is_empty() => self.total += 1,
            _ => {}
        }
    }

    /// Undoes [`Self::allow_for`] for an eviction that is taken back.
    pub(crate) fn restore(&mut self, pod: &Pod) {
        self.available += i64::from(pod.is_available());
    }

    /// Whether nothing is counted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// An eviction that the policy allows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Permit {
    /// What to count against the limits.
    pub charge: Charge,
    /// Whether the profile only reports evictions.
    pub dry_run: bool,
    /// Whether landing is required, so that the plan's order matters.
    pub ordered: bool,
    /// The profile's `cooldown`.
    pub cooldown: Option<Duration>,
}

impl Policy {
    /// Checks one eviction against the protections, selectors, limits and safeguards of the
    /// profile and the strategy that `motive` names. It does not ask whether the strategy's rule is broken.
    pub fn vet(
        &self,
        motive: &Motive,
        pod: &Pod,
        facts: &dyn Facts,
        tally: &Tally,
        now: Time,
    ) -> Result<Permit, Obstacle> {
        let mut verdict =
            Err(Obstacle::new(Cause::NotSelected, "the policy has no such profile and strategy for this pod"));
        // Names need not be unique, so any profile of this name may be the one that is meant.
        for profile in self.profiles.iter().filter(|profile| profile.name == motive.profile) {
            let step =
                profile.steps.iter().find(|step| step.plugin.name == motive.strategy && step.strategy.selects(pod));
            let Some(plugin) = step.map(|step| step.plugin).or((motive.strategy == PROPOSED.name).then_some(&PROPOSED))
            else {
                continue;
            };
            verdict = self.vet_for(profile, plugin, pod, facts, tally, now);
            if verdict.as_ref().is_ok_and(|permit| !permit.dry_run) {
                break;
            }
        }
        verdict
    }

    fn vet_for(
        &self,
        profile: &Profile,
        plugin: &Plugin,
        pod: &Pod,
        facts: &dyn Facts,
        tally: &Tally,
        now: Time,
    ) -> Result<Permit, Obstacle> {
        self.node_selected(profile, pod, facts)?;
        unprotected(profile, pod, facts, now)?;
        namespace_selected(profile, facts)?;
        cluster_is_open(self, profile, facts, now)?;
        let charge = charge(profile, pod, facts, now);
        tally.admit(self, profile, &charge, now)?;
        workload_can_spare(profile, plugin, pod, facts, now)?;
        let additions = &profile.additions;
        Ok(Permit {
            charge,
            dry_run: additions.dry_run,
            ordered: additions.requires_landing(),
            cooldown: lasting(additions.cooldown),
        })
    }

    pub(crate) fn selects_node(&self, profile: &Profile, node: &Node) -> bool {
        node.defect.is_empty()
            && self.node_selector.matches(node.labels())
            && profile.additions.node_selector.matches(node.labels())
    }

    pub(crate) fn node_selected(&self, profile: &Profile, pod: &Pod, facts: &dyn Facts) -> Gate {
        match facts.node().filter(|node| node.defect.is_empty()) {
            Some(node) => {
                keep_if(!self.selects_node(profile, node), Cause::NotSelected, || "nodeSelector leaves its node out")
            }
            None => keep_if(!pod.node.is_empty(), Cause::Unreadable, || "its node could not be read"),
        }
    }
}

/// What evicting this pod now would count as.
pub(crate) fn charge(profile: &Profile, pod: &Pod, facts: &dyn Facts, now: Time) -> Charge {
    Charge {
        paced: lasting(profile.additions.pause_without_budget).is_some() && pod.is_available() && !facts.has_budget(),
        ..Tally::charge_for(pod, now)
    }
}

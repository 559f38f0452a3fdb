//! What keeps a pod for now, though no protection covers it: earlier evictions, the limits, and
//! the `reseat:` keys.

use reseat_proto::{
    Pod,
    v1::{Cause, Obstacle},
};

use super::{Candidate, Gate, Replicas, keep_if, keep_until};
use crate::policy::{
    Policy, Profile,
    additions::lasting,
    values::{Span, parse_duration},
};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

impl Policy {
    /// Why it evicts nothing while `unready` of `all` nodes are unready, if so.
    pub fn halt(&self, unready: usize, all: usize) -> Option<String> {
        let most = self.additions.halt_when_unready_nodes_exceed.filter(|most| unready > most.of(all))?;
        Some(format!("{unready} of {all} nodes are unready, which is over {most}"))
    }
}

pub(super) fn not_in_flight(candidate: &Candidate<'_>) -> Gate {
    keep_if(candidate.facts.is_in_flight(), Cause::InFlight, || "its eviction is under way")
}

pub(super) fn not_backing_off(candidate: &Candidate<'_>) -> Gate {
    keep_if(candidate.facts.is_backing_off(), Cause::BackingOff, || "its last eviction was refused")
}

pub(super) fn not_paused(candidate: &Candidate<'_>) -> Gate {
    match candidate.facts.paused() {
        Some(reason) => Err(Obstacle::new(Cause::Paused, format!("paused: {reason}"))),
        None => Ok(()),
    }
}

/// The halt and the windows, which are the same for every pod.
pub(super) fn cluster_is_open(&Candidate { rules, facts, .. }: &Candidate<'_>) -> Gate {
    let verdict = rules.open.get_or_init(|| {
        let (unready, all) = facts.unready_nodes();
        if let Some(reason) = rules.policy.halt(unready, all) {
            return Err(Obstacle::new(Cause::Halted, reason));
        }
        let windows = rules.profile.additions.windows.as_deref().unwrap_or_default();
        match windows.iter().filter_map(|window| window.open_from(rules.now)).min() {
            Some(opens) => {
                keep_until(rules.now, opens, Cause::OutsideWindow, || format!("the next window opens at {opens}"))
            }
            None => keep_if(!windows.is_empty(), Cause::OutsideWindow, || "no window opens again"),
        }
    });
    verdict.clone()
}

pub(super) fn within_limits(candidate @ Candidate { rules, tally, .. }: &Candidate<'_>) -> Gate {
    tally.admit(rules.policy, rules.profile, candidate.charge(), rules.now)
}

pub(super) fn not_cooling_down(candidate @ Candidate { rules, facts, .. }: &Candidate<'_>) -> Gate {
    let Some(until) = facts.cooldown(&candidate.charge().workload, rules.plugin.name) else { return Ok(()) };
    let message = || format!("its workload's last move did not help; cooling down until {until}");
    match lasting(rules.profile.additions.cooldown) {
        Some(_) => keep_until(rules.now, until, Cause::Cooldown, message),
        // Without `cooldown`, one lasts until the next interval, which plans anyway.
        None => keep_if(rules.now < until, Cause::Cooldown, message),
    }
}

pub(super) fn has_settled(&Candidate { rules, pod, .. }: &Candidate<'_>) -> Gate {
    let Some(settle) = lasting(rules.profile.additions.settle) else { return Ok(()) };
    if !rules.plugin.waits_to_settle {
        return Ok(());
    }
    let since = pod.condition("Ready").filter(|_| pod.is_ready()).and_then(|(_, since)| since.or(pod.started));
    let since = since.ok_or_else(|| Obstacle::new(Cause::Settling, "not ready, so it has not settled"))?;
    keep_until(rules.now, since + settle, Cause::Settling, || {
        format!("ready for {} < settle {}", Span(rules.now.since(since)), Span(settle))
    })
}

pub(super) fn workload_can_spare(&Candidate { rules, pod, facts, .. }: &Candidate<'_>) -> Gate {
    // Evicting a pod that is unavailable already costs its workload nothing.
    if !pod.is_available() {
        return Ok(());
    }
    let additions = &rules.profile.additions;
    if let Some(share) = additions.max_unavailable_per_workload {
        let Replicas { total, available } = facts.replicas();
        let (unavailable, most) = (total - available, share.of(total as usize).max(1));
        keep_if(unavailable as usize >= most, Cause::MaxUnavailable, || {
            format!("{unavailable} of its workload's {total} pods would be unavailable already, and {most} may be")
        })?;
    }
    let guards_last = additions.keep_last_ready_replica == Some(true) && !pod.is_request_evict_only();
    keep_if(guards_last && facts.replicas().available <= 1, Cause::LastReadyReplica, || "its workload's last ready pod")
}

pub(super) fn not_opted_out(&Candidate { rules, pod, .. }: &Candidate<'_>) -> Gate {
    if rules.profile.additions.honor_do_not_disrupt != Some(true) {
        return Ok(());
    }
    let says = |key, word| pod.annotation(key).is_some_and(|value| value.trim().eq_ignore_ascii_case(word));
    keep_if(says(SAFE_TO_EVICT, "false"), Cause::OptedOut, || format!("annotated {SAFE_TO_EVICT}: false"))?;
    keep_if(says(DO_NOT_DISRUPT, "true"), Cause::OptedOut, || format!("annotated {DO_NOT_DISRUPT}"))?;
    let Some(length) = pod.annotation(DO_NOT_DISRUPT).and_then(|value| parse_duration(value.trim()).ok()) else {
        return Ok(());
    };
    let until = pod.started.unwrap_or(rules.now) + length;
    keep_until(rules.now, until, Cause::OptedOut, || {
        format!("annotated {DO_NOT_DISRUPT} for {} from its start", Span(length))
    })
}

/// A warning, if the pod's opt-out is neither a boolean nor a duration and so has no effect.
pub(crate) fn misread_opt_out(profile: &Profile, pod: &Pod) -> Option<String> {
    let value = pod.annotation(DO_NOT_DISRUPT).filter(|_| profile.additions.honor_do_not_disrupt == Some(true))?;
    let is_valid = ["true", "false"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
        || parse_duration(value.trim()).is_ok();
    (!is_valid)
        .then(|| format!("pod {}: {DO_NOT_DISRUPT} {value:?} is ignored: write \"true\" or a duration", pod.to_ref()))
}

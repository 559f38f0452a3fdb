//! The `reseat:` keys that keep a pod for now, though no protection covers it.

use reseat_proto::{
    Pod, Time,
    v1::{Cause, Obstacle},
};

use super::{Facts, Gate, Replicas, keep_if, keep_until};
use crate::{
    Policy, parse_duration,
    policy::{Profile, additions::lasting, values::Span},
    strategies::Plugin,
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

/// The halt and the windows, which are the same for every pod.
pub(crate) fn cluster_is_open(policy: &Policy, profile: &Profile, facts: &dyn Facts, now: Time) -> Gate {
    let (unready, all) = facts.unready_nodes();
    policy.halt(unready, all).map_or(Ok(()), |reason| Err(Obstacle::new(Cause::Halted, reason)))?;
    let Some(windows) = profile.additions.windows.as_ref().filter(|windows| !windows.is_empty()) else { return Ok(()) };
    match windows.iter().filter_map(|window| window.open_from(now)).min() {
        Some(opens) => keep_until(now, opens, Cause::OutsideWindow, || format!("the next window opens at {opens}")),
        None => Err(Obstacle::new(Cause::OutsideWindow, "no window opens again")),
    }
}

pub(crate) fn workload_can_spare(profile: &Profile, plugin: &Plugin, pod: &Pod, facts: &dyn Facts, now: Time) -> Gate {
    let additions = &profile.additions;
    if additions.honor_do_not_disrupt == Some(true) {
        not_opted_out(pod, now)?;
    }
    if let Some(settle) = lasting(additions.settle).filter(|_| plugin.waits_to_settle) {
        let since = pod.condition("Ready").filter(|_| pod.is_ready()).and_then(|(_, since)| since.or(pod.started));
        let since = since.ok_or_else(|| Obstacle::new(Cause::Settling, "not ready, so it has not settled"))?;
        keep_until(now, since + settle, Cause::Settling, || {
            format!("ready for {} < settle {}", Span(now.since(since)), Span(settle))
        })?;
    }

    // Evicting a pod that is unavailable already costs its workload nothing.
    if !pod.is_available() {
        return Ok(());
    }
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

fn not_opted_out(pod: &Pod, now: Time) -> Gate {
    let says = |key, word| pod.annotation(key).is_some_and(|value| value.trim().eq_ignore_ascii_case(word));
    keep_if(says(SAFE_TO_EVICT, "false"), Cause::OptedOut, || format!("annotated {SAFE_TO_EVICT}: false"))?;
    keep_if(says(DO_NOT_DISRUPT, "true"), Cause::OptedOut, || format!("annotated {DO_NOT_DISRUPT}"))?;
    let Some(length) = pod.annotation(DO_NOT_DISRUPT).and_then(|value| parse_duration(value.trim()).ok()) else {
        return Ok(());
    };
    let until = pod.started.unwrap_or(now) + length;
    keep_until(now, until, Cause::OptedOut, || {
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

//! One eviction, from its reservation to its end, as a state machine.
//!
//! ```text
//! Queued ─▶ Sending ─┬─▶ Evicted
//!                    ├─▶ Unknown ─▶ Evicted, Confirmed, or refunded
//!                    ├─▶ Detached ─▶ Evicted, or Ended if it is undone
//!                    └─▶ Assumed ─▶ Confirmed ─▶ Ended, or Overdue ─▶ Ended
//! ```
//!
//! The answer and the pod's changes may come in any order. What is seen of the pod while its
//! request is out is remembered, and applied once the answer is in.

use std::time::Duration;

use reseat_decider::Conduct;
use reseat_proto::{
    Pod, Time,
    v1::{Charge, Fate, InFlight, PodRef},
};

use super::moves::Move;

/// After this, a fresh read that shows the pod untouched proves that a lost request had no effect.
const UNKNOWN_FOR: Duration = Duration::from_secs(60);

/// What the cache shows of a pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ObservedState {
    #[default]
    Untouched,
    /// It is no longer `request-evict-only`.
    Withdrawn,
    Evacuating,
    Detached,
    Terminating,
    Gone,
}

impl ObservedState {
    /// A background eviction ends when its pod finishes, since that may never be deleted.
    pub(crate) fn of(pod: Option<&Pod>, background: bool) -> Self {
        match pod {
            None => Self::Gone,
            Some(pod) if background && pod.is_terminal() => Self::Gone,
            Some(pod) if background && pod.is_evacuating() => Self::Evacuating,
            Some(pod) if pod.state.terminating => Self::Terminating,
            Some(pod) if pod.is_detached() => Self::Detached,
            Some(pod) if background && !pod.is_request_evict_only() => Self::Withdrawn,
            Some(_) => Self::Untouched,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Reserved in memory.
    Queued,
    /// Written down, and then sent. Whoever finds it so after a restart cannot know how far it got.
    Sending,
    Unknown,
    Assumed,
    Confirmed,
    /// It has left its ReplicaSet, and is evicted once its replacement is Ready.
    Detached,
    /// Still annotated, but no longer holding a slot.
    Overdue,
    Evicted,
    /// It only counts against rate limits now.
    #[default]
    Ended,
}

impl Stage {
    pub(crate) fn is_in_flight(self) -> bool {
        matches!(self, Self::Queued | Self::Sending | Self::Unknown | Self::Assumed | Self::Confirmed | Self::Detached)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Entry {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) workload: String,
    pub(crate) profile: String,
    /// Empty for a background eviction, or a detached pod, that someone else has started on.
    pub(crate) strategy: String,
    pub(crate) stage: Stage,
    /// When it was reserved. With the UID, this identifies it.
    pub(crate) asked: Time,
    /// The latest time at which it can have been sent.
    pub(crate) at: Time,
    pub(crate) background: bool,
    pub(crate) paced: bool,
    pub(crate) replace_first: bool,
    pub(crate) watched: Option<Move>,
    pub(crate) this_interval: bool,
    pub(crate) observed: ObservedState,
    pub(crate) was_evacuating: bool,
    pub(crate) was_detached: bool,
    /// When this process saw the pod go.
    pub(crate) gone_at: Option<Time>,
}

impl Entry {
    /// Whether its pod is to be replaced, and what has become of the replacement is not known yet.
    pub(crate) fn awaits_verdict(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| !watched.judged)
    }

    pub(crate) fn new(pod: &Pod, charge: Charge) -> Self {
        let at = Time::from_millis(charge.at);
        let Charge { uid, namespace, node, workload, background, paced, replace_first, this_interval, .. } = charge;
        Self {
            uid,
            namespace,
            name: (*pod.name).into(),
            node,
            workload,
            stage: Stage::Queued,
            asked: at,
            at,
            background,
            paced,
            replace_first,
            this_interval,
            ..Self::default()
        }
    }

    /// Only what a rate limit or a pause needs of it.
    pub(crate) fn as_charge_only(&self) -> Self {
        let Self { uid, namespace, node, workload, asked, at, paced, .. } = self.clone();
        Self { uid, namespace, node, workload, asked, at, paced, stage: Stage::Ended, ..Self::default() }
    }

    #[cfg(test)]
    pub(crate) fn for_test(uid: &str, stage: Stage, at: Time) -> Self {
        Self { uid: uid.into(), strategy: "Test".into(), stage, asked: at, at, ..Self::default() }
    }

    pub(crate) fn pod(&self) -> PodRef {
        PodRef {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            node: self.node.clone(),
        }
    }

    /// `None` unless it was sent and has not ended.
    pub(crate) fn in_flight(&self) -> Option<InFlight> {
        let state = match self.stage {
            Stage::Sending => "sending",
            Stage::Unknown => "unknown",
            Stage::Assumed => "assumed",
            Stage::Confirmed => "confirmed",
            Stage::Detached => "detached",
            Stage::Queued | Stage::Overdue | Stage::Evicted | Stage::Ended => return None,
        };
        Some(InFlight { pod: Some(self.pod()), state: state.into(), since: Some(self.at.into()) })
    }

    /// Since when the pod's owner has owed a replacement. Only a ReplicaSet creates one while the pod is still there.
    pub(super) fn owed_since(&self) -> Option<Time> {
        let is_prompt = self.watched.as_ref()?.owner.as_ref().is_some_and(|owner| owner.kind == "ReplicaSet");
        if is_prompt {
            Some(self.at)
        } else if self.observed == ObservedState::Gone {
            Some(self.at.max(self.gone_at.unwrap_or_default()))
        } else {
            None
        }
    }

    pub(crate) fn replacement(&self) -> Option<&str> {
        self.watched.as_ref()?.replacement.as_ref().map(|replacement| replacement.uid.as_str())
    }

    /// Whether the pod was evicted, and either is still there or has no Ready replacement.
    pub(crate) fn is_awaited(&self) -> bool {
        self.stage == Stage::Evicted
            && (self.observed != ObservedState::Gone || self.watched.as_ref().is_some_and(|watched| !watched.ready))
    }

    /// Whether changes to its pod can still move it on.
    pub(super) fn is_open(&self) -> bool {
        self.stage != Stage::Ended
    }

    /// The time as of which it counts against limits; none while it is in flight. Nothing else that
    /// a tally reads of its charge changes as it moves on.
    pub(super) fn counted(&self) -> Option<Time> {
        (!self.stage.is_in_flight()).then_some(self.at)
    }

    pub(crate) fn charge(&self) -> Charge {
        self.charge_counted(self.counted())
    }

    /// Its charge as a tally has it from when [`Self::counted`] gave this.
    pub(super) fn charge_counted(&self, counted: Option<Time>) -> Charge {
        Charge {
            uid: self.uid.clone(),
            namespace: self.namespace.clone(),
            node: self.node.clone(),
            workload: self.workload.clone(),
            at: counted.unwrap_or(self.at).millis(),
            in_flight: counted.is_none(),
            this_interval: self.this_interval,
            background: self.background,
            paced: self.paced,
            replace_first: self.replace_first,
            replacement: self.replacement().unwrap_or_default().into(),
            awaited: self.is_awaited(),
        }
    }

    /// Takes in what the cache shows. Returns what has thereby become of the pod.
    pub(super) fn see(&mut self, observed: ObservedState) -> Option<Fate> {
        self.observed = observed;
        self.was_evacuating |= observed == ObservedState::Evacuating;
        self.was_detached |= observed == ObservedState::Detached;
        let (stage, fate) = match (self.stage, observed) {
            (Stage::Unknown, ObservedState::Detached) => (Stage::Detached, Fate::Detached),
            (Stage::Detached, ObservedState::Terminating | ObservedState::Gone) => (Stage::Evicted, Fate::Evicted),
            // The answer to the patch may come before the watch shows it.
            (Stage::Detached, ObservedState::Untouched) if self.was_detached => (Stage::Ended, Fate::Undone),
            (Stage::Unknown | Stage::Assumed, _) if self.was_evacuating => (Stage::Confirmed, Fate::Confirmed),
            (Stage::Unknown, ObservedState::Terminating | ObservedState::Gone) => (Stage::Evicted, Fate::Evicted),
            (Stage::Assumed | Stage::Confirmed, ObservedState::Gone) => (Stage::Evicted, Fate::Completed),
            (Stage::Confirmed, ObservedState::Untouched | ObservedState::Withdrawn)
            | (Stage::Assumed, ObservedState::Withdrawn) => (Stage::Ended, Fate::Cancelled),
            (Stage::Overdue, ObservedState::Evacuating) => return None,
            (Stage::Overdue, _) => {
                self.stage = Stage::Ended;
                return None;
            }
            _ => return None,
        };
        self.stage = stage;
        Some(fate)
    }

    /// Ends a background eviction whose time is up.
    pub(super) fn tick(&mut self, conduct: &Conduct, now: Time) -> Option<Fate> {
        let lasted = now.since(self.at);
        let is_overdue = conduct.max_background.is_some_and(|most| lasted >= most);
        let (stage, fate) = match self.stage {
            Stage::Assumed if lasted >= conduct.assumed_timeout => (Stage::Ended, Fate::Expired),
            Stage::Assumed if is_overdue => (Stage::Ended, Fate::Overdue),
            Stage::Confirmed if is_overdue => (Stage::Overdue, Fate::Overdue),
            _ => return None,
        };
        self.stage = stage;
        Some(fate)
    }

    /// Whether its outcome has been unknown for long enough that a fresh read can settle it.
    pub(crate) fn is_due_for_reading(&self, conduct: &Conduct, now: Time) -> bool {
        self.stage == Stage::Unknown
            && now.since(self.at) >= if self.background { conduct.assumed_timeout } else { UNKNOWN_FOR }
    }
}

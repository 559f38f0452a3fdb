//! Whether evictions are paused: by the annotation on the state's ConfigMap, or by a caller.

use std::time::Instant;

use reseat_proto::Time;

use super::{PauseOrder, PauseSeen, Pauser};

/// When a pause ends by itself: if its reason ends like `(until 2026-01-31T12:00:00Z)`. The time is part of the
/// reason so that it can never be left behind, and end a later pause.
pub fn end_of_pause(reason: &str) -> Option<Time> {
    reason.trim_end().strip_suffix(')')?.rsplit_once("(until ")?.1.parse().ok()
}

#[derive(Debug, Default)]
pub(super) struct Pause {
    /// The newest that has been seen of the annotation, and when it came.
    stored: Option<(PauseSeen, Instant)>,
    /// Set by a caller, until the annotation has been written. If that fails, it stays.
    pub(super) in_memory: Option<PauseOrder>,
    /// The time as of which it is known whether a pause has ended.
    pub(super) now: Time,
}

impl Pause {
    /// The reason, and who has given it.
    pub(super) fn in_force(&self) -> Option<(&str, Option<&Pauser>)> {
        let stored = self.stored.as_ref().and_then(|(seen, _)| Some((seen.reason.as_deref()?, seen.pauser.as_ref())));
        let in_memory = self.in_memory.as_ref().map(|order| (order.reason.as_str(), Some(&order.pauser)));
        stored.into_iter().chain(in_memory).find(|(reason, _)| end_of_pause(reason).is_none_or(|end| self.now < end))
    }

    pub(super) fn reason(&self) -> Option<&str> {
        self.in_force().map(|(reason, _)| reason)
    }

    pub(super) fn has_been_read(&self) -> bool {
        self.stored.is_some()
    }

    /// Reads, writes and the watch may overtake each other, so an older version is passed over. But one that
    /// was asked for after the newest had come is true whatever its number: etcd has been restored.
    pub(super) fn notice(&mut self, seen: PauseSeen, now: Instant) {
        let is_overtaken = self.stored.as_ref().is_some_and(|(newest, came)| {
            seen.asked <= *came && seen.version.zip(newest.version).is_some_and(|(version, newest)| version < newest)
        });
        if !is_overtaken {
            self.stored = Some((seen, now));
        }
    }
}

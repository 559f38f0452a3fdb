//! Pods that are not asked for now, because their last eviction came to nothing.

use std::time::Duration;

use foldhash::HashMap;
use reseat_proto::Time;

const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
struct Hold {
    until: Time,
    strikes: u32,
    /// It also lasts for this many more starts of an interval, unless its budget changes.
    intervals: u8,
    /// The namespace and name of the budget that refused.
    budget: Option<(String, String)>,
}

/// By UID.
#[derive(Debug, Default)]
pub(crate) struct Holds(HashMap<String, Hold>);

impl Holds {
    /// Holds a pod for twice as long as the last time. Returns until when.
    pub(crate) fn back_off(&mut self, uid: &str, now: Time) -> Time {
        let hold = self.0.entry(uid.into()).or_default();
        let length = FIRST_BACKOFF.saturating_mul(1 << hold.strikes.min(16)).min(MAX_BACKOFF);
        *hold = Hold { until: now + length, strikes: hold.strikes + 1, intervals: 0, budget: None };
        hold.until
    }

    /// Holds a pod until the next interval or, if a budget is named, until that changes.
    pub(crate) fn wait(&mut self, uid: &str, budget: Option<(String, String)>) {
        let hold = self.0.entry(uid.into()).or_default();
        (hold.intervals, hold.budget) = (1, budget);
    }

    /// Returns whether any pod was waiting for it.
    pub(crate) fn budget_changed(&mut self, namespace: &str, name: &str) -> bool {
        let before = self.0.len();
        self.0.retain(|_, hold| {
            hold.budget.as_ref().is_none_or(|budget| (budget.0.as_str(), budget.1.as_str()) != (namespace, name))
        });
        self.0.len() < before
    }

    /// Holds every refusing pod through the next interval too, so that the others get their turn.
    pub(crate) fn prolong(&mut self) {
        self.0.values_mut().filter(|hold| hold.strikes > 0).for_each(|hold| hold.intervals = 2);
    }

    pub(super) fn start_interval(&mut self) {
        self.0.values_mut().for_each(|hold| hold.intervals = hold.intervals.saturating_sub(1));
        self.0.retain(|_, hold| hold.intervals > 0 || hold.strikes > 0);
    }

    pub(super) fn forget(&mut self, uid: &str) {
        self.0.remove(uid);
    }

    pub(crate) fn contains(&self, uid: &str, at: Time) -> bool {
        self.0.get(uid).is_some_and(|hold| hold.intervals > 0 || at < hold.until)
    }

    pub(super) fn active(&self, at: Time) -> impl Iterator<Item = &String> {
        self.0.keys().filter(move |uid| self.contains(uid, at))
    }
}

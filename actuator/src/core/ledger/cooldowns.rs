//! Keeps a strategy off a workload after a move that did not help.

use std::collections::BTreeMap;

use reseat_proto::{Time, v1};

/// One that outlasts the interval.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cooldown {
    pub(crate) workload: String,
    pub(crate) strategy: String,
    pub(crate) until: Time,
}

/// By workload and strategy. `None` lasts until the next interval.
#[derive(Debug, Default)]
pub(super) struct Cooldowns(BTreeMap<(String, String), Option<Time>>);

impl Cooldowns {
    pub(super) fn start(&mut self, workload: String, strategy: String, until: Option<Time>) {
        let cooling = self.0.entry((workload, strategy)).or_default();
        *cooling = until.max(*cooling);
    }

    pub(super) fn until(&self, workload: &str, strategy: &str) -> Option<Time> {
        let until = self.0.get(&(workload.into(), strategy.into()))?;
        Some(until.unwrap_or(Time::from_millis(i64::MAX)))
    }

    /// Returns whether any has ended.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        self.0.extract_if(.., |_, until| until.is_some_and(|until| until <= now)).count() > 0
    }

    pub(super) fn start_interval(&mut self) {
        self.0.retain(|_, until| until.is_some());
    }

    pub(super) fn for_decider(&self) -> Vec<v1::Cooldown> {
        let all = self.0.iter().map(|((workload, strategy), until)| v1::Cooldown {
            workload: workload.clone(),
            strategy: strategy.clone(),
            until: until.map_or(i64::MAX, Time::millis),
        });
        all.collect()
    }

    pub(super) fn export(&self) -> Vec<Cooldown> {
        let lasting = self.0.iter().filter_map(|((workload, strategy), until)| {
            Some(Cooldown { workload: workload.clone(), strategy: strategy.clone(), until: (*until)? })
        });
        lasting.collect()
    }

    pub(super) fn import(&mut self, stored: Vec<Cooldown>) {
        for Cooldown { workload, strategy, until } in stored {
            self.start(workload, strategy, Some(until));
        }
    }
}

//! Keeps later evictions from overtaking one whose replacement has few places, until that has a node.
//!
//! An answered eviction is not enough. Controllers create replacements side by side and at their own pace, so a
//! small pod's can come seconds before that of a large one which was evicted first, and take its last place.

use std::time::{Duration, Instant};

use super::{
    Core,
    ledger::{Entry, EntryId},
    queue::{Job, Position},
};

/// A replacement that this many may overtake is in no danger from the order in which controllers work.
const AMPLE_OVERTAKERS: u64 = 32;
/// The wait ends once no replacement has landed for this long.
const PATIENCE: Duration = Duration::from_secs(3);

/// What the open cycle has seen of replacements.
#[derive(Debug, Default, PartialEq, Eq)]
enum Landings {
    #[default]
    NoneYet,
    Seen,
    /// None has come in time, so no more are waited for.
    GivenUp,
}

#[derive(Debug, Default)]
pub(super) struct Overtaking {
    /// The evicted pods whose limit on overtakers still holds.
    unlanded: Vec<(EntryId, Position)>,
    /// When the wait for all of them ends.
    until: Option<Instant>,
    landings: Landings,
}

impl Overtaking {
    pub(super) fn start_cycle(&mut self) {
        self.landings = Landings::NoneYet;
    }

    /// A later plan has no limits for an earlier one's evictions, so all of it waits for them.
    pub(super) fn holds_back(&self, job: &Job) -> bool {
        job.position.is_some_and(|own| self.unlanded.iter().any(|(_, other)| other.plan() != own.plan()))
    }
}

impl Core {
    /// Takes a job whose pod is evicted or detached out of the queue.
    pub(super) fn finish_until_landed(&mut self, job: &Job) {
        let (id, overtaking) = (job.request.id, &mut self.overtaking);
        let is_unlanded = self.ledger.get(id).is_some_and(Entry::awaits_verdict);
        match job.position {
            Some(position)
                if position.overtakers() < AMPLE_OVERTAKERS
                    && is_unlanded
                    && overtaking.landings != Landings::GivenUp =>
            {
                overtaking.unlanded.push((id, position));
                overtaking.until = Some(self.now.steady + PATIENCE);
                self.queue.open(job.lane.clone());
            }
            _ => self.queue.finish(job),
        }
    }

    /// The replacement of this eviction has its verdict.
    pub(super) fn let_overtake(&mut self, id: EntryId) {
        let overtaking = &mut self.overtaking;
        (overtaking.landings, overtaking.until) = (Landings::Seen, Some(self.now.steady + PATIENCE));
        for (_, position) in overtaking.unlanded.extract_if(.., |(unlanded, _)| *unlanded == id) {
            self.queue.lift_limit(position);
        }
    }

    pub(super) fn end_overdue_waits(&mut self) {
        let overtaking = &mut self.overtaking;
        if overtaking.unlanded.is_empty() || overtaking.until.is_some_and(|until| self.now.steady < until) {
            return;
        }
        if overtaking.landings == Landings::NoneYet {
            overtaking.landings = Landings::GivenUp;
        }
        for (_, position) in overtaking.unlanded.drain(..) {
            self.queue.lift_limit(position);
        }
    }
}

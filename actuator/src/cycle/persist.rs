//! Keeps the stored state in step with the ledger.
//!
//! An eviction is written down before it is sent, so a process that is killed at any step
//! leaves its successor everything that it may have done. Other changes are written soon after.

use std::time::Duration;

use tokio::time::Instant;

use super::{Done, Engine};
use crate::{
    evict::Lane,
    ledger::{EntryId, Ledger, Stage},
    state::{self, Keeper, StateError, Stored, Synced},
};

/// How long changes are gathered for one write. A large state waits longer, to spare etcd.
const LINGER: Duration = Duration::from_millis(400);
const BYTES_A_SECOND: f64 = 100_000.0;

pub(super) struct Storage {
    pub(super) keeper: Keeper,
    pub(super) carry: Vec<u8>,
    /// Found, and waiting for the mirror to be in sync.
    found: Option<Stored>,
    /// The ledger's revision when it was last written; `None` if something else has changed since.
    revision: Option<u64>,
    next_write: Instant,
    has_warned: bool,
}

pub(super) struct Written {
    synced: Synced,
    /// The evictions that may be sent once this is through. `None` for a read.
    batch: Option<Vec<(Lane, EntryId)>>,
}

impl Storage {
    pub(super) fn new(keeper: Keeper) -> Self {
        Self { keeper, carry: Vec::new(), found: None, revision: None, next_write: Instant::now(), has_warned: false }
    }

    pub(super) fn is_restored(&self) -> bool {
        self.keeper.is_settled() && self.found.is_none()
    }

    pub(super) fn is_dirty(&self, ledger: &Ledger) -> bool {
        self.keeper.is_usable() && self.revision != Some(ledger.revision())
    }

    /// For a background eviction or a cooldown, whose loss would let a successor evict too soon.
    pub(super) fn hurry(&mut self) {
        self.next_write = self.next_write.min(Instant::now() + LINGER);
    }

    pub(super) fn set_carry(&mut self, carry: Vec<u8>) {
        if carry != self.carry {
            (self.carry, self.revision) = (carry, None);
        }
    }
}

impl Engine {
    /// Why nothing may be evicted, if the state is needed and cannot be had.
    pub(super) fn lacking_state(&self) -> Option<String> {
        let keeper = &self.storage.keeper;
        let blind = || keeper.blindness().map(|error| ("looking for a pause", error));
        let (key, error) =
            self.conduct.durable_key.zip(keeper.error()).or_else(blind).filter(|_| !self.settings.dry_run)?;
        Some(format!("{key} needs the state in the ConfigMap {}, which cannot be used: {error}", keeper.location))
    }

    fn may_write(&self) -> bool {
        !self.settings.dry_run && self.storage.is_restored() && self.was_live && self.is_leading()
    }

    pub(super) fn has_unstored_changes(&self) -> bool {
        self.may_write()
            && (self.storage.is_dirty(&self.ledger) || self.storage.keeper.is_busy() && self.storage.keeper.is_usable())
    }

    /// Takes over what was found, once there are pods to check it against.
    pub(super) fn restore(&mut self) {
        let Some(Stored { evictions, cooldowns, carry }) = self.storage.found.take_if(|_| self.mirror.is_live()) else {
            return;
        };
        self.ledger.import(evictions, cooldowns, crate::now());
        self.ledger.reconcile(self.mirror.pods().map(|pod| &**pod), crate::now());
        (self.storage.carry, self.storage.revision, self.next_tick) = (carry, None, Instant::now());
    }

    pub(super) fn persist(&mut self) {
        if let Some(read) = (self.is_leading() && !self.is_ending()).then(|| self.storage.keeper.read()).flatten() {
            self.spawn(async move { Done::Synced(Box::new(Written { synced: read.await, batch: None })) });
        }
        if self.storage.keeper.is_busy() || !self.storage.keeper.is_usable() || !self.may_write() {
            return;
        }
        let is_holding_up = self.queue.next().is_some_and(|job| !job.is_recorded) && self.may_send();
        let has_lingered = self.is_ending() || Instant::now() >= self.storage.next_write;
        let is_due = is_holding_up || (has_lingered && self.storage.is_dirty(&self.ledger));
        if !is_due {
            return;
        }

        let (batch, now) = (if is_holding_up { self.queue.batch() } else { Vec::new() }, crate::now());
        batch.iter().for_each(|&(_, id)| self.ledger.advance(id, Stage::Sending, now));
        let (entries, cooldowns) = self.ledger.export(&self.conduct, now);
        let text =
            state::encode(&entries, cooldowns, &self.storage.carry, |entry| now.since(entry.at) < self.conduct.memory);
        let size = text.as_ref().map_or(0, String::len) as f64;
        self.storage.revision = Some(self.ledger.revision());
        self.storage.next_write = Instant::now() + LINGER.max(Duration::from_secs_f64(size / BYTES_A_SECOND));
        match text.map(|text| self.storage.keeper.write(text)) {
            Ok(Some(write)) => drop(
                self.spawn(async move { Done::Synced(Box::new(Written { synced: write.await, batch: Some(batch) })) }),
            ),
            Ok(None) => self.queue.mark_recorded(&batch),
            Err(error) => {
                self.storage.keeper.give_up(error.clone());
                self.do_without_state(&error);
            }
        }
    }

    pub(super) fn stored(&mut self, Written { synced, batch }: Written) {
        match (self.storage.keeper.finish(synced), batch) {
            (Ok(None), Some(batch)) => {
                self.storage.has_warned = false;
                self.queue.mark_recorded(&batch);
            }
            (Ok(None), None) => {}
            (Ok(Some(found)), batch) => {
                if batch.is_some() {
                    tracing::warn!(
                        "another process has written the state: if two actuators share this cluster, give them --leader-elect"
                    );
                }
                self.storage.found = Some(found);
                self.drop_plans("another process has made evictions");
            }
            (Err(error), _) => self.do_without_state(&error),
        }
    }

    fn do_without_state(&mut self, error: &StateError) {
        self.storage.revision = None;
        if let Some(problem) = self.lacking_state() {
            self.drop_plans("the state cannot be written");
            // A one-shot run whose last write fails has ended its cycle already.
            self.outcome.iter_mut().for_each(|outcome| *outcome = Err(problem.clone()));
            self.fail_cycle(problem, false);
        } else if !std::mem::replace(&mut self.storage.has_warned, true) {
            let configmap = self.storage.keeper.location.to_string();
            tracing::warn!(configmap, error = error.to_string(), "the state cannot be used, so this runs from memory");
        }
    }
}

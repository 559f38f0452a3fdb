//! What of the ledger outlives a process, and how a successor takes it over.
//!
//! A long rate history is stored with only a digest of each workload's id. Such an entry has no UID, and
//! gets its workload's id back when a pod of that workload is seen.

use foldhash::{HashMap, HashSet};
use reseat_decider::Conduct;
use reseat_proto::{Pod, Time};
use sha2::{Digest, Sha256};

use super::{Cooldown, Entry, EntryId, Ledger, MAX_WAIT, Stage};

/// How many evictions are stored only so that their moves can be verified.
const MAX_MOVES: usize = 500;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Saved {
    /// Oldest first.
    pub(crate) evictions: Vec<Entry>,
    pub(crate) cooldowns: Vec<Cooldown>,
    pub(crate) carry: Vec<u8>,
    /// Evictions after this still count against a limit. It is not stored.
    pub(crate) counts_after: Time,
}

/// What stands for the id of a workload that is known only by its digest. No namespace starts so.
pub(crate) fn unnamed_workload(digest: u64) -> String {
    format!("#{digest:x}")
}

pub(crate) fn workload_digest(workload: &str) -> u64 {
    match workload.strip_prefix('#').and_then(|hex| u64::from_str_radix(hex, 16).ok()) {
        Some(digest) => digest,
        None => Sha256::digest(workload)[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

/// Rounded up, so that a limit never ends early.
pub(crate) fn whole_seconds(time: Time) -> i64 {
    time.millis().saturating_add(999).div_euclid(1000)
}

impl Ledger {
    /// All but the carry.
    pub(crate) fn export(&self, conduct: &Conduct, now: Time) -> Saved {
        let counts_after =
            Time::from_millis(now.millis().saturating_sub(conduct.memory.as_millis().try_into().unwrap_or(i64::MAX)));
        let (mut evictions, mut moves) = (Vec::new(), 0);
        for entry in self.entries.values().rev() {
            moves += usize::from(entry.stage == Stage::Evicted);
            match entry.stage {
                Stage::Queued => {}
                Stage::Evicted if moves <= MAX_MOVES => evictions.push(Entry::clone(entry)),
                Stage::Evicted | Stage::Ended if entry.at > counts_after && !conduct.memory.is_zero() => {
                    evictions.push(entry.as_charge_only())
                }
                Stage::Evicted | Stage::Ended => {}
                _ => evictions.push(Entry::clone(entry)),
            }
        }
        evictions.reverse();
        Saved { evictions, cooldowns: self.cooldowns.export(), carry: Vec::new(), counts_after }
    }

    /// Takes over what another process has stored. Follow it with [`Self::reconcile`].
    pub(crate) fn import(&mut self, entries: Vec<Entry>, cooldowns: Vec<Cooldown>, now: Time) {
        let (history, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.uid.is_empty());
        self.import_history(history, &entries);
        let known: HashSet<_> = self.entries.values().map(|entry| (entry.uid.clone(), entry.asked)).collect();
        for mut entry in entries.into_iter().filter(|entry| !known.contains(&(entry.uid.clone(), entry.asked))) {
            if matches!(entry.stage, Stage::Queued | Stage::Sending) {
                // It may have waited in the queue after it was written down.
                (entry.stage, entry.at) = (Stage::Unknown, (entry.at + MAX_WAIT).min(now).max(entry.at));
            }
            let known = if entry.is_open() { self.open.by_pod.get(&entry.uid).copied() } else { None };
            match known {
                // The stored entry knows more than one that was adopted from annotations.
                Some(id) if self.entries[&id].strategy.is_empty() => self.refund(id),
                Some(_) if entry.strategy.is_empty() => continue,
                // Another leader has resolved this one's request, and asked again.
                Some(id) if self.entries[&id].asked < entry.asked => self.advance(id, Stage::Ended, now),
                Some(_) => entry.stage = Stage::Ended,
                None => {}
            }
            self.reserve(entry);
        }
        self.cooldowns.import(cooldowns);
    }

    /// An entry of the compact history is known already if one here has its workload and its second, and is
    /// not among those that were stored in full.
    fn import_history(&mut self, history: Vec<Entry>, in_full: &[Entry]) {
        if history.is_empty() {
            return;
        }
        let key = |entry: &Entry| (workload_digest(&entry.workload), whole_seconds(entry.at));
        let in_full: HashSet<_> = in_full.iter().map(|entry| (entry.uid.as_str(), entry.asked)).collect();
        let mut known = HashMap::<_, usize>::default();
        for entry in self.entries.values().filter(|entry| !in_full.contains(&(entry.uid.as_str(), entry.asked))) {
            *known.entry(key(entry)).or_default() += 1;
        }
        for entry in history {
            let key @ (digest, _) = key(&entry);
            match known.get_mut(&key) {
                Some(copies @ 1..) => *copies -= 1,
                _ => {
                    let id = self.reserve(entry);
                    self.unnamed.entry(digest).or_default().push(id);
                }
            }
        }
    }

    /// Gives the entries that have only the digest of the pod's workload its id.
    pub(super) fn name_workload_of(&mut self, pod: &Pod) {
        if self.unnamed.is_empty() {
            return;
        }
        let workload = pod.workload().id();
        let ids: Vec<EntryId> = self.unnamed.remove(&workload_digest(&workload)).unwrap_or_default();
        for id in ids {
            if let Some(entry) = self.entries.get_mut(&id) {
                self.tally.remove(&entry.charge());
                entry.workload.clone_from(&workload);
                self.tally.add(&entry.charge());
            }
        }
    }
}

//! Finds the evictions that have not ended, by their pod's UID and by its workload.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Entry, EntryId};

#[derive(Debug, Default)]
pub(super) struct Index {
    pub(super) by_pod: HashMap<String, EntryId>,
    pub(super) by_workload: HashMap<String, BTreeSet<EntryId>>,
}

impl Index {
    pub(super) fn add(&mut self, id: EntryId, entry: &Entry) {
        self.by_pod.insert(entry.uid.clone(), id);
        self.by_workload.entry(entry.workload.clone()).or_default().insert(id);
    }

    pub(super) fn remove(&mut self, id: EntryId, entry: &Entry) {
        if self.by_pod.get(&entry.uid) == Some(&id) {
            self.by_pod.remove(&entry.uid);
        }
        if self.by_workload.get_mut(&entry.workload).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_workload.remove(&entry.workload);
        }
    }
}

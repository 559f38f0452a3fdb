//! The clusters that are running. `fleet` keeps this list, and `service` looks clusters up in it.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

use crate::{driver::Handle, grants::Grants};

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) handle: Handle,
    pub(crate) grants: Arc<Grants>,
}

/// By name, which is empty without `--clusters`. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Members(Arc<RwLock<BTreeMap<String, Member>>>);

impl Members {
    pub(crate) fn all(&self) -> BTreeMap<String, Member> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Member>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }
}

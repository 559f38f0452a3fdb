//! A policy that is read again for each cycle. A bad edit or a missing file keeps the last good one.

use std::{fs::File, path::PathBuf, sync::Arc};

use reseat_decider::Policy;

#[derive(Debug)]
pub(crate) struct PolicyFile {
    path: PathBuf,
    pub(crate) policy: Arc<Policy>,
    /// Why the file is not the policy in force.
    pub(crate) error: Option<String>,
}

impl PolicyFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self, String> {
        let policy = parse(&path, &read(&path)?)?;
        Ok(Self { path, policy, error: None })
    }

    pub(crate) fn announce(&self) {
        tracing::info!(policy = self.policy.hash(), file = ?self.path, "policy loaded");
        for warning in self.policy.warnings() {
            tracing::warn!(warning = format!("{}: {warning}", self.path.display()), "check the policy");
        }
    }

    /// Returns whether the policy has changed.
    pub(crate) fn reread(&mut self) -> Result<bool, ()> {
        let reread = read(&self.path).and_then(|text| match text == self.policy.text() {
            true => Ok(None),
            // An editor that is saving the file empties it first.
            false if text.trim().is_empty() => Err(format!("{} is empty", self.path.display())),
            false => parse(&self.path, &text).map(Some),
        });
        let earlier = std::mem::replace(&mut self.error, reread.as_ref().err().cloned());
        if self.error != earlier
            && let Some(error) = &self.error
        {
            tracing::error!(error, policy = self.policy.hash(), "keeping the last good policy");
        }
        let Some(policy) = reread.map_err(drop)? else { return Ok(false) };
        self.policy = policy;
        self.announce();
        Ok(true)
    }
}

fn read(path: &PathBuf) -> Result<String, String> {
    File::open(path).and_then(Policy::read_text).map_err(|error| format!("{}: {error}", path.display()))
}

fn parse(path: &std::path::Path, text: &str) -> Result<Arc<Policy>, String> {
    Policy::parse(text).map(Arc::new).map_err(|error| format!("{}: {error}", path.display()))
}

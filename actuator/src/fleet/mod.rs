//! Starts and stops the clusters' tasks. Each is independent, so one that hangs holds up no other.

mod file;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::file::{Listed, Target};
use crate::{
    cycle::{self, Handle, Settings, Setup},
    service::Grants,
};

const REREAD_PERIOD: Duration = Duration::from_secs(1);

/// Which clusters to run.
pub(crate) enum Roster {
    One(Box<Setup>),
    File(ClustersFile),
}

pub(crate) struct ClustersFile {
    path: PathBuf,
    interval: Duration,
    /// The last good text, and what it lists.
    text: String,
    listed: Listed,
    /// How the last reading went, so that a fault is logged once.
    loaded: Result<(), String>,
}

impl Roster {
    /// At the start, a mistake in the file or in any policy is fatal. Later it only keeps what runs.
    pub(crate) fn open(path: PathBuf, interval: Duration) -> Result<Self, String> {
        let text = file::read(&path)?;
        let listed = load(&path, &text, interval, &Listed::new())?;
        Ok(Self::File(ClustersFile { path, interval, text, listed, loaded: Ok(()) }))
    }

    pub(crate) fn has_one_shot(&self) -> bool {
        match self {
            Self::One(setup) => setup.interval.is_zero(),
            Self::File(file) => file.listed.values().any(|(target, _)| target.interval.is_zero()),
        }
    }
}

/// Parses the list, and checks that each cluster which differs from those in `running` can start.
fn load(path: &Path, text: &str, interval: Duration, running: &Listed) -> Result<Listed, String> {
    let listed = file::parse(path, text, interval)?;
    for (name, (target, _)) in &listed {
        if running.get(name).is_none_or(|(old, _)| old != target) {
            target.setup(name)?;
        }
    }
    Ok(listed)
}

impl ClustersFile {
    /// A refused list is tried again each time, since a file that it names may be mended or arrive later.
    fn reread(&mut self) {
        let loaded = file::read(&self.path).and_then(|text| {
            if text != self.text {
                self.listed = load(&self.path, &text, self.interval, &self.listed)?;
                self.text = text;
            }
            Ok(())
        });
        if let Some(error) = loaded.as_ref().err().filter(|_| loaded != self.loaded) {
            tracing::error!(error, "keeping the last good list of clusters");
        }
        self.loaded = loaded;
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) handle: Handle,
    pub(crate) grants: Arc<Grants>,
}

/// The running clusters by name, which is empty without `--clusters`. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fleet(Arc<RwLock<BTreeMap<String, Member>>>);

struct Started {
    target: Target,
    stop: CancellationToken,
    has_ended: bool,
}

impl Fleet {
    pub(crate) fn members(&self) -> BTreeMap<String, Member> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Member>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }

    fn enlist(
        &self,
        setup: Setup,
        grants: Grants,
        settings: Arc<Settings>,
        stop: CancellationToken,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let name = setup.name.clone().unwrap_or_default();
        let (handle, run) = cycle::start(setup, settings, stop);
        self.change(|members| drop(members.insert(name, Member { handle, grants: Arc::new(grants) })));
        run
    }

    /// Runs until `stop`, or until every cluster has had its one cycle.
    pub(crate) async fn run(
        &self,
        roster: Roster,
        settings: Arc<Settings>,
        stop: CancellationToken,
    ) -> Result<(), String> {
        let mut file = match roster {
            Roster::One(setup) => {
                return tokio::spawn(self.enlist(*setup, Grants::default(), settings, stop))
                    .await
                    .map_err(|error| error.to_string())?;
            }
            Roster::File(file) => file,
        };
        let (mut started, mut tasks) = (BTreeMap::<String, Started>::new(), JoinSet::new());
        let (mut failures, mut unloadable) = (Vec::new(), BTreeMap::new());
        loop {
            // A changed cluster starts again only once its old task has ended, so that it never has two.
            started.retain(|name, old| {
                let is_current = file.listed.get(name).is_some_and(|(target, _)| *target == old.target);
                if !is_current {
                    old.stop.cancel();
                    self.change(|members| drop(members.remove(name)));
                }
                !(old.has_ended && old.stop.is_cancelled())
            });
            for (name, (target, grants)) in file.listed.iter().filter(|_| !stop.is_cancelled()) {
                if started.contains_key(name) {
                    self.change(|members| {
                        members
                            .get_mut(name)
                            .into_iter()
                            .filter(|member| *member.grants != *grants)
                            .for_each(|member| member.grants = Arc::new(grants.clone()))
                    });
                    continue;
                }
                match target.setup(name) {
                    Ok(setup) => {
                        let (name, stop) = (name.clone(), stop.child_token());
                        let run = self.enlist(setup, grants.clone(), settings.clone(), stop.clone());
                        started.insert(name.clone(), Started { target: target.clone(), stop, has_ended: false });
                        tasks.spawn(async move { (name, run.await) });
                    }
                    Err(error) if unloadable.insert(name.clone(), error.clone()).as_ref() != Some(&error) => {
                        tracing::error!(error, "cannot start a cluster")
                    }
                    Err(_) => {}
                }
            }
            if tasks.is_empty() && (stop.is_cancelled() || !started.is_empty() && started.len() == file.listed.len()) {
                return if failures.is_empty() || stop.is_cancelled() { Ok(()) } else { Err(failures.join("; ")) };
            }
            tokio::select! {
                Some(ended) = tasks.join_next() => {
                    let (name, outcome) = ended.map_err(|error| error.to_string())?;
                    failures.extend(outcome.err().map(|error| format!("cluster {name}: {error}")));
                    self.change(|members| drop(members.remove(&name)));
                    started.entry(name).and_modify(|task| task.has_ended = true);
                }
                () = tokio::time::sleep(REREAD_PERIOD) => file.reread(),
            }
        }
    }
}

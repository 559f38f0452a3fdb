//! The cluster as its watches last showed it, and whether that view can be trusted.

mod facts;
mod table;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use reseat_decider::{Needs, Replicas};
use reseat_proto::{
    Object, Pod, Snapshot,
    v1::{Budget, Controller, Kind},
};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
pub(crate) use watch::Update;

use self::{table::Table, watch::Watch};
use crate::api::{Api, ApiError};

/// An object as it was and as it is. At least one is there.
pub(crate) struct Change<'a> {
    pub(crate) before: Option<&'a Object>,
    pub(crate) after: Option<&'a Object>,
}

#[derive(Debug)]
enum Health {
    Starting,
    Live,
    Reopening,
    Broken { error: ApiError, since: Instant },
}

struct View {
    table: Table,
    /// During a list: what it has not repeated yet.
    unconfirmed: Table,
    health: Health,
    is_optional: bool,
    _watch: AbortOnDropHandle<()>,
}

impl View {
    /// An optional kind that the cluster withholds is planned without.
    fn is_withheld(&self) -> bool {
        self.is_optional
            && matches!(&self.health, Health::Broken { error, .. } if matches!(error.code(), Some(403 | 404)))
    }
}

pub(crate) struct Mirror {
    api: Api,
    updates: mpsc::Sender<(Kind, Update)>,
    views: BTreeMap<Kind, View>,
    counts: Counts,
}

/// Running totals for the check before each eviction.
#[derive(Default)]
struct Counts {
    nodes: i64,
    unready_nodes: i64,
    /// `None` until a gate first asks, since few policies do. Then it is kept up to date.
    pods: std::cell::OnceCell<PodCounts>,
}

#[derive(Default)]
struct PodCounts {
    by_owner: HashMap<String, i64>,
    by_workload: HashMap<String, Replicas>,
}

impl PodCounts {
    fn count(&mut self, pod: &Pod, by: i64) {
        for owner in &pod.template.owners {
            if *self.by_owner.entry(owner.uid.clone()).and_modify(|pods| *pods += by).or_insert(by) == 0 {
                self.by_owner.remove(&owner.uid);
            }
        }
        let workload = pod.workload().id();
        let mut replicas = self.by_workload.remove(&workload).unwrap_or_default();
        replicas.count(pod, by);
        self.by_workload.extend((!replicas.is_empty()).then_some((workload, replicas)));
    }
}

impl Counts {
    fn apply(&mut self, change: &Change<'_>) {
        for (object, by) in [(change.before, -1), (change.after, 1)] {
            match object {
                Some(Object::Node(node)) => {
                    (self.nodes, self.unready_nodes) =
                        (self.nodes + by, self.unready_nodes + by * i64::from(node.unready))
                }
                Some(Object::Pod(pod)) => self.pods.get_mut().into_iter().for_each(|counts| counts.count(pod, by)),
                _ => {}
            }
        }
    }
}

impl Mirror {
    /// The receiver's updates are for [`Mirror::apply`].
    pub(crate) fn new(api: Api) -> (Self, mpsc::Receiver<(Kind, Update)>) {
        let (updates, receiver) = mpsc::channel(64);
        (Self { api, updates, views: BTreeMap::new(), counts: Counts::default() }, receiver)
    }

    /// Starts and stops watches, so that they are those that a policy needs.
    pub(crate) fn watch(&mut self, needs: &Needs) {
        let wanted: BTreeSet<_> = (&needs.kinds | &needs.optional_kinds)
            .into_iter()
            .filter(|kind| !crate::usage::KINDS.contains(kind))
            .collect();
        self.views.retain(|kind, _| wanted.contains(kind));
        for kind in wanted {
            let view = self.views.entry(kind).or_insert_with(|| {
                let watch =
                    tokio::spawn(Watch::new(self.api.clone(), kind, self.updates.clone()).run().in_current_span());
                let (table, unconfirmed) = Default::default();
                View {
                    table,
                    unconfirmed,
                    health: Health::Starting,
                    is_optional: false,
                    _watch: AbortOnDropHandle::new(watch),
                }
            });
            view.is_optional = !needs.kinds.contains(&kind);
        }
    }

    /// Takes in an update, and passes on each real change. Returns whether a needed watch has just broken.
    pub(crate) fn apply(&mut self, kind: Kind, update: Update, mut changed: impl FnMut(&Change<'_>)) -> bool {
        let Some(view) = self.views.get_mut(&kind) else { return false };
        let mut report = |before: Option<&Object>, after: Option<&Object>| {
            if before != after {
                self.counts.apply(&Change { before, after });
                changed(&Change { before, after });
            }
        };
        match update {
            Update::Listing => {
                let earlier = std::mem::replace(&mut view.unconfirmed, std::mem::take(&mut view.table));
                earlier.into_objects().for_each(|object| drop(view.unconfirmed.put(object)));
                if view.is_withheld() {
                    view.health = Health::Starting;
                }
            }
            Update::Put(objects) => {
                for object in objects {
                    let before = view.table.put(object.clone()).or_else(|| view.unconfirmed.take(&object));
                    report(before.as_ref(), Some(&object));
                }
            }
            Update::Listed => {
                std::mem::take(&mut view.unconfirmed).into_objects().for_each(|gone| report(Some(&gone), None))
            }
            Update::Deleted(object) => report(view.table.take(&object).as_ref(), None),
            Update::Reopening if matches!(view.health, Health::Live) => view.health = Health::Reopening,
            Update::Reopening => {}
            Update::Live => {
                if matches!(std::mem::replace(&mut view.health, Health::Live), Health::Broken { .. }) {
                    tracing::info!(resource = kind.resource(), "the watch works again");
                }
            }
            Update::Broken(error) => {
                let (was_broken, since) = match &view.health {
                    Health::Broken { since, .. } => (true, *since),
                    _ => (false, Instant::now()),
                };
                let text = error.to_string();
                view.health = Health::Broken { error, since };
                match (was_broken, view.is_withheld()) {
                    (true, _) => tracing::debug!(resource = kind.resource(), error = text, "still cannot watch"),
                    (_, true) if kind.is_auxiliary() => tracing::warn!(
                        resource = kind.resource(),
                        error = text,
                        "planning without; it goes by the pods alone"
                    ),
                    (_, true) => tracing::warn!(
                        resource = kind.resource(),
                        error = text,
                        "planning without; pods whose landing depends on these are kept"
                    ),
                    _ => tracing::error!(
                        resource = kind.resource(),
                        error = text,
                        "cannot watch, so nothing is evicted for now"
                    ),
                }
                return !was_broken && !view.is_withheld();
            }
        }
        false
    }

    /// Whether every needed watch is current.
    pub(crate) fn is_live(&self) -> bool {
        self.views.values().all(|view| matches!(view.health, Health::Live) || view.is_withheld())
    }

    /// The needed watches that are broken, and since when.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (Kind, &ApiError, Instant)> {
        self.views.iter().filter(|(_, view)| !view.is_withheld()).filter_map(|(&kind, view)| match &view.health {
            Health::Broken { error, since } => Some((kind, error, *since)),
            _ => None,
        })
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let starting = self.views.iter().filter(|(_, view)| matches!(view.health, Health::Starting));
        let starting = starting.map(|(kind, _)| format!("{} are not listed yet", kind.resource()));
        self.failures().map(|(kind, error, _)| format!("cannot watch {}: {error}", kind.resource())).chain(starting)
    }

    /// It shares every object with the mirror, so it costs a pointer each.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (&kind, view) in &self.views {
            if view.is_withheld() {
                snapshot.withheld_kinds.insert(kind);
                continue;
            }
            snapshot.kinds.insert(kind);
            view.table.iter().for_each(|object| snapshot.push(object.clone()));
        }
        snapshot
    }

    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        let view = self.views.get(&kind)?;
        view.table.get(namespace, name).or_else(|| view.unconfirmed.get(namespace, name))
    }

    /// The pod with this name, if it is still the one with this UID.
    pub(crate) fn pod(&self, namespace: &str, name: &str, uid: &str) -> Option<&Arc<Pod>> {
        self.get(Kind::Pod, namespace, name).and_then(as_pod).filter(|pod| *pod.uid == *uid)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.views
            .get(&Kind::Pod)
            .into_iter()
            .flat_map(|view| view.table.iter().chain(view.unconfirmed.iter()))
            .filter_map(as_pod)
    }

    /// How many nodes are unready, and how many there are.
    pub(crate) fn unready_nodes(&self) -> (usize, usize) {
        (self.counts.unready_nodes as usize, self.counts.nodes as usize)
    }
}

pub(crate) fn as_pod(object: &Object) -> Option<&Arc<Pod>> {
    if let Object::Pod(pod) = object { Some(pod) } else { None }
}

pub(crate) fn as_budget(object: &Object) -> Option<&Arc<Budget>> {
    if let Object::PodDisruptionBudget(budget) = object { Some(budget) } else { None }
}

fn as_controller(object: &Object) -> Option<&Controller> {
    match object {
        Object::ReplicaSet(one) | Object::Deployment(one) | Object::StatefulSet(one) | Object::Job(one) => Some(one),
        _ => None,
    }
}

//! How the rest of the process reaches a cluster's task, and what that says of itself.

use std::time::Duration;

use reseat_proto::{
    Time,
    transport::{unavailable, unmet},
    v1::{ClusterStatus, InFlight},
};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{Application, Done, Engine};
use crate::{
    api::ApiError,
    ledger::{Entry, Stage},
    metrics::Metrics,
    state::Document,
};

const LISTED_IN_FLIGHT: usize = 1000;

/// Says whether the change is durable.
type PauseReply = oneshot::Sender<Result<bool, Status>>;

#[derive(Debug)]
pub(crate) enum Command {
    Apply(Box<Application>),
    Status(oneshot::Sender<ClusterStatus>),
    /// Pause for a reason, or resume.
    Pause(Option<String>, PauseReply),
}

#[derive(Debug, Clone)]
pub(crate) struct Handle {
    commands: mpsc::Sender<Command>,
    pub(crate) metrics: Metrics,
}

pub(super) struct Annotated {
    is_pause: bool,
    result: Result<Document, ApiError>,
    reply: PauseReply,
}

impl Handle {
    pub(super) fn new(metrics: Metrics) -> (Self, mpsc::Receiver<Command>) {
        let (commands, receiver) = mpsc::channel(64);
        (Self { commands, metrics }, receiver)
    }

    /// Sends the command that `make` builds around a reply channel, and waits for the reply.
    pub(crate) async fn ask<T>(&self, make: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(make(reply)).await;
        answer.await.map_err(|_| unavailable("this cluster's task is stopping", Duration::from_secs(1)))
    }
}

impl Entry {
    /// `None` unless it was sent and has not ended.
    pub(crate) fn in_flight(&self) -> Option<InFlight> {
        let state = format!("{:?}", self.stage).to_lowercase();
        (self.stage.is_in_flight() && self.stage != Stage::Queued).then(|| InFlight {
            pod: Some(self.pod()),
            state,
            since: Some(self.at.into()),
        })
    }
}

impl Engine {
    pub(super) fn obey(&mut self, command: Command) {
        match command {
            Command::Apply(application) => self.apply(*application),
            Command::Status(reply) => {
                self.update_gauges();
                drop(reply.send(self.status()));
            }
            Command::Pause(reason, reply) => {
                if let Some(status) = self.not_leading() {
                    return drop(reply.send(Err(status)));
                }
                // A pause takes hold here first, whatever becomes of the write.
                self.paused_here.clone_from(&reason);
                if self.settings.dry_run {
                    return drop(reply.send(Ok(false)));
                }
                let (api, location) = (self.api.clone(), self.storage.keeper.location.clone());
                self.spawn(async move {
                    Done::Annotated(Box::new(Annotated {
                        is_pause: reason.is_some(),
                        result: location.annotate(&api, reason.as_deref()).await,
                        reply,
                    }))
                });
            }
        }
    }

    pub(super) fn annotated(&mut self, Annotated { is_pause, result, reply }: Annotated) {
        let answer = match result {
            Ok(document) => {
                self.storage.keeper.notice(&document);
                self.paused_here.take_if(|_| document.paused.is_some());
                Ok(true)
            }
            Err(error) if !is_pause && self.paused().is_some() => {
                Err(unmet("STATE", "state", format_args!("cannot remove the pause annotation: {error}")))
            }
            Err(_) => Ok(false),
        };
        drop(reply.send(answer));
    }

    fn leader(&self) -> String {
        self.lease.as_ref().map(|lease| lease.borrow().holder.clone()).unwrap_or_default()
    }

    pub(super) fn not_leading(&self) -> Option<Status> {
        let holder = || Some(self.leader()).filter(|holder| !holder.is_empty()).unwrap_or_else(|| "no one yet".into());
        (!self.is_leading()).then(|| {
            unavailable(
                format!("this replica is standing by: the Lease is held by {}", holder()),
                Duration::from_secs(2),
            )
        })
    }

    fn problems(&self) -> Vec<String> {
        let election = self
            .lease
            .as_ref()
            .and_then(|lease| Some(format!("cannot use the Lease: {}", lease.borrow().error.as_ref()?)));
        let of_leader = [self.denial.clone(), self.lacking_state()].into_iter().flatten().filter(|_| self.is_leading());
        self.mirror.problems().chain(election).chain(of_leader).collect()
    }

    fn halted(&self) -> Option<String> {
        let (unready, all) = self.mirror.unready_nodes();
        self.file.policy.halt(unready, all)
    }

    fn status(&self) -> ClusterStatus {
        let entries = || self.ledger.entries().map(|(_, entry)| entry);
        let last_success = Some(self.metrics.last_success.get()).filter(|&seconds| seconds > 0.0);
        ClusterStatus {
            name: self.name.clone().unwrap_or_default(),
            problems: self.problems(),
            leading: self.is_leading(),
            leader: self.leader(),
            paused: self.paused().map(Into::into),
            halted: self.halted(),
            dry_run: self.settings.dry_run,
            policy_hash: self.file.policy.hash().into(),
            policy_error: self.file.error.clone().unwrap_or_default(),
            last_successful_cycle: last_success.map(|seconds| Time::from_millis((seconds * 1000.0) as i64).into()),
            queued: self.queue.waiting() as u32,
            in_flight: entries()
                .filter(|entry| entry.stage.is_in_flight())
                .filter_map(Entry::in_flight)
                .take(LISTED_IN_FLIGHT)
                .collect(),
            evictions_this_interval: entries().filter(|entry| entry.this_interval || entry.stage.is_in_flight()).count()
                as u32,
        }
    }

    /// A scrape asks for the status first, so nothing else keeps these current.
    fn update_gauges(&self) {
        let metrics = &self.metrics;
        let count = |stage| self.ledger.entries().filter(|(_, entry)| entry.stage == stage).count() as i64;
        let (assumed, confirmed) = (count(Stage::Assumed), count(Stage::Confirmed));
        metrics.background.with_label_values(&["assumed"]).set(assumed);
        metrics.background.with_label_values(&["confirmed"]).set(confirmed);
        metrics.evacuations_in_progress.set(assumed + confirmed);
        metrics.queue_depth.set(self.queue.waiting() as i64);
        metrics.ready.set(self.problems().is_empty().into());
        metrics.leading.set(self.is_leading().into());
        metrics.paused.set(self.paused().is_some().into());
        metrics.halted.set(self.halted().is_some().into());
    }
}

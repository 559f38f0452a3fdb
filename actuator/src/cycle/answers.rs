//! Books what the Eviction API answers, and settles the evictions whose answer was lost.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use reseat_proto::{
    Pod,
    kubernetes::Decoder,
    transport::trace_id,
    v1::{Fate, Kind, Motive, Refusal},
};
use tokio::time::Instant;

use super::{Done, Engine, apply::outcome};
use crate::{
    api::{ApiError, object_path},
    evict::{self, Answer, Job, Lane, Notice},
    ledger::{Entry, EntryId, Stage},
    mirror::as_pod,
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// How fast the cluster takes evictions, and what is left to do about those that were sent.
#[derive(Default)]
pub(super) struct Pace {
    /// Nothing is sent before this.
    pub(super) resumes: Option<Instant>,
    pub(super) backoff: Duration,
    /// Set while the last answer was that no connection could be made.
    pub(super) unreachable: Option<String>,
    /// The evictions of unknown outcome whose pods are being read.
    pub(super) reading: HashSet<EntryId>,
    /// A one-shot run tries such a read only once.
    gave_up_reading: bool,
    /// By owner UID: one evicted pod, and how many there were.
    by_owner: HashMap<String, (Arc<Pod>, usize)>,
}

impl Pace {
    pub(super) fn is_waiting(&self) -> bool {
        self.resumes.is_some_and(|resumes| Instant::now() < resumes)
    }

    pub(super) fn wait(&mut self, length: Duration) {
        self.resumes = self.resumes.max(Some(Instant::now() + length));
    }
}

impl Engine {
    pub(super) fn settle(&mut self, job: Job, answer: Answer) {
        let (span, uid, now) = (job.span.clone(), &*job.pod.uid, crate::now());
        let _span = span.enter();
        self.queue.finish(&job.lane);
        if !matches!(answer, Answer::Refused { by: Refusal::Unreachable | Refusal::Throttled, .. }) {
            (self.pace.backoff, self.pace.unreachable) = (Duration::ZERO, None);
        }
        match answer {
            Answer::Evicted => {
                self.ledger.advance(job.id, Stage::Evicted, now);
                self.count_eviction(&job, "success", "evicted pod");
                self.events.publish(
                    job.pod.clone(),
                    Notice::Evicted { strategy: job.motive.strategy.clone(), why: job.motive.message.clone() },
                );
                if let Some(owner) = job.pod.controller() {
                    self.pace.by_owner.entry(owner.uid.clone()).or_insert_with(|| (job.pod.clone(), 0)).1 += 1;
                }
                self.callers.tell(uid, outcome(Fate::Evicted, "evicted"));
            }
            Answer::Assumed => {
                self.ledger.advance(job.id, Stage::Assumed, now);
                self.storage.hurry();
                self.count_eviction(&job, "background", "evicting pod in the background");
            }
            Answer::AlreadyGone => {
                self.release(&job);
                // The mirror may not know yet.
                self.ledger.holds.wait(uid, None);
                tracing::info!(pod = job.pod.to_ref().to_string(), "the pod is gone already");
                self.callers.tell(uid, outcome(Fate::AlreadyGone, "it is gone already"));
                self.replan_after(&job, true);
            }
            Answer::Unknown(error) => {
                self.ledger.advance(job.id, Stage::Unknown, now);
                self.metrics.unknown.inc();
                self.metrics.attempted("error", &job.subject());
                let fault = format!("the outcome of evicting {} is unknown: {error}", job.pod.to_ref());
                tracing::error!(error = fault, "it stays charged, and is not asked again for now");
                self.callers.tell(uid, outcome(Fate::Unknown, &fault));
                self.fail_cycle(fault, false);
                if job.lane == Lane::Ordered {
                    self.replan_after(&job, true);
                }
            }
            Answer::Refused { by, message, retry_after } => self.refused(&job, by, message, retry_after),
        }
    }

    fn refused(&mut self, job: &Job, by: Refusal, message: String, retry_after: Option<Duration>) {
        let (pod, now) = (&job.pod, crate::now());
        self.release(job);
        self.metrics.refusals.with_label_values(&[by.label()]).inc();
        self.metrics.attempted("error", &job.subject());
        let retry_at = match by {
            Refusal::Throttled | Refusal::Unreachable => {
                if !self.pace.is_waiting() {
                    self.pace.backoff = (self.pace.backoff * 2).clamp(Duration::from_millis(250), MAX_BACKOFF);
                }
                self.pace.unreachable = (by == Refusal::Unreachable).then(|| message.clone());
                let length = retry_after.unwrap_or(self.pace.backoff).min(MAX_RETRY_AFTER);
                self.pace.wait(length);
                now + length
            }
            Refusal::Budget if !job.budget.is_empty() => {
                self.ledger.holds.wait(&pod.uid, Some(((*pod.namespace).into(), (*job.budget).into())));
                now + retry_after.unwrap_or(Duration::from_secs(10))
            }
            Refusal::Permission => {
                // Each interval tries again, so that a missing permission stays in sight.
                self.ledger.holds.wait(&pod.uid, None);
                self.fail_cycle(format!("cannot evict {}: {message}", pod.to_ref()), true);
                self.next_interval_time().unwrap_or(now)
            }
            _ => self.ledger.holds.back_off(&pod.uid, now),
        };
        let (name, cause) = (pod.to_ref().to_string(), by.label());
        match by {
            Refusal::Permission => tracing::error!(pod = name, cause, error = message, "eviction refused"),
            _ => tracing::warn!(pod = name, cause, error = message, "eviction refused"),
        }
        if self.conduct.failure_events {
            self.events.publish(pod.clone(), Notice::Failed { why: message.clone() });
        }
        self.callers.tell(&pod.uid, super::apply::refused(by, message, Some(retry_at)));
        self.replan_after(job, !matches!(by, Refusal::Throttled | Refusal::Unreachable | Refusal::Permission));
    }

    fn count_eviction(&mut self, job: &Job, result: &str, message: &str) {
        self.metrics.evictions.inc();
        self.metrics.attempted(result, &job.subject());
        self.cycle.iter_mut().for_each(|cycle| cycle.evicted += 1);
        self.log(job, message);
    }

    pub(super) fn log(&self, Job { pod, motive, span, caller, .. }: &Job, message: &str) {
        let Motive { profile, strategy, score, message: reason, .. } = motive;
        let (namespace, node, uid, score) = (&*pod.namespace, &*pod.node, &*pod.uid, (score * 1000.0).round() / 1000.0);
        let (policy, trace_id, requested_by) = (self.file.policy.hash(), trace_id(span), caller.as_deref());
        tracing::info!(
            namespace,
            pod = &*pod.name,
            uid,
            node,
            profile,
            strategy,
            score,
            reason,
            policy,
            trace_id,
            requested_by,
            "{message}"
        );
    }

    /// One event for each owner that has lost pods since the last call.
    pub(super) fn tell_owners(&mut self) {
        for (pod, pods) in std::mem::take(&mut self.pace.by_owner).into_values() {
            self.events.publish(pod, Notice::Owner { pods });
        }
    }

    /// Reads pods whose eviction has had an unknown outcome for long enough, past every cache.
    pub(super) fn read_unknowns(&mut self) {
        if self.pace.gave_up_reading {
            return;
        }
        let now = crate::now();
        let is_due = |(id, entry): &(EntryId, &Entry)| {
            entry.is_due_for_reading(&self.conduct, now) && !self.pace.reading.contains(id)
        };
        let due =
            self.ledger.entries().filter(is_due).take(evict::MAX_CONCURRENT.saturating_sub(self.pace.reading.len()));
        for (id, path) in due
            .map(|(id, entry)| (id, object_path("/api/v1", "pods", &entry.namespace, &entry.name)))
            .collect::<Vec<_>>()
        {
            let api = self.api.clone();
            self.pace.reading.insert(id);
            self.spawn(async move {
                let decode = |json: bytes::Bytes| {
                    let object = Decoder::default()
                        .decode(Kind::Pod, &json)
                        .ok()
                        .filter(|(decoded, _)| decoded.defect.is_none());
                    object
                        .and_then(|(decoded, _)| as_pod(&decoded.object?).cloned())
                        .ok_or_else(|| ApiError::Lost(format!("{path}: not a pod")))
                };
                let pod = api.get_bytes(&path).await.and_then(|json| json.map(decode).transpose());
                if pod.is_err() {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                Done::Read(id, pod)
            });
        }
    }

    pub(super) fn settle_unknown(&mut self, id: EntryId, pod: Result<Option<Arc<Pod>>, ApiError>) {
        self.pace.reading.remove(&id);
        match pod {
            Ok(pod) if self.ledger.verify(id, pod.as_deref(), crate::now()) => {
                tracing::info!(
                    pod = pod.map(|pod| pod.to_ref().to_string()),
                    "an eviction whose answer was lost had no effect"
                );
                self.schedule.plan_in(Duration::ZERO);
            }
            Ok(_) => {}
            Err(error) => {
                let fault = format!("cannot read a pod whose eviction has an unknown outcome: {error}");
                tracing::warn!(error = fault, "it stays charged");
                self.fail_cycle(fault, error.is_denial());
                self.pace.gave_up_reading = self.schedule.is_one_shot();
            }
        }
    }
}

//! Checks each eviction against the mirror, sends it once, and books the answer.
//!
//! No plan is trusted. The check runs when an eviction is queued, and again right before it is sent.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use governor::clock::Clock;
use reseat_decider::Permit;
use reseat_proto::{
    Pod,
    kubernetes::Decoder,
    transport::trace_id,
    v1::{Cause, Eviction, Fate, Kind, Motive, Obstacle, Refusal},
};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{Done, Engine, apply::outcome};
use crate::{
    api::{ApiError, object_path},
    evict::{self, Answer, Job, Lane, MAX_WAIT, Notice},
    ledger::{Entry, EntryId, Move, Stage},
    metrics::Subject,
    mirror::as_pod,
};

const PROPOSED: &str = "Proposed";
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// How fast the cluster takes evictions, and what is left to do about those that were sent.
#[derive(Default)]
pub(super) struct Pace {
    /// Nothing is sent before this.
    pub(super) resumes: Option<Instant>,
    backoff: Duration,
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

    fn wait(&mut self, length: Duration) {
        self.resumes = self.resumes.max(Some(Instant::now() + length));
    }
}

pub(super) struct Admitted {
    pub(super) job: Job,
    /// Whether it is only to be reported.
    pub(super) is_rehearsal: bool,
}

impl Job {
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject {
            strategy: &self.motive.strategy,
            profile: &self.motive.profile,
            namespace: &self.pod.namespace,
            node: &self.pod.node,
        }
    }
}

impl Engine {
    /// The pod as it is now, if it is still the same one, on the same node.
    fn find(&self, namespace: &str, name: &str, uid: &str, node: &str) -> Result<Arc<Pod>, Obstacle> {
        let pod = self.mirror.pod(namespace, name, uid).filter(|pod| *pod.node == *node);
        let pod = pod.ok_or_else(|| Obstacle::new(Cause::NotFound, "no pod on that node has this name and UID"))?;
        self.paused().map_or(Ok(pod.clone()), |reason| Err(Obstacle::new(Cause::Paused, format!("paused: {reason}"))))
    }

    /// Checks an eviction and reserves it.
    pub(super) fn admit(
        &mut self,
        mut eviction: Eviction,
        caller: Option<Arc<str>>,
        span: &Span,
    ) -> Result<Admitted, Obstacle> {
        let (wanted, motive, now) =
            (eviction.pod.take().unwrap_or_default(), eviction.motive.take().unwrap_or_default(), crate::now());
        let pod = self.find(&wanted.namespace, &wanted.name, &wanted.uid, &wanted.node)?;
        if self.ledger.of_pod(&pod.uid).is_some() {
            return Err(Obstacle::new(Cause::InFlight, "its eviction is under way"));
        } else if self.ledger.holds.contains(&pod.uid, now) {
            return Err(Obstacle::new(Cause::BackingOff, "its last eviction was refused"));
        } else if (motive.strategy == PROPOSED) != caller.is_some() {
            return Err(Obstacle::new(Cause::NotSelected, "the plan names a strategy that was not asked for"));
        }
        let Permit { charge, dry_run, ordered, cooldown, .. } =
            self.file.policy.vet(&motive, &pod, &self.mirror.facts(&self.ledger, &pod), self.ledger.tally(), now)?;
        let is_rehearsal = dry_run || eviction.dry_run || self.settings.dry_run;
        let lane = match eviction.budget.as_str() {
            _ if ordered => Lane::Ordered,
            "" => Lane::Workload(charge.workload.as_str().into()),
            budget => Lane::Budget(pod.namespace.clone(), budget.into()),
        };
        let watched = Move::of(&pod, &eviction, cooldown).filter(|_| !is_rehearsal);
        let mut entry = Entry::new(&pod, charge);
        (entry.profile, entry.strategy, entry.watched) = (motive.profile.clone(), motive.strategy.clone(), watched);
        let id = self.ledger.reserve(entry);
        let job = Job {
            id,
            lane,
            pod,
            motive,
            budget: eviction.budget.into(),
            queued: Instant::now(),
            span: span.clone(),
            caller,
            is_recorded: false,
        };
        Ok(Admitted { job, is_rehearsal })
    }

    fn recheck(&mut self, job: &Job) -> Result<(), Obstacle> {
        let pod = self.find(&job.pod.namespace, &job.pod.name, &job.pod.uid, &job.pod.node)?;
        if self.settings.background && pod.is_evacuating() {
            return Err(Obstacle::new(Cause::InFlight, "someone else has started its eviction"));
        }
        let (policy, mirror) = (&self.file.policy, &self.mirror);
        self.ledger
            .without(job.id, |ledger| {
                policy.vet(&job.motive, &pod, &mirror.facts(ledger, &pod), ledger.tally(), crate::now())
            })
            .map(drop)
    }

    /// Whether requests may go out now, as far as the whole cluster is concerned.
    pub(super) fn may_send(&self) -> bool {
        self.can_act() && self.lacking_state().is_none() && !self.pace.is_waiting()
    }

    pub(super) fn dispatch(&mut self) {
        while self.queue.next().is_some_and(|job| job.is_recorded || !self.storage.keeper.is_usable())
            && self.may_send()
        {
            if let Some((limiter, Err(denied))) = self.limiter.as_ref().map(|limiter| (limiter, limiter.check())) {
                return self.pace.wait(denied.wait_time_from(limiter.clock().now()));
            }
            let Some(job) = self.queue.start() else { return };
            let is_abandoned = job.caller.is_some() && !self.callers.is_waiting_for(&job.pod.uid);
            match self.recheck(&job) {
                Ok(()) if !is_abandoned => self.send(job),
                checked => self.skip(&job, checked.err()),
            }
        }
    }

    fn skip(&mut self, job: &Job, obstacle: Option<Obstacle>) {
        self.queue.finish(&job.lane);
        self.release(job);
        let Some(obstacle) = obstacle else { return self.callers.tell(&job.pod.uid, Default::default()) };
        job.span.in_scope(|| {
            tracing::info!(pod = job.pod.to_ref().to_string(), why = obstacle.message, "not evicting after all")
        });
        self.metrics.skipped.with_label_values(&["recheck"]).inc();
        let kept = self.kept_outcome(obstacle);
        self.callers.tell(&job.pod.uid, kept);
        self.replan_after(job, false);
    }

    fn send(&mut self, job: Job) {
        self.ledger.advance(job.id, Stage::Sending, crate::now());
        let is_background = self.ledger.get(job.id).is_some_and(|entry| entry.background);
        let accepting = if is_background { self.conduct.background_messages.clone() } else { Vec::new() };
        let (api, grace) = (self.api.clone(), self.conduct.grace_period);
        let pod = &job.pod;
        let span = tracing::debug_span!(parent: &job.span, "evict", k8s.namespace.name = &*pod.namespace, k8s.pod.name = &*pod.name, strategy = job.motive.strategy);
        let request = async move {
            let answer = Answer::of(evict::send(&api, &job.pod, &job.motive, grace).await, &accepting);
            Done::Answered(Box::new(job), answer)
        };
        self.tasks.spawn(request.instrument(span));
    }

    /// Refunds an eviction that had no effect.
    fn release(&mut self, job: &Job) {
        self.ledger.refund(job.id);
        // Someone else may have started to evacuate it meanwhile.
        self.ledger.see(
            &job.pod.uid,
            self.mirror.pod(&job.pod.namespace, &job.pod.name, &job.pod.uid).map(|pod| &**pod),
            crate::now(),
        );
    }

    /// Takes unsent evictions out of the queue and refunds them. Returns how many.
    pub(super) fn withdraw(&mut self, unwanted: impl Fn(&Job) -> bool, cause: &str, why: &str) -> usize {
        let jobs = self.queue.withdraw(unwanted);
        for job in &jobs {
            self.release(job);
            self.callers.tell(
                &job.pod.uid,
                super::apply::refused(Refusal::Unsent, format!("not sent: {why}"), Some(crate::now())),
            );
        }
        self.metrics.skipped.with_label_values(&[cause]).inc_by(jobs.len() as u64);
        jobs.len()
    }

    pub(super) fn withdraw_stale(&mut self) {
        let oldest = Instant::now().checked_sub(MAX_WAIT).filter(|&oldest| self.queue.busy_since() <= oldest);
        if oldest.is_some_and(|oldest| self.withdraw(|job| job.queued <= oldest, "stale", "it waited too long") > 0) {
            self.plan_again(self.pace.is_waiting() && self.pace.backoff > Duration::ZERO);
        }
    }

    /// A refusal leaves room for other pods, and voids the predictions that counted on this one.
    fn replan_after(&mut self, job: &Job, is_held: bool) {
        let dependent = |other: &Job| other.lane == Lane::Ordered && other.caller.is_none();
        let withdrawn = if dependent(job) {
            self.withdraw(dependent, "stale", "an earlier eviction of its plan failed")
        } else {
            0
        };
        if job.caller.is_none() {
            self.plan_again(withdrawn == 0 || !is_held);
        }
    }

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

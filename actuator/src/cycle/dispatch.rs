//! Checks each eviction against the mirror, and sends it once.
//!
//! No plan is trusted. The check runs when an eviction is queued, and again right before it is sent.

use std::{sync::Arc, time::Duration};

use governor::clock::Clock;
use reseat_decider::Permit;
use reseat_proto::{
    Pod,
    v1::{Cause, Eviction, Obstacle, Refusal},
};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{Done, Engine};
use crate::{
    evict::{self, Answer, Job, Lane, MAX_WAIT},
    ledger::{Entry, Move, Stage},
    metrics::Subject,
    runtime::Haste,
};

const PROPOSED: &str = "Proposed";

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
        pod.cloned().ok_or_else(|| Obstacle::new(Cause::NotFound, "no pod on that node has this name and UID"))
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
        if (motive.strategy == PROPOSED) != caller.is_some() {
            return Err(Obstacle::new(Cause::NotSelected, "the plan names a strategy that was not asked for"));
        }
        let Permit { charge, dry_run, ordered, cooldown, .. } = self.file.policy.vet(
            &motive,
            &pod,
            &self.mirror.facts(&self.ledger, &pod, self.paused(), false),
            self.ledger.tally(),
            now,
        )?;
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
        let paused = self.paused().map(str::to_owned);
        let (policy, mirror) = (&self.file.policy, &self.mirror);
        self.ledger
            .without(job.id, |ledger| {
                policy.vet(
                    &job.motive,
                    &pod,
                    &mirror.facts(ledger, &pod, paused.as_deref(), true),
                    ledger.tally(),
                    crate::now(),
                )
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
        let haste = self.queue.is_blocked().then(Haste::new);
        let request = async move {
            let answer = Answer::of(evict::send(&api, &job.pod, &job.motive, grace).await, &accepting);
            drop(haste);
            Done::Answered(Box::new(job), answer)
        };
        self.tasks.spawn(request.instrument(span));
    }

    /// Refunds an eviction that had no effect.
    pub(super) fn release(&mut self, job: &Job) {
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
    pub(super) fn replan_after(&mut self, job: &Job, is_held: bool) {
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
}

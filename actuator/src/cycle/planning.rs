//! A cycle: ask the decider, take up what it plans, and ask again while refusals leave room.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use reseat_decider::Context;
use reseat_proto::{
    Time,
    v1::{Cause, Kind, Plan, Timing},
};
use tokio::time::Instant;
use tonic::Status;
use tracing::{Instrument, Span};

use super::{Done, Engine, dispatch::Admitted};
use crate::{
    Question,
    ledger::EntryId,
    metrics::{self, Subject},
    usage::{self, SAMPLE_PERIOD, Usage},
};

const MAX_ROUNDS: u32 = 10;
/// How long a further round waits for requests that are still out.
const STRAGGLERS: Duration = Duration::from_millis(500);
const RETRY_FAILED: Duration = Duration::from_secs(10);
const REREAD_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Cycle {
    span: Span,
    started: Instant,
    /// Pods that were refused since then stay held for the rest of the cycle.
    began: Time,
    is_interval: bool,
    rounds: u32,
    /// Since when it has been worth planning again.
    again: Option<Instant>,
    /// Read once, for all of its rounds.
    usage: Option<Arc<Usage>>,
    fault: Option<String>,
    denial: Option<String>,
    pub(super) evicted: usize,
    kept: u32,
}

pub(super) struct Planned {
    task: tokio::task::Id,
    took: Duration,
    usage: Arc<Usage>,
    result: Result<(Plan, Vec<Timing>), Status>,
}

/// What is remembered of earlier plans of the interval, so that nothing is said twice.
#[derive(Default)]
pub(super) struct Said {
    warnings: HashSet<String>,
    rehearsed: HashSet<String>,
    /// What a dry run has charged, to be refunded when the interval ends.
    charges: Vec<EntryId>,
}

impl Engine {
    pub(super) fn adopt_policy(&mut self) {
        (self.conduct, self.needs) = (self.file.policy.conduct(), self.file.policy.needs(false));
        self.mirror.watch(&self.needs);
        self.metrics.policy.reset();
        self.metrics.policy.with_label_values(&[self.file.policy.hash()]).set(1);
    }

    fn reread_policy(&mut self) {
        self.schedule.next_reread = Instant::now() + REREAD_PERIOD;
        // A one-shot run may have been given a pipe, which can be read only once.
        match (!self.schedule.is_one_shot()).then(|| self.file.reread()) {
            Some(Ok(true)) => {
                self.drop_plans("the policy has changed");
                self.adopt_policy();
            }
            Some(Err(())) => self.metrics.failed_reloads.inc(),
            _ => {}
        }
    }

    /// Between cycles too: a policy that needs a kind which cannot be watched lets no cycle start.
    pub(super) fn reread_policy_now_and_then(&mut self) {
        if Instant::now() >= self.schedule.next_reread {
            self.reread_policy();
        }
    }

    pub(super) fn sample_usage(&mut self) {
        let schedule = &mut self.schedule;
        if self.needs.kinds.contains(&Kind::NodeMetrics)
            && !schedule.is_one_shot()
            && !schedule.is_sampling
            && Instant::now() >= schedule.next_sample
        {
            (schedule.is_sampling, schedule.next_sample) = (true, Instant::now() + SAMPLE_PERIOD);
            let api = self.api.clone();
            // A cycle reads them too, and reports what goes wrong.
            self.spawn(async move {
                Done::Sampled(
                    usage::list(&api, Kind::NodeMetrics, None, "", |_| {})
                        .await
                        .ok()
                        .map(|(sample, _)| Box::new(sample)),
                )
            });
        }
    }

    /// Asks for another round. One that only takes up unsent work does not count towards the ten.
    pub(super) fn plan_again(&mut self, counts: bool) {
        if let Some(cycle) = &mut self.cycle {
            cycle.rounds += u32::from(counts && cycle.again.is_none());
            cycle.again.get_or_insert_with(Instant::now);
        }
    }

    pub(super) fn fail_cycle(&mut self, fault: String, is_denial: bool) {
        if is_denial {
            self.denial = Some(fault.clone());
        }
        if let Some(cycle) = &mut self.cycle {
            cycle.denial = cycle.denial.take().or_else(|| is_denial.then(|| fault.clone()));
            cycle.fault.get_or_insert(fault);
        }
    }

    pub(super) fn plan_if_due(&mut self) {
        if self.planning.is_some() || !self.can_act() {
            return;
        }
        let has_waited = |cycle: &Cycle| {
            let is_clear =
                |since: Instant| self.queue.is_idle() || self.queue.is_blocked() && since.elapsed() >= STRAGGLERS;
            cycle.rounds < MAX_ROUNDS && cycle.again.is_some_and(is_clear) && !self.pace.is_waiting()
        };
        let (is_fresh, is_round) = (self.schedule.is_due(), self.cycle.as_ref().is_some_and(has_waited));
        // Callers and cycles take turns.
        if self.vet_next(!is_fresh && !is_round) {
            return;
        }
        if is_fresh {
            self.reread_policy();
            if !self.can_act() {
                return;
            }
            self.begin_cycle();
        }
        if is_fresh || is_round {
            self.ask(is_fresh);
        }
    }

    fn begin_cycle(&mut self) {
        let is_interval = self.schedule.begin_plan();
        if is_interval {
            self.end_cycle();
            std::mem::take(&mut self.said).charges.into_iter().for_each(|id| self.ledger.refund(id));
            self.ledger.start_interval();
        }
        let cycle = self.cycle.get_or_insert_with(|| Cycle {
            span: tracing::info_span!(parent: None, "cycle", cluster = self.name, policy = self.file.policy.hash()),
            started: Instant::now(),
            began: crate::now(),
            is_interval,
            rounds: 0,
            again: None,
            usage: None,
            fault: None,
            denial: None,
            evicted: 0,
            kept: 0,
        });
        cycle.usage = None;
    }

    /// The cluster and the history as they are now.
    pub(super) fn question(&self, held_at: Time, spare_replacements: bool) -> (reseat_proto::Snapshot, Context) {
        let snapshot = tracing::info_span!("snapshot").in_scope(|| self.mirror.snapshot());
        let mut context = Context::default();
        (context.history, context.carry) =
            (self.ledger.history(held_at, spare_replacements), self.storage.carry.clone());
        context.history.paused = self.paused().map(Into::into);
        (snapshot, context)
    }

    fn ask(&mut self, is_fresh: bool) {
        self.cycle.iter_mut().for_each(|cycle| cycle.again = None);
        if let Some(problem) = self.lacking_state() {
            return self.planning_failed(problem);
        }
        let Some(Cycle { span, began, usage, .. }) = &self.cycle else { return };
        let (span, known) = (span.clone(), usage.clone());
        let (mut snapshot, mut context) =
            span.in_scope(|| self.question(*began, !is_fresh || self.schedule.is_one_shot()));
        context.brief = !tracing::enabled!(tracing::Level::DEBUG);
        let (api, policy, settings, mut smoothed) =
            (self.api.clone(), self.file.policy.clone(), self.settings.clone(), self.smoothed.clone());
        let plan = async move {
            let usage = match known {
                Some(usage) => usage,
                None => {
                    let mut usage = Usage::read(&api, &policy.needs(false), policy.prometheus()).await;
                    smoothed.blend(&mut usage.snapshot.node_metrics);
                    Arc::new(usage)
                }
            };
            snapshot.merge(usage.snapshot.clone());
            let (started, question) =
                (Instant::now(), Question { snapshot: Arc::new(snapshot), policy, now: crate::now(), context });
            let result =
                settings.decider.plan(question).instrument(tracing::info_span!("plan", otel.kind = "client")).await;
            Done::Planned(Box::new(Planned { task: tokio::task::id(), took: started.elapsed(), usage, result }))
        };
        self.planning = Some(self.spawn(plan.instrument(span)));
    }

    fn planning_failed(&mut self, problem: String) {
        self.fail_cycle(problem, false);
        self.schedule.trigger(RETRY_FAILED);
    }

    /// Whether this task's plan is still wanted. One may finish just as it is given up.
    pub(super) fn was_planning(&mut self, task: tokio::task::Id) -> bool {
        self.planning.take_if(|planning| planning.id() == task).is_some()
    }

    pub(super) fn accept(&mut self, Planned { task, took, usage, result }: Planned) {
        let is_wanted = self.was_planning(task);
        let Some(cycle) = self.cycle.as_mut().filter(|_| is_wanted) else { return };
        let span = cycle.span.clone();
        let _span = span.enter();
        cycle.usage = Some(usage.clone());
        usage.denial.iter().for_each(|denial| self.fail_cycle(denial.clone(), true));
        let (mut plan, timings) = match result {
            Ok(planned) => planned,
            Err(status) => return self.planning_failed(format!("no plan: {}", status.message())),
        };
        self.schedule.planning_time = took;
        self.metrics.decider_duration.observe(took.as_secs_f64());
        for (Timing { profile, strategy, seconds }, histogram) in
            timings.iter().flat_map(|timing| self.metrics.strategy_duration.iter().map(move |one| (timing, one)))
        {
            histogram.with_label_values(&[strategy, profile]).observe(*seconds);
        }
        for warning in
            usage.problems.iter().chain(&plan.warnings).filter(|&warning| self.said.warnings.insert(warning.clone()))
        {
            tracing::warn!(warning, "the plan is incomplete");
        }
        self.storage.set_carry(std::mem::take(&mut plan.carry));
        self.schedule.recheck_at(plan.recheck_at.map(Time::from));
        self.note_kept(&plan);
        drop(plan.kept);

        let mut is_undermined = false;
        for eviction in plan.evictions {
            let is_predicted = eviction.landing.is_some();
            if is_undermined && is_predicted {
                self.metrics.skipped.with_label_values(&["stale"]).inc();
                continue;
            }
            if self.queue.is_full() {
                self.metrics.skipped.with_label_values(&["queue_full"]).inc();
                self.plan_again(false);
                continue;
            }
            let (name, uid) = eviction.pod.as_ref().map(|pod| (pod.to_string(), pod.uid.clone())).unwrap_or_default();
            match self.admit(eviction, None, &span) {
                Ok(Admitted { job, is_rehearsal: false }) => self.queue.push(job),
                Ok(Admitted { job, is_rehearsal: true }) => self.rehearse(job),
                Err(obstacle) => {
                    self.metrics.skipped.with_label_values(&["recheck"]).inc();
                    tracing::info!(
                        pod = name,
                        why = obstacle.message,
                        "a planned eviction fails the actuator's own check"
                    );
                    // Later landings counted on this pod's move, so they are planned again without it.
                    if is_predicted {
                        is_undermined = true;
                        self.ledger.holds.back_off(&uid, crate::now());
                        self.plan_again(true);
                    }
                }
            }
        }
    }

    /// A dry run of the whole process counts its evictions as made until the interval ends, so
    /// that it shows what a real run would do. One profile's takes nothing from the others.
    fn rehearse(&mut self, job: crate::evict::Job) {
        if self.settings.dry_run {
            self.ledger.advance(job.id, crate::ledger::Stage::Evicted, crate::now());
            self.said.charges.push(job.id);
        } else {
            self.ledger.refund(job.id);
        }
        if self.said.rehearsed.insert((*job.pod.uid).into()) {
            self.metrics.dry_runs.inc();
            if self.settings.dry_run {
                self.metrics.attempted("success", &job.subject());
            }
            self.log(&job, "would evict pod (dry run)");
        }
    }

    fn note_kept(&mut self, plan: &Plan) {
        let mut limits = HashSet::default();
        self.schedule.awaited_budgets.clear();
        self.schedule.awaits_evictions = false;
        for (kept, (pod, obstacle)) in
            plan.kept.iter().filter_map(|kept| Some((kept, kept.pod.as_ref().zip(kept.obstacle.as_ref())?)))
        {
            let Some(motive) = &kept.motive else { continue };
            tracing::debug!(
                namespace = pod.namespace,
                pod = pod.name,
                strategy = motive.strategy,
                cause = obstacle.cause().label(),
                why = obstacle.message,
                "kept pod"
            );
            let (result, scope) = match obstacle.cause() {
                Cause::TotalLimit => ("a descheduling cycle", ""),
                Cause::NodeLimit => ("node", pod.node.as_str()),
                Cause::NamespaceLimit => ("namespace", pod.namespace.as_str()),
                Cause::Budget => {
                    self.schedule.awaited_budgets.insert((pod.namespace.clone(), obstacle.budget.clone()));
                    continue;
                }
                Cause::MaxUnavailable | Cause::LastReadyReplica | Cause::BackgroundLimit => {
                    self.schedule.awaits_evictions = true;
                    continue;
                }
                _ => continue,
            };
            // Upstream counts one attempt, and then leaves the node or the plugin.
            if limits.insert((result, scope, &motive.strategy)) {
                let subject = Subject {
                    strategy: &motive.strategy,
                    profile: &motive.profile,
                    namespace: &pod.namespace,
                    node: &pod.node,
                };
                self.metrics.attempted(&format!("maximum number of evicted pods per {result} reached"), &subject);
            }
        }
        for cause in metrics::causes() {
            let pods = plan.kept_counts.iter().find(|count| count.cause() == cause).map_or(0, |count| count.pods);
            self.metrics.kept.with_label_values(&[cause.label()]).set(pods.into());
        }
        self.cycle.iter_mut().for_each(|cycle| cycle.kept = plan.kept_counts.iter().map(|count| count.pods).sum());
    }

    pub(super) fn end_cycle_if_done(&mut self) {
        let is_planned_out = |cycle: &Cycle| cycle.again.is_none() || cycle.rounds >= MAX_ROUNDS;
        // A one-shot run also finishes what a broken watch or a lost answer has left to do.
        let has_more = self.schedule.is_one_shot() && (self.schedule.is_triggered() || !self.pace.reading.is_empty());
        if self.queue.is_idle()
            && self.planning.is_none()
            && !has_more
            && self.cycle.as_ref().is_none_or(is_planned_out)
        {
            self.end_cycle();
        }
    }

    fn end_cycle(&mut self) {
        self.tell_owners();
        let Some(mut cycle) = self.cycle.take() else { return };
        let _span = cycle.span.enter();
        if cycle.rounds >= MAX_ROUNDS {
            self.ledger.holds.prolong();
            cycle.fault = cycle.fault.or_else(|| self.pace.unreachable.clone());
        }
        if cycle.is_interval {
            self.denial = cycle.denial.clone();
        }
        let took = cycle.started.elapsed();
        self.metrics.cycle_duration.iter().for_each(|histogram| histogram.observe(took.as_secs_f64()));
        match &cycle.fault {
            None => {
                self.metrics.last_success.set(crate::now().millis() as f64 / 1000.0);
                if cycle.is_interval || cycle.evicted > 0 {
                    tracing::info!(
                        evicted = cycle.evicted,
                        kept = cycle.kept,
                        seconds = took.as_millis() as f64 / 1000.0,
                        "cycle done"
                    );
                }
            }
            Some(fault) => {
                self.metrics.failed_cycles.inc();
                tracing::error!(error = fault, evicted = cycle.evicted, "cycle failed");
            }
        }
        self.outcome = Some(cycle.denial.or(cycle.fault).map_or(Ok(()), Err));
    }
}

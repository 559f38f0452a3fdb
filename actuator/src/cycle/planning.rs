//! A cycle: ask the decider, and ask again while refusals leave room.

use std::{sync::Arc, time::Duration};

use reseat_decider::Context;
use reseat_proto::{
    Time,
    v1::{Plan, Timing},
};
use tokio::time::Instant;
use tonic::Status;
use tracing::{Instrument, Span};

use super::{Done, Engine};
use crate::{Question, usage::Usage};

const MAX_ROUNDS: u32 = 10;
/// How long a further round waits for requests that are still out.
const STRAGGLERS: Duration = Duration::from_millis(500);
const RETRY_FAILED: Duration = Duration::from_secs(10);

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
    pub(super) kept: u32,
}

pub(super) struct Planned {
    task: tokio::task::Id,
    took: Duration,
    usage: Arc<Usage>,
    result: Result<(Plan, Vec<Timing>), Status>,
}

impl Engine {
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
        context.brief = !self.settings.logs_kept_pods;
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
        let (plan, timings) = match result {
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
        self.take_up(plan, &usage.problems, &span);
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

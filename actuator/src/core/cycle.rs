//! A cycle: ask the decider, and ask again while refusals leave room or predictions go stale.
//!
//! Each further plan is a round. One plan is made at a time, for a cycle or for a caller.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reseat_decider::Context;
use reseat_proto::{Time, v1::Proposal};

use super::{Core, CycleResult, Effect, Now, PlanId, Planned, Purpose, Report, queue::Job, schedule::COALESCE};
use crate::question::Question;

/// How many rounds a cycle gets for each kind of setback.
const MAX_REFUSED_ROUNDS: u32 = 10;
const MAX_VOIDED_ROUNDS: u32 = 15;
/// After this many voided rounds, a failure voids only the evictions that count on it.
const THOROUGH_ROUNDS: u32 = 4;
/// How long a round waits for requests that are still out.
const STRAGGLERS: Duration = Duration::from_millis(500);
/// How long a cycle stays open for replacements to land, if pods wait for that.
const LANDING_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_FAILED: Duration = Duration::from_secs(10);

/// Why another round is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    /// An eviction has failed, which leaves room within the limits for another.
    Refused,
    /// One has failed, and those that were predicted after it were taken out of the queue.
    Voided,
    /// Work is left that nothing has refused. These rounds are not counted, since evictions were made for each.
    Progress,
}

#[derive(Debug)]
pub(super) struct Cycle {
    pub(super) started: Now,
    is_interval: bool,
    refused_rounds: u32,
    voided_rounds: u32,
    /// Since when it has been worth planning again.
    again: Option<Instant>,
    /// Whether a replacement has landed elsewhere than the last plan charged it.
    is_outdated: bool,
    fault: Option<String>,
    denial: Option<String>,
    pub(super) last_eviction: Option<Instant>,
    pub(super) evicted: usize,
    pub(super) rehearsed: usize,
    pub(super) kept: u32,
}

#[derive(Debug, Default)]
pub(super) struct Planning {
    last_id: PlanId,
    /// The plan that is being made, and when it was asked for.
    current: Option<(Purpose, Instant)>,
    /// Whether a replacement has got a node since the last plan was asked for.
    has_landed_since: bool,
    /// When the last plan came, and how long it took.
    came: Option<Instant>,
    pub(super) took: Duration,
}

impl Planning {
    pub(super) fn is_busy(&self) -> bool {
        self.current.is_some()
    }
}

impl Cycle {
    fn is_exhausted(&self) -> bool {
        self.refused_rounds >= MAX_REFUSED_ROUNDS || self.voided_rounds >= MAX_VOIDED_ROUNDS
    }

    /// Whether it can still afford to plan everything again after a failure.
    pub(super) fn is_thorough(&self) -> bool {
        self.voided_rounds < THOROUGH_ROUNDS
    }
}

impl Core {
    pub(super) fn can_plan(&self) -> bool {
        self.is_in_charge() && !self.planning.is_busy()
    }

    /// Whether the next tick will start a fresh plan, so that the policy should be read again first.
    pub(crate) fn is_about_to_plan(&self, now: Instant) -> bool {
        self.can_plan() && self.schedule.is_due(now)
    }

    pub(super) fn plan_again(&mut self, round: Round) {
        let Some(cycle) = &mut self.cycle else { return };
        if cycle.again.is_none() {
            cycle.again = Some(self.now.steady);
            cycle.refused_rounds += u32::from(round == Round::Refused);
            cycle.voided_rounds += u32::from(round == Round::Voided);
        }
    }

    pub(super) fn fail_cycle(&mut self, fault: String, is_denial: bool) {
        if is_denial {
            self.denial = Some(fault.clone());
        }
        if let Some(cycle) = &mut self.cycle {
            if is_denial {
                cycle.denial.get_or_insert(fault.clone());
            }
            cycle.fault.get_or_insert(fault);
        }
    }

    /// Takes in that a replacement has got a node, or has failed to.
    pub(super) fn landed(&mut self, is_as_charged: bool) {
        self.planning.has_landed_since = true;
        match &mut self.cycle {
            Some(_) if is_as_charged => {}
            Some(cycle) => {
                cycle.is_outdated = true;
                self.pace.landed_elsewhere(self.now.steady);
            }
            None if self.schedule.awaited.landings => self.schedule.trigger(self.now.steady, COALESCE),
            None => {}
        }
    }

    /// Whether pods were kept until earlier replacements have landed, and one has landed since.
    fn has_awaited_landing(&self) -> bool {
        self.schedule.awaited.landings && self.planning.has_landed_since
    }

    /// When the open cycle is to plan again, if it is.
    fn next_round(&self) -> Option<Instant> {
        let cycle = self.cycle.as_ref().filter(|cycle| !cycle.is_exhausted())?;
        // Plans that only follow landings get at most a quarter of the time.
        let rested = self.planning.came? + (self.planning.took * 3).max(COALESCE);
        let due = match cycle.again {
            Some(since) if self.queue.is_idle() => since,
            Some(since) if self.queue.is_blocked() => since + STRAGGLERS,
            _ if cycle.is_outdated && self.queue.has_waiting(Job::is_predicted) => rested,
            _ if self.has_awaited_landing() && self.queue.waiting() == 0 => rested,
            _ => return None,
        };
        Some(due.max(self.pace.resumes))
    }

    pub(super) fn next_plan(&self) -> Option<Instant> {
        self.schedule.next_plan().into_iter().chain(self.next_round()).min()
    }

    pub(super) fn plan_if_due(&mut self) {
        if !self.can_plan() {
            return;
        }
        let is_fresh = self.schedule.is_due(self.now.steady);
        let is_round = self.next_round().is_some_and(|due| due <= self.now.steady);
        // Callers and cycles take turns.
        if self.vet_next(!is_fresh && !is_round) || !is_fresh && !is_round {
            return;
        }
        if self.cycle.as_ref().is_some_and(|cycle| cycle.is_outdated) {
            self.withdraw(Job::is_predicted, None, "an earlier replacement has landed elsewhere");
        }
        // The order of a drain's evictions decides how well its pods pack, so each plan sets that afresh.
        self.withdraw(|job| job.is_steered, None, "it is planned again");
        if is_fresh {
            self.begin_cycle();
        }
        let Some(cycle) = &mut self.cycle else { return };
        self.pace.planning();
        (cycle.again, cycle.is_outdated, self.planning.has_landed_since) = (None, false, false);
        // Pods that were refused since the cycle began stay held for the rest of it.
        let held_at = cycle.started.wall;
        match self.lacking_state() {
            Some(problem) => self.planning_failed(problem),
            None => self.ask(if is_fresh { Purpose::Fresh } else { Purpose::Round }, held_at, None),
        }
    }

    fn begin_cycle(&mut self) {
        let is_interval = self.schedule.begin_plan(self.now.steady);
        if is_interval {
            self.end_cycle();
            for id in std::mem::take(&mut self.this_interval).dry_run_charges {
                self.ledger.refund(id);
            }
            self.ledger.start_interval(self.now.wall);
            self.steering.start_interval();
            self.report(Report::IntervalBegan);
        }
        if self.cycle.is_none() {
            self.report(Report::CycleBegan);
            self.pace.start_slowly();
            self.overtaking.start_cycle();
            self.cycle = Some(Cycle {
                started: self.now,
                is_interval,
                refused_rounds: 0,
                voided_rounds: 0,
                again: None,
                is_outdated: false,
                fault: None,
                denial: None,
                last_eviction: None,
                evicted: 0,
                rehearsed: 0,
                kept: 0,
            });
        }
    }

    /// Asks for a plan of the cluster as it is now.
    pub(super) fn ask(&mut self, purpose: Purpose, held_at: Time, proposed: Option<Proposal>) {
        // To evict this interval's replacements again could keep a cycle from ever ending.
        let spares_replacements = purpose == Purpose::Round || purpose == Purpose::Fresh && self.schedule.is_one_shot();
        let mut context = Context::default();
        context.history = self.ledger.history(held_at, spares_replacements);
        context.history.paused = self.pause.reason().map(Into::into);
        context.carry.clone_from(&self.storage.carry);
        context.brief = proposed.is_none() && !self.settings.lists_kept_pods;
        // A detailed plan predicts landings whatever the policy, and a dry run logs them.
        context.detailed = self.settings.dry_run;
        context.proposed = proposed;
        context.abilities = self.abilities();
        let question = Question {
            snapshot: Arc::new(self.cache.snapshot()),
            policy: self.policy.clone(),
            now: self.now.wall,
            context,
        };
        self.planning.last_id.0 += 1;
        self.planning.current = Some((purpose, self.now.steady));
        self.effects.push(Effect::Plan { id: self.planning.last_id, purpose, question: Box::new(question) });
    }

    /// Returns whether a plan was being made.
    pub(super) fn cancel_plan(&mut self) -> bool {
        let was_planning = self.planning.current.take().is_some();
        if was_planning {
            self.effects.push(Effect::CancelPlan);
        }
        was_planning
    }

    fn planning_failed(&mut self, problem: String) {
        self.fail_cycle(problem, false);
        self.schedule.awaited.landings = false;
        self.schedule.trigger(self.now.steady, RETRY_FAILED);
    }

    pub(super) fn planned(&mut self, Planned { id, result, problems, denial }: Planned) {
        // A plan may come just as it is given up.
        let is_wanted = id == self.planning.last_id;
        let Some((purpose, asked)) = self.planning.current.take_if(|_| is_wanted) else { return };
        if let Purpose::Vetting(call) = purpose {
            return self.vetted(id, call, result.ok());
        }
        if let Some(denial) = denial {
            self.fail_cycle(denial, true);
        }
        (self.planning.came, self.planning.took) = (Some(self.now.steady), self.now.steady - asked);
        match result {
            Ok(plan) => self.take_up(id, plan, problems),
            Err(error) => self.planning_failed(format!("no plan: {error}")),
        }
    }

    pub(super) fn wants_a_round(&self) -> bool {
        let Some(cycle) = self.cycle.as_ref().filter(|cycle| !cycle.is_exhausted()) else { return false };
        let is_recent = cycle.last_eviction.is_some_and(|last| self.now.steady < last + LANDING_PATIENCE);
        cycle.again.is_some() || self.has_awaited_landing() || self.schedule.awaited.landings && is_recent
    }

    pub(super) fn end_cycle_if_done(&mut self) {
        if self.cycle.is_none() || !self.queue.is_idle() || self.planning.is_busy() {
            return;
        }
        // A one-shot run also finishes what a broken watch or a lost answer has left to do, and its detached pods.
        let has_more = self.schedule.is_one_shot()
            && (self.schedule.is_triggered() || self.unknowns.is_reading() || self.is_replacing_busy());
        if !has_more && !self.wants_a_round() && !self.is_steering_busy() {
            self.end_cycle();
        }
    }

    fn end_cycle(&mut self) {
        let Some(mut cycle) = self.cycle.take() else { return };
        if cycle.is_exhausted() {
            self.ledger.back_offs.prolong();
            cycle.fault = cycle.fault.or_else(|| self.pace.unreachable.clone());
        }
        if cycle.is_interval {
            self.denial.clone_from(&cycle.denial);
        }
        let Cycle { is_interval, evicted, rehearsed, kept, .. } = cycle;
        let took = self.now.steady - cycle.started.steady;
        self.report(Report::CycleEnded(CycleResult {
            is_interval,
            took,
            evicted,
            rehearsed,
            kept,
            fault: cycle.fault.clone(),
        }));
        self.outcome = Some(cycle.denial.or(cycle.fault).map_or(Ok(()), Err));
    }
}

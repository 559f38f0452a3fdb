//! Whether this process may act on its cluster, and what follows when that changes.

use std::time::{Duration, Instant};

use super::{CallId, Core, Effect, PauseOrder, PauseSeen, Reply, Report, Skip};
use crate::error::ApiError;

/// After SIGTERM: until when answers are waited for, and then the last write of the state. Events, the
/// Lease and the traces come after, and all is over within 20 s.
const STOP_ANSWERS: Duration = Duration::from_secs(13);
const STOP_STATE: Duration = Duration::from_secs(15);
/// How long a one-shot run bears a broken watch, before its cache has first been in sync and afterwards.
const PATIENCE_AT_FIRST: Duration = Duration::from_secs(2);
const PATIENCE_LATER: Duration = Duration::from_secs(30);

/// The first of these that applies is the mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It sends nothing more. It waits for answers, writes the state and exits. A signal sets the time.
    Stopping {
        signalled: Option<Instant>,
    },
    /// Another process holds the Lease.
    Standby,
    /// It plans and follows moves, and evicts nothing.
    Paused,
    /// A watch is not current, or the stored state has not been read.
    Syncing,
    Active,
}

impl Core {
    /// Whether the Lease is this process's at this instant.
    pub(super) fn is_leading(&self) -> bool {
        !self.settings.needs_lease || self.lease.until.is_some_and(|until| self.now.steady < until)
    }

    fn is_synced(&self) -> bool {
        self.cache.is_live() && self.storage.is_restored()
    }

    /// Whether it may plan, and follow moves to their end. A pause does not stop that.
    pub(super) fn is_in_charge(&self) -> bool {
        self.mode == Mode::Active || self.mode == Mode::Paused && self.is_synced()
    }

    pub(super) fn update_mode(&mut self) {
        let mode = match self.mode {
            Mode::Stopping { .. } => return,
            _ if self.schedule.is_one_shot() && self.outcome.is_some() => Mode::Stopping { signalled: None },
            _ if !self.is_leading() => Mode::Standby,
            _ if self.pause.reason().is_some() => Mode::Paused,
            _ if !self.is_synced() => Mode::Syncing,
            _ => Mode::Active,
        };
        let before = std::mem::replace(&mut self.mode, mode);
        if before != mode {
            self.leave(before);
            self.enter(mode);
        }
    }

    fn leave(&mut self, mode: Mode) {
        match mode {
            Mode::Standby => {
                self.report(Report::Leading);
                // The last leader may have written the state since this process read it.
                self.storage.invalidate();
                if self.mode == Mode::Active {
                    self.mode = Mode::Syncing;
                }
                self.schedule.plan_at(self.now.steady);
            }
            Mode::Paused if self.pause.reason().is_none() => {
                self.report(Report::Resumed);
                self.schedule.plan_at(self.now.steady);
            }
            _ => {}
        }
    }

    fn enter(&mut self, mode: Mode) {
        match mode {
            Mode::Standby => {
                self.report(Report::StandingBy);
                self.drop_plans("the Lease was lost");
                self.dismiss_callers("this replica has lost the Lease");
                self.cycle = None;
                self.steering.forget_plan();
            }
            Mode::Paused => {
                let (reason, pauser) = self.pause.in_force().unwrap_or_default();
                self.report(Report::Paused(reason.into(), pauser.map(|pauser| pauser.by.clone())));
                self.effects.push(Effect::Recall);
                self.withdraw(|_| true, Some(Skip::Stopped), "evictions were paused");
            }
            _ => {}
        }
    }

    /// Gives up the plan that is being made and all that is unsent. Both rest on something that no longer holds.
    pub(super) fn drop_plans(&mut self, why: &str) {
        self.effects.push(Effect::Recall);
        let was_planning = self.cancel_plan();
        if self.withdraw(|_| true, Some(Skip::Stopped), why) > 0 || was_planning {
            self.schedule.plan_at(self.now.steady);
        }
    }

    pub(super) fn set_paused(&mut self, call: CallId, order: Option<PauseOrder>) {
        if let Some(refusal) = self.refusal_by_standby() {
            return self.report(Report::Call(call, refusal));
        }
        // A pause takes hold here first, whatever becomes of the write.
        self.pause.in_memory.clone_from(&order);
        if self.settings.dry_run {
            self.report(Report::Call(call, Reply::PauseSet { is_durable: false }));
        } else {
            self.effects.push(Effect::WritePause(call, order));
        }
    }

    pub(super) fn pause_written(&mut self, call: CallId, is_pause: bool, result: Result<PauseSeen, ApiError>) {
        let reply = match result {
            Ok(seen) => {
                if seen.reason.is_some() {
                    self.pause.in_memory = None;
                }
                self.pause.notice(seen, self.now.steady);
                Reply::PauseSet { is_durable: true }
            }
            Err(error) if !is_pause && self.pause.reason().is_some() => {
                Reply::LacksState(format!("cannot remove the pause annotation: {error}"))
            }
            Err(_) => Reply::PauseSet { is_durable: false },
        };
        self.report(Report::Call(call, reply));
    }

    pub(super) fn begin_to_stop(&mut self) {
        self.report(Report::Stopping);
        self.mode = Mode::Stopping { signalled: Some(self.now.steady) };
        self.drop_plans("the actuator is stopping");
    }

    /// A one-shot run fails where a long-lived one would wait.
    pub(super) fn give_up_if_hopeless(&mut self) {
        if !self.schedule.is_one_shot() || self.outcome.is_some() {
            return;
        }
        let patience = if self.cache.has_been_live() { PATIENCE_LATER } else { PATIENCE_AT_FIRST };
        let hopeless =
            self.cache.failures().find(|&(_, error, since)| error.is_denial() || self.now.steady >= since + patience);
        if let Some(failure) = hopeless.map(|(kind, error, _)| format!("cannot watch {}: {error}", kind.resource())) {
            self.drop_plans("a watch is broken");
            (self.cycle, self.outcome) = (None, Some(Err(failure)));
            self.update_mode();
        }
    }

    /// Whether it only remains to write the state and to exit.
    pub(super) fn is_ending(&self) -> bool {
        let Mode::Stopping { signalled } = self.mode else { return false };
        self.queue.is_idle() && !self.replacing.has_requests_out()
            || signalled.is_some_and(|since| self.now.steady >= since + STOP_ANSWERS)
    }

    pub(super) fn exit_if_over(&mut self) {
        let Mode::Stopping { signalled } = self.mode else { return };
        let is_out_of_time = signalled.is_some_and(|since| self.now.steady >= since + STOP_STATE);
        if self.is_ending() && (is_out_of_time || !self.has_unstored_changes()) {
            self.dismiss_callers("the actuator is stopping");
            let outcome = if signalled.is_some() { None } else { self.outcome.clone() };
            self.effects.push(Effect::Exit(outcome.unwrap_or(Ok(()))));
        }
    }
}

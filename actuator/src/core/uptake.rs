//! Takes up a plan: queues its evictions, or only reports them, and notes what it keeps.

use foldhash::HashSet;
use reseat_proto::v1::Plan;

use super::{
    Core, Origin, PlanId, Report, Skip,
    cycle::Round,
    dispatch::Admitted,
    ledger::{EntryId, Stage},
    queue::{Job, Positions},
};

/// What is remembered of the interval's earlier plans, so that nothing is said twice.
#[derive(Debug, Default)]
pub(super) struct ThisInterval {
    warnings: HashSet<String>,
    /// Pods by UID, and nodes by name.
    pub(super) rehearsed: HashSet<String>,
    /// They are refunded when the interval ends.
    pub(super) dry_run_charges: Vec<EntryId>,
}

impl Core {
    /// `problems` are those of its input.
    pub(super) fn take_up(&mut self, id: PlanId, mut plan: Plan, problems: Vec<String>) {
        self.schedule.follow(&plan, self.now);
        let are_taints_seen = self.take_up_taints(&mut plan);
        for warning in problems.into_iter().chain(plan.warnings) {
            if self.this_interval.warnings.insert(warning.clone()) {
                self.report(Report::Incomplete(warning));
            }
        }
        self.storage.set_carry(plan.carry);
        if let Some(cycle) = &mut self.cycle {
            cycle.kept = plan.kept_counts.iter().map(|count| count.pods).sum();
        }
        self.report(Report::Kept(plan.kept, plan.kept_counts));
        self.report(Report::Held(plan.held));

        let (mut positions, mut is_undermined, mut awaits_taints) = (Positions::of(id), false, false);
        for eviction in plan.evictions {
            let is_predicted = eviction.landing.is_some();
            // These are planned again once the scheduler has seen the taints, as are the landings that count on them.
            awaits_taints |= eviction.steered && !eviction.dry_run && !are_taints_seen;
            if awaits_taints && (is_predicted || eviction.steered) && !eviction.dry_run {
                continue;
            }
            if is_undermined && is_predicted {
                self.report(Report::Skipped(Skip::Stale, 1));
                continue;
            }
            if self.queue.is_full() {
                self.report(Report::Skipped(Skip::QueueFull, 1));
                self.plan_again(Round::Progress);
                continue;
            }
            let (pod, uid) = eviction.pod.as_ref().map(|pod| (pod.to_string(), pod.uid.clone())).unwrap_or_default();
            match self.admit(eviction, Origin::Cycle, &mut positions) {
                Ok(Admitted { job, is_rehearsal: false }) => self.queue.push(job),
                Ok(Admitted { job, is_rehearsal: true }) => self.rehearse(job),
                Err(obstacle) => {
                    self.report(Report::FailedCheck {
                        origin: Origin::Cycle,
                        pod,
                        why: obstacle.message,
                        was_queued: false,
                    });
                    // Later landings counted on this pod's move, so they are planned again without it.
                    if is_predicted {
                        is_undermined = true;
                        self.ledger.back_offs.back_off(&uid, self.now.wall);
                        self.plan_again(Round::Refused);
                    }
                }
            }
        }
    }

    /// A dry run of the whole process counts its evictions as made until the interval ends, so
    /// that it shows what a real run would do. One profile's takes nothing from the others.
    fn rehearse(&mut self, Job { request, .. }: Job) {
        if self.settings.dry_run {
            self.ledger.advance(request.id, Stage::Evicted, self.now.wall);
            self.this_interval.dry_run_charges.push(request.id);
        } else {
            self.ledger.refund(request.id);
        }
        if self.this_interval.rehearsed.insert((*request.pod.uid).into()) {
            if let Some(cycle) = &mut self.cycle {
                cycle.rehearsed += 1;
            }
            self.report(Report::Rehearsed(request));
        }
    }
}

//! Takes up a plan: queues its evictions, or only reports them, and notes what it keeps.

use foldhash::HashSet;
use reseat_proto::{
    Time,
    v1::{Cause, KeptCount, Plan},
};
use tracing::Span;

use super::{Engine, dispatch::Admitted};
use crate::{
    evict::Job,
    ledger::{EntryId, Stage},
    metrics::{self, Subject},
};

/// What is remembered of earlier plans of the interval, so that nothing is said twice.
#[derive(Default)]
pub(super) struct Said {
    warnings: HashSet<String>,
    rehearsed: HashSet<String>,
    /// What a dry run has charged, to be refunded when the interval ends.
    pub(super) charges: Vec<EntryId>,
}

impl Engine {
    /// `problems` are those of its input.
    pub(super) fn take_up(&mut self, mut plan: Plan, problems: &[String], span: &Span) {
        for warning in
            problems.iter().chain(&plan.warnings).filter(|&warning| self.said.warnings.insert(warning.clone()))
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
            match self.admit(eviction, None, span) {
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
    fn rehearse(&mut self, job: Job) {
        if self.settings.dry_run {
            self.ledger.advance(job.id, Stage::Evicted, crate::now());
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
        let listed = plan.kept.iter().filter_map(|kept| Some(kept.obstacle.as_ref()?.cause()));
        self.schedule.awaits_evictions = listed
            .chain(plan.kept_counts.iter().map(KeptCount::cause))
            .any(|cause| matches!(cause, Cause::MaxUnavailable | Cause::LastReadyReplica | Cause::BackgroundLimit));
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
}

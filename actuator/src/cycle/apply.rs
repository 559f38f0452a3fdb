//! Another scheduler's evictions: vetted like a plan of our own, and followed to their end.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use reseat_proto::{
    Time,
    transport::{unavailable, unmet},
    v1::{ApplyRequest, Cause, Eviction, Fate, Motive, Obstacle, Outcome, Plan, PodRef, Refusal},
};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;
use tracing::{Instrument, Span};

use super::{Done, Engine, dispatch::Admitted};
use crate::{Question, ledger::Stage};

const MAX_WAITING: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// The advice for an obstacle that passes, though nothing says when.
const RETRY_LATER: Duration = Duration::from_secs(10);

type Outcomes = mpsc::Sender<Result<Outcome, Status>>;

/// One call of `Apply`.
#[derive(Debug)]
pub(crate) struct Application {
    pub(crate) request: ApplyRequest,
    pub(crate) caller: Arc<str>,
    pub(crate) span: Span,
    pub(crate) reply: oneshot::Sender<Result<mpsc::Receiver<Result<Outcome, Status>>, Status>>,
}

pub(super) struct Vetted {
    task: tokio::task::Id,
    result: Result<Plan, Status>,
}

#[derive(Default)]
pub(super) struct Callers {
    /// The first is the one that is being vetted, if any is.
    waiting: VecDeque<Application>,
    had_last_turn: bool,
    /// By UID.
    listeners: HashMap<String, Vec<(PodRef, Outcomes)>>,
}

pub(super) fn outcome(fate: Fate, message: &str) -> Outcome {
    Outcome {
        fate: fate.into(),
        last: !matches!(fate, Fate::Assumed | Fate::Confirmed),
        message: message.into(),
        ..Outcome::default()
    }
}

pub(super) fn refused(by: Refusal, message: String, retry_at: Option<Time>) -> Outcome {
    Outcome { refusal: by.into(), retry_at: retry_at.map(Into::into), ..outcome(Fate::Refused, &message) }
}

impl Callers {
    pub(super) fn tell(&mut self, uid: &str, outcome: Outcome) {
        for (pod, stream) in self.listeners.get(uid).into_iter().flatten() {
            // The stream has room for every outcome, so this fails only if the caller has hung up.
            let _ = stream.try_send(Ok(Outcome { pod: Some(pod.clone()), ..outcome.clone() }));
        }
        if outcome.last || !self.is_waiting_for(uid) {
            self.listeners.remove(uid);
        }
    }

    pub(super) fn is_waiting_for(&self, uid: &str) -> bool {
        self.listeners.get(uid).into_iter().flatten().any(|(_, stream)| !stream.is_closed())
    }

    pub(super) fn refuse_waiting(&mut self, why: &str) {
        self.waiting.drain(..).for_each(|application| drop(application.reply.send(Err(unavailable(why, RETRY)))));
    }

    /// Ends every call. Asking again, here or elsewhere, picks up what is in flight.
    pub(super) fn dismiss(&mut self, why: &str) {
        self.refuse_waiting(why);
        self.listeners
            .drain()
            .flat_map(|(_, listeners)| listeners)
            .for_each(|(_, stream)| drop(stream.try_send(Err(unavailable(why, RETRY)))));
    }
}

impl Engine {
    pub(super) fn apply(&mut self, application: Application) {
        let problem = || self.mirror.failures().next().and(self.mirror.problems().next());
        let busy = || {
            (self.callers.waiting.len() >= MAX_WAITING || self.queue.is_full())
                .then(|| "too many evictions are waiting".into())
        };
        let stopping = self.stopping_since.map(|_| "the actuator is stopping".into());
        let refusal = self.not_leading().or_else(|| Some(unavailable(stopping.or_else(problem).or_else(busy)?, RETRY)));
        match refusal {
            Some(status) => drop(application.reply.send(Err(status))),
            None => self.callers.waiting.push_back(application),
        }
    }

    /// Starts to vet the next call, if it is a caller's turn or `is_free`. Returns whether it has.
    pub(super) fn vet_next(&mut self, is_free: bool) -> bool {
        self.callers.waiting.retain(|application| !application.reply.is_closed());
        if let Some(problem) = self.lacking_state().filter(|_| !self.callers.waiting.is_empty()) {
            self.callers
                .waiting
                .drain(..)
                .for_each(|application| drop(application.reply.send(Err(unmet("STATE", "state", &problem)))));
        }
        let next = self.callers.waiting.front().filter(|_| is_free || !self.callers.had_last_turn);
        let Some(Application { request, span, .. }) = next else {
            self.callers.had_last_turn &= is_free;
            return false;
        };
        let (now, span, settings) = (crate::now(), span.clone(), self.settings.clone());
        let (snapshot, mut context) = span.in_scope(|| self.question(now, false));
        context.proposed = Some(request.proposed.clone().unwrap_or_default());
        let question = Question { snapshot: Arc::new(snapshot), policy: self.file.policy.clone(), now, context };
        let vet = async move {
            let result =
                settings.decider.plan(question).instrument(tracing::info_span!("plan", otel.kind = "client")).await;
            Done::Vetted(Box::new(Vetted { task: tokio::task::id(), result: result.map(|(plan, _)| plan) }))
        };
        (self.planning, self.callers.had_last_turn) = (Some(self.spawn(vet.instrument(span))), true);
        true
    }

    pub(super) fn accept_vetted(&mut self, Vetted { task, result }: Vetted) {
        let application = self.was_planning(task).then(|| self.callers.waiting.pop_front()).flatten();
        let Some(Application { request, caller, span, reply }) = application else { return };
        let _span = span.enter();
        let plan = match result {
            Ok(plan) => plan,
            Err(status) => return drop(reply.send(Err(status))),
        };
        let proposal = request.proposed.unwrap_or_default();
        // A pod has at most three outcomes: assumed, confirmed, and its end.
        let (stream, outcomes) = mpsc::channel(3 * proposal.pods.len() + 1);
        if reply.send(Ok(outcomes)).is_err() {
            return;
        }
        let say = |pod: &PodRef, outcome| drop(stream.try_send(Ok(Outcome { pod: Some(pod.clone()), ..outcome })));
        let profile = self
            .file
            .policy
            .outline()
            .map(|(name, _)| name.to_owned())
            .find(|name| proposal.profile.is_empty() || *name == proposal.profile);
        let motive = Motive {
            profile: profile.unwrap_or_default(),
            strategy: "Proposed".into(),
            score: 1.0,
            code: "Proposed".into(),
            message: format!("asked for by {caller}"),
            ..Motive::default()
        };
        let mut verdicts: HashMap<String, Result<Eviction, Obstacle>> = HashMap::default();
        verdicts.extend(
            plan.evictions.into_iter().filter_map(|eviction| Some((eviction.pod.as_ref()?.uid.clone(), Ok(eviction)))),
        );
        for (uid, obstacle) in plan
            .kept
            .into_iter()
            .filter_map(|kept| Some((kept.pod?.uid, kept.obstacle?)))
            .filter(|(_, kept)| kept.cause() != Cause::NotFound)
        {
            verdicts.insert(uid, Err(obstacle));
        }

        let (mut admitted, mut is_any_kept, mut seen) = (Vec::new(), false, HashSet::default());
        for wanted in proposal.pods.iter().filter(|pod| seen.insert((&pod.namespace, &pod.name, &pod.uid))) {
            if let Some(known) = self.known_outcome(wanted, request.dry_run) {
                if !known.last {
                    let listeners = self.callers.listeners.entry(wanted.uid.clone()).or_default();
                    listeners.retain(|(_, earlier)| !earlier.is_closed());
                    listeners.push((wanted.clone(), stream.clone()));
                }
                Some(known)
                    .filter(|known| known.fate() != Fate::Unspecified)
                    .into_iter()
                    .for_each(|known| say(wanted, known));
                continue;
            }
            let verdict = verdicts
                .remove(&wanted.uid)
                .unwrap_or_else(|| Err(Obstacle::new(Cause::BackingOff, "it has only just appeared: ask again")));
            let checked = verdict.and_then(|eviction| {
                let pod = eviction.pod.map(|pod| PodRef { node: pod.node, ..wanted.clone() });
                self.admit(Eviction { pod, motive: Some(motive.clone()), ..eviction }, Some(caller.clone()), &span)
            });
            match checked {
                Ok(one) => admitted.push(one),
                Err(obstacle) => {
                    is_any_kept = true;
                    say(wanted, self.kept_outcome(obstacle));
                }
            }
        }

        for Admitted { job, is_rehearsal } in admitted {
            let pod = job.pod.to_ref();
            if request.all_or_nothing && is_any_kept {
                say(&pod, self.kept_outcome(Obstacle::new(Cause::AllOrNothing, "another pod of the request was kept")));
            } else if request.dry_run || is_rehearsal {
                self.metrics.dry_runs.inc();
                say(&pod, outcome(Fate::WouldEvict, "it passes every gate; this is a dry run"));
            } else {
                self.callers.listeners.entry(pod.uid.clone()).or_default().push((pod, stream.clone()));
                self.queue.push(job);
                continue;
            }
            self.ledger.refund(job.id);
        }
    }

    /// What has become of a pod already, if anything. For one that is about to be asked, that is
    /// an outcome without a fate.
    fn known_outcome(&self, wanted: &PodRef, is_dry_run: bool) -> Option<Outcome> {
        let Some(entry) = self
            .ledger
            .of_pod(&wanted.uid)
            .filter(|entry| entry.name == wanted.name && entry.namespace == wanted.namespace)
        else {
            let is_there =
                self.mirror.pod(&wanted.namespace, &wanted.name, &wanted.uid).is_some_and(|pod| !pod.state.terminating);
            return (!is_there).then(|| outcome(Fate::AlreadyGone, "no running pod has this name and UID"));
        };
        Some(match entry.stage {
            Stage::Evicted | Stage::Ended if self.settings.dry_run => {
                outcome(Fate::WouldEvict, "this dry run has planned its eviction itself")
            }
            Stage::Evicted | Stage::Ended => outcome(Fate::Evicted, "it was evicted earlier"),
            Stage::Unknown => outcome(Fate::Unknown, "the answer to an earlier request was lost"),
            Stage::Overdue => outcome(Fate::Overdue, "its background eviction is overdue"),
            _ if is_dry_run => self.kept_outcome(Obstacle::new(Cause::InFlight, "its eviction is under way")),
            Stage::Assumed => outcome(Fate::Assumed, "its background eviction is assumed"),
            Stage::Confirmed => outcome(Fate::Confirmed, "its background eviction is confirmed"),
            Stage::Queued | Stage::Sending => Outcome::default(),
        })
    }

    pub(super) fn next_interval_time(&self) -> Option<Time> {
        self.schedule
            .next_interval()
            .map(|start| crate::now() + start.saturating_duration_since(tokio::time::Instant::now()))
    }

    pub(super) fn kept_outcome(&self, obstacle: Obstacle) -> Outcome {
        let retry_at = match obstacle.cause() {
            Cause::NotFound => return outcome(Fate::AlreadyGone, &obstacle.message),
            Cause::TotalLimit | Cause::NodeLimit | Cause::NamespaceLimit => self.next_interval_time(),
            // The causes before this one are protections, which time does not lift.
            cause if cause >= Cause::Tolerated => Some(crate::now() + RETRY_LATER),
            _ => None,
        };
        Outcome {
            retry_at: obstacle.retry_at.or(retry_at.map(Into::into)),
            obstacle: Some(obstacle.clone()),
            ..outcome(Fate::Kept, &obstacle.message)
        }
    }
}

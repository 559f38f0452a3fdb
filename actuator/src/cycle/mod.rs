//! The task that runs one cluster.
//!
//! It owns the mirror, the ledger and the queue, and never waits for I/O: requests run as tasks
//! of their own and report back. After each input it does whatever has become possible. Each
//! file here is one part of that.

mod answers;
mod apply;
mod commands;
mod dispatch;
mod observe;
mod persist;
mod planning;
mod refresh;
mod schedule;
mod uptake;

use std::{sync::Arc, time::Duration};

pub(crate) use apply::Application;
pub(crate) use commands::{Command, Handle};
use governor::DefaultDirectRateLimiter;
use reseat_decider::{Conduct, Needs};
use reseat_proto::{Pod, v1::Kind};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use self::{answers::Pace, apply::Callers, persist::Storage, planning::Cycle, schedule::Schedule};
use crate::{
    Decider,
    api::{Api, ApiError},
    evict::{Answer, Events, Job, Queue, Rate},
    lease::{Election, Standing},
    ledger::{EntryId, Ledger},
    metrics::Metrics,
    mirror::{Mirror, Update},
    policy_file::PolicyFile,
    state::{Document, Keeper, Location},
    usage::Smoothed,
};

const TICK: Duration = Duration::from_millis(250);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// After SIGTERM: until when answers, the state and events are waited for. The Lease and the
/// traces come after, and all is over within 20 s.
const STOP_ANSWERS: Duration = Duration::from_secs(13);
const STOP_STATE: Duration = Duration::from_secs(15);
const STOP_EVENTS: Duration = Duration::from_secs(16);
/// How long a one-shot run bears a broken watch, before and after it first worked.
const PATIENCE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];

/// What all clusters of one process share.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) dry_run: bool,
    pub(crate) background: bool,
    pub(crate) rate: Rate,
    pub(crate) state: Location,
    pub(crate) election: Option<Election>,
    pub(crate) decider: Box<dyn Decider>,
    pub(crate) hostname: Arc<str>,
    pub(crate) serves_metrics: bool,
    pub(crate) logs_kept_pods: bool,
}

/// What is particular to one cluster.
#[derive(Debug)]
pub(crate) struct Setup {
    /// Only with `--clusters`.
    pub(crate) name: Option<String>,
    pub(crate) api: Api,
    pub(crate) policy: PolicyFile,
    /// Zero for a single cycle.
    pub(crate) interval: Duration,
}

/// What a request that was left running comes back with.
enum Done {
    Planned(Box<planning::Planned>),
    Vetted(Box<apply::Vetted>),
    Answered(Box<Job>, Answer),
    /// A pod whose eviction had an unknown outcome was read again.
    Read(EntryId, Result<Option<Arc<Pod>>, ApiError>),
    Synced(Box<persist::Written>),
    Sampled(Option<Box<reseat_proto::Snapshot>>),
    Annotated(Box<commands::Annotated>),
}

struct Engine {
    name: Option<String>,
    settings: Arc<Settings>,
    api: Api,
    metrics: Metrics,
    file: PolicyFile,
    conduct: Conduct,
    needs: Needs,

    mirror: Mirror,
    ledger: Ledger,
    queue: Queue,
    storage: Storage,
    events: Events,
    limiter: Option<DefaultDirectRateLimiter>,
    pace: Pace,
    schedule: Schedule,
    cycle: Option<Cycle>,
    said: uptake::Said,
    callers: Callers,
    smoothed: Smoothed,
    tasks: JoinSet<Done>,
    /// The one plan that is being made, for a cycle or for a caller.
    planning: Option<tokio::task::AbortHandle>,

    lease: Option<watch::Receiver<Standing>>,
    was_leading: bool,
    was_live: bool,
    /// Set by `Pause` where the ConfigMap cannot be written.
    paused_here: Option<String>,
    was_paused: bool,
    /// A permission that the last cycle lacked.
    denial: Option<String>,
    /// How the last cycle ended.
    outcome: Option<Result<(), String>>,
    stopping_since: Option<Instant>,
    next_tick: Instant,
}

struct Inputs {
    updates: mpsc::Receiver<(Kind, Update)>,
    documents: mpsc::Receiver<Document>,
    commands: mpsc::Receiver<Command>,
    stop: CancellationToken,
}

/// Runs a cluster until `stop`, or for one cycle. The error says why that cycle failed.
pub(crate) fn start(
    setup: Setup,
    settings: Arc<Settings>,
    stop: CancellationToken,
) -> (Handle, impl Future<Output = Result<(), String>>) {
    let metrics = Metrics::new(setup.name.as_deref(), settings.serves_metrics);
    let (handle, commands) = Handle::new(metrics.clone());
    let span = setup
        .name
        .as_ref()
        .map_or_else(tracing::Span::none, |name| tracing::info_span!(parent: None, "cluster", cluster = name));
    let run = async move {
        let resign = CancellationToken::new();
        let (lease, election) = settings
            .election
            .clone()
            .map(|election| {
                let (standing, lease) = watch::channel(Standing::default());
                (
                    lease,
                    AbortOnDropHandle::new(tokio::spawn(
                        election.run(setup.api.clone(), standing, resign.clone()).in_current_span(),
                    )),
                )
            })
            .unzip();
        let (engine, updates, documents) = Engine::new(setup, settings, metrics, lease);
        let outcome = engine.run(Inputs { updates, documents, commands, stop }).await;
        resign.cancel();
        if let Some(election) = election {
            let _ = election.await;
        }
        outcome
    };
    (handle, run.instrument(span))
}

impl Engine {
    fn new(
        Setup { name, api, policy: file, interval }: Setup,
        settings: Arc<Settings>,
        metrics: Metrics,
        lease: Option<watch::Receiver<Standing>>,
    ) -> (Self, mpsc::Receiver<(Kind, Update)>, mpsc::Receiver<Document>) {
        let (mirror, updates) = Mirror::new(api.clone());
        let (keeper, documents) = Keeper::new(api.clone(), settings.state.clone());
        let mut engine = Self {
            name,
            conduct: file.policy.conduct(),
            needs: Needs::default(),
            file,
            mirror,
            ledger: Ledger::new(settings.background),
            queue: Queue::default(),
            storage: Storage::new(keeper),
            events: Events::start(api.clone(), settings.rate, &settings.hostname, metrics.dropped_events.clone()),
            limiter: settings.rate.limiter(),
            pace: Pace::default(),
            schedule: Schedule::new(interval),
            cycle: None,
            said: uptake::Said::default(),
            callers: Callers::default(),
            smoothed: Smoothed::default(),
            tasks: JoinSet::new(),
            planning: None,
            was_leading: lease.is_none(),
            lease,
            was_live: false,
            paused_here: None,
            was_paused: false,
            denial: None,
            outcome: None,
            stopping_since: None,
            next_tick: Instant::now(),
            settings,
            api,
            metrics,
        };
        engine.file.announce();
        engine.adopt_policy();
        (engine, updates, documents)
    }

    async fn run(mut self, Inputs { mut updates, mut documents, mut commands, stop }: Inputs) -> Result<(), String> {
        let mut lease = self.lease.clone();
        loop {
            while let Some(done) = self.tasks.try_join_next() {
                self.take(done);
            }
            // Nothing is decided while news of the cluster is waiting.
            for _ in 0..updates.len() {
                updates.try_recv().into_iter().for_each(|(kind, update)| self.observe(kind, update));
            }
            documents.try_recv().iter().for_each(|document| self.storage.keeper.notice(document));
            self.step();
            if self.is_over() {
                break;
            }
            let wake = self.next_wake();
            tokio::select! {
                () = stop.cancelled(), if self.stopping_since.is_none() => self.begin_to_stop(),
                Some((kind, update)) = updates.recv() => self.observe(kind, update),
                Some(document) = documents.recv() => self.storage.keeper.notice(&document),
                Some(command) = commands.recv() => self.obey(command),
                Some(done) = self.tasks.join_next() => self.take(done),
                Some(Ok(())) = async { Some(lease.as_mut()?.changed().await) } => {}
                () = sleep_until(wake) => {}
            }
        }

        drop(commands);
        self.callers.dismiss("the actuator is stopping");
        self.tell_owners();
        let outcome = self.outcome.filter(|_| self.stopping_since.is_none()).unwrap_or(Ok(()));
        let deadline = async {
            stop.cancelled().await;
            sleep_until(self.stopping_since.unwrap_or_else(Instant::now) + STOP_EVENTS).await;
        };
        tokio::select! { () = self.events.flush() => {}, () = deadline => {} }
        outcome
    }

    fn take(&mut self, done: Result<Done, JoinError>) {
        let done = match done {
            Ok(done) => done,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => return,
        };
        match done {
            Done::Planned(planned) => self.accept(*planned),
            Done::Vetted(vetted) => self.accept_vetted(*vetted),
            Done::Answered(job, answer) => self.settle(*job, answer),
            Done::Read(id, pod) => self.settle_unknown(id, pod),
            Done::Synced(written) => self.stored(*written),
            Done::Sampled(mut sample) => {
                self.schedule.is_sampling = false;
                sample.iter_mut().for_each(|sample| self.smoothed.blend(&mut sample.node_metrics));
            }
            Done::Annotated(annotated) => self.annotated(*annotated),
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Done> + Send + 'static) -> tokio::task::AbortHandle {
        self.tasks.spawn(task.in_current_span())
    }

    fn step(&mut self) {
        self.follow_standing();
        self.restore();
        if Instant::now() >= self.next_tick {
            self.tick();
        }
        self.dispatch();
        self.report_news();
        self.plan_if_due();
        self.end_cycle_if_done();
        self.persist();
    }

    /// What is done a few times a second, not after every input.
    fn tick(&mut self) {
        let is_idle =
            self.cycle.is_none() && self.ledger.entries().next().is_none() && !self.storage.is_dirty(&self.ledger);
        self.next_tick = Instant::now() + if is_idle { IDLE_TICK } else { TICK };
        if self.can_act() {
            self.read_unknowns();
            self.ledger.tick(&self.conduct, crate::now());
        }
        self.withdraw_stale();
        self.sample_usage();
        self.reread_policy_now_and_then();
        self.give_up_if_hopeless();
    }

    /// Whether the Lease is this process's, by the clock at this instant.
    fn is_leading(&self) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.borrow().until.is_some_and(|until| Instant::now() < until))
    }

    fn can_act(&self) -> bool {
        let is_on = self.stopping_since.is_none() && !(self.schedule.is_one_shot() && self.outcome.is_some());
        is_on && self.mirror.is_live() && self.storage.is_restored() && self.is_leading()
    }

    fn paused(&self) -> Option<&str> {
        self.storage.keeper.paused().or(self.paused_here.as_deref())
    }

    /// Reacts to the Lease being won or lost, and to a pause beginning or ending.
    fn follow_standing(&mut self) {
        self.was_live |= self.mirror.is_live();
        let is_leading = self.is_leading();
        match (std::mem::replace(&mut self.was_leading, is_leading), is_leading) {
            (false, true) => {
                tracing::info!("this replica leads");
                self.storage.keeper.distrust();
                self.schedule.plan_in(Duration::ZERO);
            }
            (true, false) => {
                tracing::warn!("the Lease is lost: standing by");
                self.drop_plans("the Lease was lost");
                self.callers.dismiss("this replica has lost the Lease");
                self.cycle = None;
            }
            _ => {}
        }
        let is_paused = self.paused().is_some();
        match (std::mem::replace(&mut self.was_paused, is_paused), is_paused) {
            (false, true) => {
                tracing::warn!(reason = self.paused(), "evictions are paused");
                self.withdraw(|_| true, "stopped", "evictions were paused");
            }
            (true, false) => {
                tracing::info!("evictions are resumed");
                self.schedule.plan_in(Duration::ZERO);
            }
            _ => {}
        }
    }

    /// Gives up the plan that is being made and what is unsent. Both rest on something that no longer holds.
    fn drop_plans(&mut self, why: &str) {
        let was_planning = self.planning.take().inspect(tokio::task::AbortHandle::abort).is_some();
        if self.withdraw(|_| true, "stopped", why) > 0 || was_planning {
            self.schedule.plan_in(Duration::ZERO);
        }
    }

    fn begin_to_stop(&mut self) {
        tracing::info!("stopping");
        self.stopping_since = Some(Instant::now());
        self.drop_plans("the actuator is stopping");
    }

    /// A one-shot run fails where a long-lived one would wait.
    fn give_up_if_hopeless(&mut self) {
        let patience = PATIENCE[usize::from(self.was_live)];
        let mut failures =
            self.mirror.failures().filter(|(_, error, since)| error.is_denial() || since.elapsed() >= patience);
        let failure = failures.next().map(|(kind, error, _)| format!("cannot watch {}: {error}", kind.resource()));
        drop(failures);
        if let Some(failure) = failure.filter(|_| self.schedule.is_one_shot() && self.outcome.is_none()) {
            self.drop_plans("a watch is broken");
            (self.cycle, self.outcome) = (None, Some(Err(failure)));
        }
    }

    /// Whether it only remains to write the state and to leave.
    fn is_ending(&self) -> bool {
        match self.stopping_since {
            Some(since) => self.queue.is_idle() || since.elapsed() >= STOP_ANSWERS,
            None => self.schedule.is_one_shot() && self.outcome.is_some() && self.queue.is_idle(),
        }
    }

    fn is_over(&self) -> bool {
        self.is_ending()
            && (!self.has_unstored_changes() || self.stopping_since.is_some_and(|since| since.elapsed() >= STOP_STATE))
    }

    fn next_wake(&self) -> Instant {
        let planning = (self.can_act() && self.planning.is_none()).then(|| self.schedule.next_plan()).flatten();
        let future = |wake: &Instant| *wake > Instant::now();
        planning.into_iter().chain(self.pace.resumes.filter(future)).fold(self.next_tick, Instant::min)
    }
}

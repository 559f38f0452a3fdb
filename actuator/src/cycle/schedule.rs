//! When the next plan is due: at the interval, on a trigger, or when the last plan asked.

use std::time::Duration;

use foldhash::HashSet;
use reseat_proto::Time;
use tokio::time::Instant;

/// Triggers this close together make one plan.
pub(super) const COALESCE: Duration = Duration::from_millis(100);
/// A recheck further off than this is looked at again then, which also bounds clock arithmetic.
const FURTHEST: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub(super) struct Schedule {
    interval: Duration,
    /// `None` once a one-shot run has begun its cycle.
    next_interval: Option<Instant>,
    triggered: Option<Instant>,
    nodes_quiet: Option<Instant>,
    recheck: Option<Instant>,
    /// The budgets that the last plan kept pods for, by namespace and name.
    pub(super) awaited_budgets: HashSet<(String, String)>,
    /// Whether it kept any for a replacement or a background slot.
    pub(super) awaits_evictions: bool,
    /// How long the last plan took.
    pub(super) planning_time: Duration,
    pub(super) next_sample: Instant,
    pub(super) is_sampling: bool,
    pub(super) next_reread: Instant,
}

impl Schedule {
    pub(super) fn new(interval: Duration) -> Self {
        let now = Instant::now();
        Self {
            interval,
            next_interval: Some(now),
            triggered: None,
            nodes_quiet: None,
            recheck: None,
            awaited_budgets: HashSet::default(),
            awaits_evictions: false,
            planning_time: Duration::ZERO,
            next_sample: now,
            is_sampling: false,
            next_reread: now,
        }
    }

    pub(super) fn is_one_shot(&self) -> bool {
        self.interval.is_zero()
    }

    pub(super) fn next_interval(&self) -> Option<Instant> {
        self.next_interval
    }

    pub(super) fn plan_in(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        self.triggered = Some(self.triggered.map_or(due, |earlier| earlier.min(due)));
    }

    /// A plan for a change in the cluster, which a one-shot run never waits for.
    pub(super) fn trigger(&mut self, delay: Duration) {
        if !self.is_one_shot() {
            self.plan_in(delay.max(COALESCE));
        }
    }

    /// A plan once nodes have been quiet for `settle`.
    pub(super) fn node_changed(&mut self, settle: Duration) {
        match settle.is_zero() {
            true => self.trigger(settle),
            false => self.nodes_quiet = Some(Instant::now() + settle).filter(|_| !self.is_one_shot()),
        }
    }

    pub(super) fn recheck_at(&mut self, time: Option<Time>) {
        // The extra millisecond makes up for the wall clock being read in whole ones.
        let delay = time.map(|time| time.since(crate::now()).clamp(COALESCE, FURTHEST) + Duration::from_millis(1));
        self.recheck = delay.filter(|_| !self.is_one_shot()).map(|delay| Instant::now() + delay);
    }

    pub(super) fn next_plan(&self) -> Option<Instant> {
        [self.next_interval, self.triggered, self.nodes_quiet, self.recheck].into_iter().flatten().min()
    }

    pub(super) fn is_due(&self) -> bool {
        self.next_plan().is_some_and(|due| due <= Instant::now())
    }

    pub(super) fn is_triggered(&self) -> bool {
        self.triggered.is_some()
    }

    /// Notes that a plan starts, which serves every trigger so far. Returns whether an interval starts with it.
    pub(super) fn begin_plan(&mut self) -> bool {
        let now = Instant::now();
        (self.triggered, self.recheck) = (None, None);
        self.nodes_quiet.take_if(|quiet| *quiet <= now);
        let starts = self.next_interval.is_some_and(|start| start <= now);
        if starts {
            self.next_interval = (!self.is_one_shot()).then_some(now + self.interval);
        }
        starts
    }
}

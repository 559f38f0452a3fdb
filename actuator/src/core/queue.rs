//! Evictions that are reserved, and not answered yet.
//!
//! Each waits in a lane, which has one request out at a time. So evictions are in order within a
//! workload or a budget, and a slow one holds up only its own lane. With landing, the plan also says how
//! many later evictions may overtake each. A lane whose next job would be one too many is parked.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use foldhash::HashMap;
use reseat_proto::v1::Order;

use super::{Origin, PlanId, Request, ledger::EntryId};

pub(super) const MAX_CONCURRENT: usize = 32;
const CAPACITY: usize = 30_000;
const MAX_RECORDED: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    /// By namespace and name.
    Budget(Arc<str>, Arc<str>),
    Workload(Arc<str>),
}

/// The evictions of one plan whose replacements may compete for nodes.
type GroupId = (PlanId, u32);

/// An eviction's place in its group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Position {
    group: GroupId,
    number: u64,
    /// The number of the last that may be sent before this one is answered.
    last_overtaker: u64,
    counts_on_earlier: bool,
}

impl Position {
    pub(super) fn plan(self) -> PlanId {
        self.group.0
    }

    pub(super) fn overtakers(self) -> u64 {
        self.last_overtaker - self.number
    }
}

/// Numbers the evictions of one plan.
pub(super) struct Positions {
    plan: PlanId,
    next: HashMap<u32, u64>,
}

impl Positions {
    pub(super) fn of(plan: PlanId) -> Self {
        Self { plan, next: HashMap::default() }
    }

    /// An older decider gives no order, so each of its evictions depends on the one before.
    pub(super) fn take(&mut self, order: Option<Order>) -> Position {
        let Order { group, overtakers, counts_on_earlier } =
            order.unwrap_or(Order { counts_on_earlier: true, ..Order::default() });
        let number = self.next.entry(group).or_default();
        *number += 1;
        Position {
            group: (self.plan, group),
            number: *number,
            last_overtaker: *number + u64::from(overtakers),
            counts_on_earlier,
        }
    }
}

/// What is known of whether a webhook would migrate the pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Migration {
    NotAsked,
    /// The request that is out is a dry run, to find out.
    Asking,
    Proven,
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) request: Arc<Request>,
    pub(super) lane: Lane,
    /// Set if landing is required.
    pub(super) position: Option<Position>,
    /// Whether the scheduler may give its replacement any of several nodes.
    pub(super) is_tied: bool,
    /// Whether it rests on the plan's taints.
    pub(super) is_steered: bool,
    /// Whether the pod is detached, and evicted later.
    pub(super) replace_first: bool,
    pub(super) queued: Instant,
    /// Whether the stored state has it, so that it may be sent.
    pub(super) is_recorded: bool,
    pub(super) migration: Migration,
}

impl Job {
    /// Whether it rests on a prediction that a cycle can make again.
    pub(super) fn is_predicted(&self) -> bool {
        self.position.is_some() && self.request.origin == Origin::Cycle
    }

    /// Whether its prediction is void if `failed` is not evicted.
    pub(super) fn counts_on(&self, failed: &Self) -> bool {
        self.position
            .zip(failed.position)
            .is_some_and(|(own, other)| own.counts_on_earlier && own.group == other.group && own.number > other.number)
    }

    /// Those that can be sent at once come first, and then they keep the order of their plans.
    fn turn(&self) -> (bool, EntryId) {
        (!self.is_recorded, self.request.id)
    }
}

#[derive(Debug, Default)]
struct Group {
    /// The last overtaker of each job that is not answered or has yet to land, and the job's own number.
    limits: BTreeSet<(u64, u64)>,
    /// By the number of their next job.
    parked: BTreeMap<u64, Lane>,
}

impl Group {
    fn lets_through(&self, number: u64) -> bool {
        self.limits.first().is_none_or(|&(last, _)| number <= last)
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// A lane is here while it has jobs or a request out.
    lanes: HashMap<Lane, VecDeque<Job>>,
    /// The lanes that have a job, no request out, and are not parked, by the turn of that job.
    ready: BTreeMap<(bool, EntryId), Lane>,
    groups: HashMap<GroupId, Group>,
    /// With the time at which each was sent.
    out: Vec<(Job, Instant)>,
    waiting: usize,
    /// Of those that wait.
    recorded: usize,
    /// When the queue last stopped being idle, and how many it has sent since.
    busy_since: Option<Instant>,
    sent: usize,
}

impl Queue {
    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn has_waiting(&self, test: impl Fn(&Job) -> bool) -> bool {
        self.lanes.values().flatten().any(test)
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting >= CAPACITY
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    /// No job was queued before this.
    pub(super) fn busy_since(&self) -> Option<Instant> {
        if self.is_idle() { None } else { self.busy_since }
    }

    /// Whether all that is left is out, or waits for an answer.
    pub(super) fn is_blocked(&self) -> bool {
        self.ready.is_empty()
    }

    /// When each request was sent that is out and rests on a prediction, oldest first.
    pub(super) fn predicted_out(&self) -> impl DoubleEndedIterator<Item = Instant> {
        self.out.iter().filter(|(job, _)| job.position.is_some()).map(|&(_, sent)| sent)
    }

    pub(super) fn push(&mut self, job: Job) {
        if self.is_idle() {
            (self.busy_since, self.sent) = (Some(job.queued), 0);
        }
        if let Some(Position { group, number, last_overtaker, .. }) = job.position {
            self.groups.entry(group).or_default().limits.insert((last_overtaker, number));
        }
        self.waiting += 1;
        match self.lanes.get_mut(&job.lane) {
            Some(jobs) => jobs.push_back(job),
            None => {
                let lane = job.lane.clone();
                self.lanes.insert(lane.clone(), VecDeque::from([job]));
                self.open(lane);
            }
        }
    }

    /// Files a lane that has no request out as ready or as parked, or drops it if it is empty.
    pub(super) fn open(&mut self, lane: Lane) {
        let Some(next) = self.lanes.get(&lane).and_then(VecDeque::front) else {
            self.lanes.remove(&lane);
            return;
        };
        if let Some(position) = next.position
            && let Some(group) = self.groups.get_mut(&position.group)
            && !group.lets_through(position.number)
        {
            group.parked.insert(position.number, lane);
        } else {
            self.ready.insert(next.turn(), lane);
        }
    }

    /// The job whose turn it is, if one more request may be out.
    pub(super) fn next(&self) -> Option<&Job> {
        if self.out.len() >= MAX_CONCURRENT {
            return None;
        }
        self.lanes.get(self.ready.first_key_value()?.1)?.front()
    }

    /// Takes that job. Its lane stays closed until [`Self::finish`] or [`Self::put_back`].
    pub(super) fn take_next(&mut self) -> Option<Job> {
        let job = self.lanes.get_mut(&self.ready.pop_first()?.1)?.pop_front()?;
        self.waiting -= 1;
        self.recorded -= usize::from(job.is_recorded);
        Some(job)
    }

    pub(super) fn mark_out(&mut self, job: Job, now: Instant) {
        self.sent += 1;
        self.out.push((job, now));
    }

    pub(super) fn take_answered(&mut self, id: EntryId) -> Option<Job> {
        let at = self.out.iter().position(|(job, _)| job.request.id == id)?;
        Some(self.out.remove(at).0)
    }

    /// Makes a job that was taken the next of its lane again.
    pub(super) fn put_back(&mut self, job: Job) {
        let lane = job.lane.clone();
        self.waiting += 1;
        self.recorded += usize::from(job.is_recorded);
        self.lanes.entry(lane.clone()).or_default().push_front(job);
        self.open(lane);
    }

    /// Lets the jobs go that have waited for one that was taken.
    pub(super) fn finish(&mut self, job: &Job) {
        if let Some(position) = job.position {
            self.lift_limit(position);
        }
        self.open(job.lane.clone());
    }

    pub(super) fn lift_limit(&mut self, Position { group: id, number, last_overtaker, .. }: Position) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        group.limits.remove(&(last_overtaker, number));
        let still_parked =
            group.limits.first().map(|&(last, _)| group.parked.split_off(&(last + 1))).unwrap_or_default();
        let freed = std::mem::replace(&mut group.parked, still_parked);
        if group.limits.is_empty() {
            self.groups.remove(&id);
        }
        for lane in freed.into_values() {
            self.open(lane);
        }
    }

    /// The jobs to write down next.
    ///
    /// After a crash each of them counts as sent for a while. So a batch starts as just the jobs
    /// that can go at once, and grows with what has been sent, which keeps writes few in a large plan.
    pub(super) fn batch(&self) -> Vec<(Lane, EntryId)> {
        let room = (self.sent / 4).min(MAX_RECORDED).saturating_sub(self.recorded);
        let depth = 1 + room / MAX_CONCURRENT.min(self.lanes.len().max(1));
        let ready = self.ready.values().map(|lane| (lane, depth));
        let busy = self.out.iter().map(|(job, _)| (&job.lane, depth - 1));
        let parked = self.groups.values().flat_map(|group| group.parked.values()).take(room).map(|lane| (lane, 1));
        let jobs = ready.chain(busy).chain(parked).flat_map(|(lane, depth)| self.lanes[lane].iter().take(depth));
        jobs.take(MAX_CONCURRENT + room)
            .filter(|job| !job.is_recorded)
            .map(|job| (job.lane.clone(), job.request.id))
            .collect()
    }

    pub(super) fn mark_recorded(&mut self, batch: &[(Lane, EntryId)]) {
        for (lane, id) in batch {
            let mut jobs = self.lanes.get_mut(lane).into_iter().flatten();
            let Some(job) = jobs.find(|job| job.request.id == *id && !job.is_recorded) else { continue };
            let was_ready = self.ready.remove(&job.turn());
            job.is_recorded = true;
            self.recorded += 1;
            if let Some(lane) = was_ready {
                self.ready.insert(job.turn(), lane);
            }
        }
    }

    /// Takes out the waiting jobs that are `unwanted`, in the order of their plans.
    pub(super) fn withdraw(&mut self, unwanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut withdrawn = Vec::new();
        for jobs in self.lanes.values_mut().filter(|jobs| jobs.iter().any(&unwanted)) {
            let (out, kept): (VecDeque<_>, _) = std::mem::take(jobs).into_iter().partition(&unwanted);
            withdrawn.extend(out);
            *jobs = kept;
        }
        if withdrawn.is_empty() {
            return withdrawn;
        }
        self.waiting -= withdrawn.len();
        self.recorded -= withdrawn.iter().filter(|job| job.is_recorded).count();
        // Any lane may have a new next job, so all are filed afresh.
        let mut free: Vec<_> = std::mem::take(&mut self.ready).into_values().collect();
        for group in self.groups.values_mut() {
            free.extend(std::mem::take(&mut group.parked).into_values());
        }
        for position in withdrawn.iter().filter_map(|job| job.position) {
            self.lift_limit(position);
        }
        for lane in free {
            self.open(lane);
        }
        withdrawn.sort_by_key(|job| job.request.id);
        withdrawn
    }
}

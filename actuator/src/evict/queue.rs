//! Evictions that are reserved and not sent yet.
//!
//! Each waits in a lane, and a lane has one request out at a time. So evictions are in order
//! within a workload or a budget, and a slow one holds up only its own lane.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashMap;
use reseat_proto::{Pod, v1::Motive};
use tokio::time::Instant;

use crate::ledger::EntryId;

pub(crate) const MAX_CONCURRENT: usize = 32;
/// What has waited this long rests on an old plan, and is planned again.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(30);
const CAPACITY: usize = 30_000;
const MAX_RECORDED: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Landing is required, so each prediction rests on the evictions before it.
    Ordered,
    /// By namespace and name.
    Budget(Arc<str>, Arc<str>),
    Workload(Arc<str>),
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) id: EntryId,
    pub(crate) lane: Lane,
    /// As it was when the plan was accepted.
    pub(crate) pod: Arc<Pod>,
    pub(crate) motive: Motive,
    /// The name of its budget, or empty.
    pub(crate) budget: Box<str>,
    pub(crate) queued: Instant,
    /// The cycle or the call that it belongs to.
    pub(crate) span: tracing::Span,
    /// Who asked for it through `Apply`.
    pub(crate) caller: Option<Arc<str>>,
    /// Whether the stored state has it, so that it may be sent.
    pub(crate) is_recorded: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// A lane is here while it has jobs or a request out.
    lanes: HashMap<Lane, VecDeque<Job>>,
    /// The lanes that have jobs and no request out.
    ready: VecDeque<Lane>,
    waiting: usize,
    /// Of those that wait.
    recorded: usize,
    /// The lanes that have a request out.
    out: Vec<Lane>,
    /// When the queue last stopped being idle, and how many it has sent since.
    woke: Option<Instant>,
    sent: usize,
}

impl Queue {
    pub(crate) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(crate) fn is_full(&self) -> bool {
        self.waiting >= CAPACITY
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    /// No job was queued before this.
    pub(crate) fn busy_since(&self) -> Instant {
        self.woke.unwrap_or_else(Instant::now)
    }

    /// Whether all that is left is a request that is out, or waits behind one.
    pub(crate) fn is_blocked(&self) -> bool {
        self.ready.is_empty()
    }

    pub(crate) fn push(&mut self, job: Job) {
        if self.is_idle() {
            (self.woke, self.sent) = (Some(job.queued), 0);
        }
        self.waiting += 1;
        let lane = self.lanes.entry(job.lane.clone()).or_insert_with(|| {
            self.ready.push_back(job.lane.clone());
            VecDeque::with_capacity(1)
        });
        lane.push_back(job);
    }

    /// The job whose turn it is, if a request may be out for it.
    pub(crate) fn next(&self) -> Option<&Job> {
        self.lanes[self.ready.front().filter(|_| self.out.len() < MAX_CONCURRENT)?].front()
    }

    /// Takes that job, and closes its lane until [`Self::finish`].
    pub(crate) fn start(&mut self) -> Option<Job> {
        let job = self.lanes.get_mut(&self.ready.pop_front()?)?.pop_front()?;
        (self.waiting, self.sent) = (self.waiting - 1, self.sent + 1);
        self.out.push(job.lane.clone());
        self.recorded -= usize::from(job.is_recorded);
        Some(job)
    }

    pub(crate) fn finish(&mut self, lane: &Lane) {
        self.out.retain(|other| other != lane);
        match self.lanes.get(lane).and_then(VecDeque::front) {
            Some(next) if next.is_recorded => self.ready.push_front(lane.clone()),
            Some(_) => self.ready.push_back(lane.clone()),
            None => drop(self.lanes.remove(lane)),
        }
    }

    /// The jobs to write down next.
    ///
    /// After a crash each of them counts as sent for a while. So a batch starts as just the jobs
    /// that can go at once, and grows with what has been sent, which keeps writes few in a large plan.
    pub(crate) fn batch(&self) -> Vec<(Lane, EntryId)> {
        let room = (self.sent / 4).min(MAX_RECORDED).saturating_sub(self.recorded);
        let (size, depth) = (MAX_CONCURRENT + room, 1 + room / MAX_CONCURRENT.min(self.lanes.len().max(1)));
        let lanes = self.ready.iter().map(|lane| (lane, depth)).chain(self.out.iter().map(|lane| (lane, depth - 1)));
        let jobs = lanes.flat_map(|(lane, depth)| self.lanes[lane].iter().take(depth));
        jobs.take(size).filter(|job| !job.is_recorded).map(|job| (job.lane.clone(), job.id)).collect()
    }

    pub(crate) fn mark_recorded(&mut self, batch: &[(Lane, EntryId)]) {
        for (lane, id) in batch {
            if let Some(job) = self.lanes.get_mut(lane).into_iter().flatten().find(|job| job.id == *id) {
                self.recorded += usize::from(!std::mem::replace(&mut job.is_recorded, true));
            }
        }
    }

    /// Takes out the waiting jobs that are `unwanted`.
    pub(crate) fn withdraw(&mut self, unwanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut withdrawn = Vec::new();
        for jobs in self.lanes.values_mut().filter(|jobs| jobs.iter().any(&unwanted)) {
            let (out, kept): (VecDeque<_>, _) = std::mem::take(jobs).into_iter().partition(&unwanted);
            withdrawn.extend(out);
            *jobs = kept;
        }
        if !withdrawn.is_empty() {
            self.waiting -= withdrawn.len();
            self.recorded -= withdrawn.iter().filter(|job| job.is_recorded).count();
            self.ready.retain(|lane| !self.lanes[lane].is_empty() || self.lanes.remove(lane).is_none());
        }
        withdrawn
    }
}

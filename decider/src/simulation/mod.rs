//! Everything that a plan changes: which pods leave, where their replacements arrive, which are
//! left Pending, and what is spent of the limits and the budgets.
//!
//! Every change is a [`Step`], and one function both makes a step and takes it back. So whatever is
//! tried after a [`Simulation::checkpoint`] leaves no trace after the [`Simulation::rollback`].

mod facts;
mod history;
mod queue;
#[cfg(test)]
mod tests;
mod workloads;

use reseat_proto::{
    Time,
    v1::{Charge, History},
};

use self::{history::Past, workloads::Workloads};
use crate::{
    cluster::{Cluster, NodeId, Placement, PodId, PodView},
    gates::{Budgets, Tally},
    policy::Policy,
    scheduler::{Prediction, Scheduler, Scoring, World},
};

/// One change, which can be taken back.
#[derive(Debug, Clone, Copy)]
enum Step {
    /// The pod starts to terminate.
    Leave(PodId),
    /// A pod that is leaving has finished terminating.
    Vanish(PodId),
    /// Its eviction counts against the limits, its budget and its workload.
    Charge { pod: PodId, paced: bool, background: bool },
    /// Its replacement, or an unscheduled pod itself, gets a node.
    Arrive(PodId, NodeId),
    /// One more pod waits for a node.
    StayPending,
}

/// A moment to roll back to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checkpoint(usize);

pub(crate) struct Simulation<'a> {
    cluster: &'a Cluster<'a>,
    now: Time,
    past: Past<'a>,
    unready_nodes: usize,
    steps: Vec<Step>,

    placement: Placement<'a>,
    tally: Tally,
    budgets: Budgets<'a>,
    workloads: Workloads<'a>,
    /// How many pods wait for a node, replacements that were let through included.
    pending: usize,
    /// Built for the first prediction. It follows the placement by itself.
    scheduler: Option<Scheduler<'a>>,
}

impl<'a> Simulation<'a> {
    /// The cluster with the evictions in `history` made.
    pub(crate) fn new(cluster: &'a Cluster<'a>, policy: &Policy, history: &'a History, now: Time) -> Self {
        let mut simulation = Self {
            cluster,
            now,
            past: Past::new(cluster, history),
            unready_nodes: cluster.nodes.iter().filter(|node| node.unready).count(),
            steps: Vec::new(),
            placement: Placement::new(cluster),
            tally: Tally::for_policy(policy),
            budgets: Budgets::new(cluster),
            workloads: Workloads::default(),
            pending: 0,
            scheduler: None,
        };
        simulation.replay_history();
        simulation
    }

    pub(crate) fn placement(&self) -> &Placement<'a> {
        &self.placement
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    pub(crate) fn budgets(&self) -> &Budgets<'a> {
        &self.budgets
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending
    }

    /// The model of the scheduler, and the state to ask it about.
    pub(crate) fn scheduler(&mut self) -> (&mut Scheduler<'a>, &Placement<'a>) {
        (self.scheduler.get_or_insert_with(|| Scheduler::new(&self.placement)), &self.placement)
    }

    pub(crate) fn predict(&mut self, pod: PodView<'a>, world: World, scoring: Scoring) -> Prediction {
        let (scheduler, placement) = self.scheduler();
        scheduler.predict(placement, pod, world, scoring)
    }

    pub(crate) fn leave(&mut self, pod: PodView<'a>) {
        self.take(Step::Leave(pod.id));
    }

    pub(crate) fn vanish(&mut self, pod: PodView<'a>) {
        self.take(Step::Vanish(pod.id));
    }

    pub(crate) fn charge(&mut self, pod: PodView<'a>, charge: &Charge) {
        self.take(Step::Charge { pod: pod.id, paced: charge.paced, background: charge.background });
    }

    pub(crate) fn arrive(&mut self, pod: PodView<'a>, node: NodeId) {
        self.take(Step::Arrive(pod.id, node));
    }

    pub(crate) fn stay_pending(&mut self) {
        self.take(Step::StayPending);
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.steps.len())
    }

    /// Takes back every step since the checkpoint, the latest first.
    pub(crate) fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.steps.len() > checkpoint.0
            && let Some(step) = self.steps.pop()
        {
            self.apply(step, -1);
        }
    }

    fn take(&mut self, step: Step) {
        self.steps.push(step);
        self.apply(step, 1);
    }

    /// Makes a step if `by` is 1, and takes it back if `by` is -1.
    fn apply(&mut self, step: Step, by: i64) {
        let (pods, forwards) = (&self.cluster.pods, by > 0);
        match step {
            Step::Leave(pod) => self.placement.set_evicted(pods[pod], forwards),
            Step::Vanish(pod) => self.placement.set_vanished(pods[pod], forwards),
            Step::Charge { pod, paced, background } => {
                self.tally.change(&Charge { paced, background, ..Tally::charge_for(&pods[pod], self.now) }, forwards);
                self.budgets.spend(pods[pod], by);
                self.workloads.evict(pods[pod], by);
            }
            Step::Arrive(pod, node) => self.placement.set_arrival(pods[pod], forwards.then_some(node)),
            Step::StayPending => self.pending = self.pending.saturating_add_signed(by as isize),
        }
    }
}

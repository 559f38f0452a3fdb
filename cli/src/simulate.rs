//! `--cycles`: carries each plan out on a copy of the cluster, and plans again.
//!
//! Replacements land where they are predicted to, and are ready and settled by the next cycle.
//! Budgets fill up again, taints are set, and measured usage moves with its pod. The clock stands still, but
//! to let `underusedForSeconds` pass.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use reseat_actuator::{Decider, Question};
use reseat_proto::{
    Pod, Snapshot, Time,
    v1::{self, Cause, Condition, Eviction, Phase, Plan, PodState, TaintPurpose},
};
use serde::Serialize;

use crate::{Outcome, plan::ask};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Convergence {
    /// How many pods each cycle evicts.
    pub(crate) evictions: Vec<usize>,
    /// The first cycle that evicts none, counted from 1.
    pub(crate) at_rest_from: Option<usize>,
    /// The workloads whose replacements the last cycle evicts again.
    pub(crate) loops: Vec<Loop>,
    /// Replacements that are left without a node.
    pub(crate) pending: usize,
    /// What has been gained by the last cycle.
    pub(crate) nodes_emptied: usize,
    pub(crate) cores_freed: f64,
    pub(crate) pending_pods_started: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Loop {
    pub(crate) namespace: String,
    pub(crate) workload: String,
    pub(crate) strategy: String,
    /// Over all cycles.
    pub(crate) evictions: usize,
}

/// Marks the UID of a replacement. No real UID has it.
const REPLACEMENT: char = '~';

pub(crate) async fn run(
    decider: &dyn Decider,
    mut question: Question,
    mut plan: Plan,
    cycles: usize,
) -> Outcome<Convergence> {
    let (mut evictions, mut by_workload) = (Vec::new(), BTreeMap::<_, (usize, bool)>::new());
    let mut started = HashSet::new();
    loop {
        if plan.evictions.is_empty()
            && let Some(due) = maturity(&plan)
            && due > question.now
        {
            (question.now, question.context.carry) = (due, std::mem::take(&mut plan.carry));
            plan = ask(decider, question.clone()).await?;
        }
        started.extend(plan.starts.iter().map(|pod| pod.uid.clone()));
        plan.evictions.retain(|eviction| !eviction.dry_run);
        evictions.push(plan.evictions.len());
        by_workload.values_mut().for_each(|(_, is_looping)| *is_looping = false);
        for Eviction { pod, motive, workload, .. } in &plan.evictions {
            let Some((pod, motive)) = pod.as_ref().zip(motive.as_ref()) else { continue };
            let (count, is_looping) =
                by_workload.entry((pod.namespace.clone(), workload.clone(), motive.strategy.clone())).or_default();
            (*count, *is_looping) = (*count + 1, *is_looping || pod.uid.contains(REPLACEMENT));
        }
        question.snapshot = Arc::new(carry_out(&question.snapshot, &plan, question.now, evictions.len()));
        if plan.evictions.is_empty() || evictions.len() == cycles {
            break;
        }
        question.context.carry = std::mem::take(&mut plan.carry);
        question.context.history.charges.clear();
        plan = ask(decider, question.clone()).await?;
    }
    let at_rest_from = (evictions.last() == Some(&0)).then_some(evictions.len());
    evictions.resize(cycles, 0);
    let loops = by_workload.into_iter().filter(|(_, (_, is_looping))| *is_looping);
    let emptied: Vec<_> = plan.avoided.iter().filter(|one| one.purpose() == TaintPurpose::Consolidate).collect();
    let mut leaving = HashMap::<&str, u32>::new();
    for pod in plan.evictions.iter().filter_map(|eviction| eviction.pod.as_ref()) {
        *leaving.entry(&pod.node).or_default() += 1;
    }
    let emptied: Vec<_> = emptied
        .into_iter()
        .filter(|one| one.pods_left <= leaving.get(one.node.as_str()).copied().unwrap_or(0))
        .collect();
    Ok(Convergence {
        nodes_emptied: emptied.len(),
        cores_freed: emptied.iter().map(|one| one.cpu_millis).sum::<i64>() as f64 / 1000.0,
        pending_pods_started: question
            .snapshot
            .pods
            .iter()
            .filter(|pod| !pod.node.is_empty() && started.contains(&*pod.uid))
            .count(),
        evictions,
        at_rest_from,
        loops: loops
            .map(|((namespace, workload, strategy), (evictions, _))| Loop { namespace, workload, strategy, evictions })
            .collect(),
        pending: question
            .snapshot
            .pods
            .iter()
            .filter(|pod| pod.node.is_empty() && pod.uid.contains(REPLACEMENT))
            .count(),
    })
}

/// When the nodes that the plan foresees emptying will have been underused for long enough.
fn maturity(plan: &Plan) -> Option<Time> {
    let waits = plan
        .kept
        .iter()
        .filter_map(|kept| kept.obstacle.as_ref())
        .filter(|obstacle| obstacle.cause() == Cause::Tolerated);
    waits
        .filter_map(|obstacle| obstacle.retry_at)
        .map(Time::from)
        .min()
        .or(plan.recheck_at.map(Time::from))
        .filter(|_| !plan.foreseen.is_empty())
}

fn set_taints(snapshot: &mut Snapshot, plan: &Plan) {
    let purposes: HashMap<_, _> = plan.avoided.iter().map(|one| (&one.node, one.purpose())).collect();
    for node in &mut snapshot.nodes {
        let purpose = purposes.get(&node.name).copied();
        if purpose != node.avoided_for() {
            let taints = &mut Arc::make_mut(node).taints;
            taints.retain(|taint| !taint.is_steering());
            taints.extend(purpose.map(TaintPurpose::taint));
        }
    }
}

/// By UID: the Pending pods whose room the plan finishes, and the node that each gets.
fn starts(plan: &Plan) -> HashMap<&str, &str> {
    let waiting: HashSet<_> = plan
        .kept
        .iter()
        .filter(|kept| kept.motive.as_ref().is_some_and(|motive| motive.code == "MakesRoom"))
        .filter_map(|kept| Some(&kept.pod.as_ref()?.node))
        .collect();
    plan.starts
        .iter()
        .filter(|pod| !waiting.contains(&pod.node))
        .map(|pod| (pod.uid.as_str(), pod.node.as_str()))
        .collect()
}

/// The cluster once the plan's pods have been replaced.
fn carry_out(snapshot: &Snapshot, plan: &Plan, now: Time, cycle: usize) -> Snapshot {
    let evicted: HashMap<_, _> =
        plan.evictions.iter().filter_map(|eviction| Some((eviction.pod.as_ref()?.uid.as_str(), eviction))).collect();
    let mut next = snapshot.clone();
    let mut usage_of: HashMap<_, _> =
        snapshot.pod_metrics.iter().map(|metrics| ((&*metrics.namespace, &*metrics.name), metrics)).collect();
    let mut shifts = HashMap::<&str, v1::Resources>::new();
    let starts = starts(plan);
    set_taints(&mut next, plan);
    next.pods.clear();
    for pod in &snapshot.pods {
        let Some(eviction) = evicted.get(&*pod.uid) else {
            next.pods.push(match starts.get(&*pod.uid) {
                Some(node) => Arc::new(on_node(pod, node, now)),
                None => pod.clone(),
            });
            continue;
        };
        // Where the strategy has no interest in the landing, there is no prediction, and the pod stays put.
        let node = eviction.landing.as_ref().map_or(&*pod.node, |landing| &landing.node);
        for usage in usage_of
            .remove(&(&*pod.namespace, &*pod.name))
            .iter()
            .flat_map(|metrics| &metrics.containers)
            .filter_map(|one| one.usage.as_ref())
        {
            shifts.entry(&pod.node).or_default().add(usage, -1);
            shifts.entry(node).or_default().add(usage, 1);
        }
        if pod.controller().is_some() && !pod.is_terminal() {
            next.pods.push(Arc::new(replacement(pod, node, now, cycle)));
        }
    }
    // A replacement has its predecessor's name, and starts without a sample.
    next.pod_metrics.retain(|metrics| usage_of.contains_key(&(&*metrics.namespace, &*metrics.name)));
    for metrics in &mut next.node_metrics {
        if let Some((shift, usage)) = shifts.get(metrics.name.as_str()).zip(Arc::make_mut(metrics).usage.as_mut()) {
            usage.add(shift, 1);
            (usage.cpu_millis, usage.memory_bytes) = (usage.cpu_millis.max(0), usage.memory_bytes.max(0));
        }
    }
    next
}

fn replacement(pod: &Pod, node: &str, now: Time, cycle: usize) -> Pod {
    let mut new = on_node(pod, node, now);
    new.uid = format!("{}{REPLACEMENT}{cycle}", pod.uid.split(REPLACEMENT).next().unwrap_or_default()).into();
    new
}

/// The pod once it has started on this node, or without one, once the scheduler has refused it.
fn on_node(pod: &Pod, node: &str, now: Time) -> Pod {
    let (phase, kind, status, reason) = match node {
        "" => (Phase::Pending, "PodScheduled", "False", "Unschedulable"),
        _ => (Phase::Running, "Ready", "True", ""),
    };
    let condition = Condition { r#type: kind.into(), status: status.into(), reason: reason.into(), timed: true };
    let mut new = pod.clone();
    (new.node, new.created, new.started) = (node.into(), Some(now), Some(now));
    new.state = Arc::new(PodState { phase: phase.into(), conditions: vec![condition], ..PodState::default() });
    new.transitions = [if node.is_empty() { now } else { Time::default() }].into();
    new
}

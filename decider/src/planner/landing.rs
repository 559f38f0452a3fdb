//! Judges where a replacement would land by what the strategy wants of it.
//!
//! Every node that the scheduler may pick must do, and in both [`World`]s.

use reseat_proto::v1::{Cause, Landing, Obstacle};

use super::Want;
use crate::{
    cluster::{NodeId, NodeSet, PodView},
    gates::{Gate, is_daemon, keep_if},
    policy::{Profile, additions},
    scheduler::{self, Contenders, Prediction, Scoring, World, fits_nowhere},
    simulation::Simulation,
};

const LISTED_CANDIDATES: usize = 32;

pub(super) fn scoring(setting: Option<additions::Scoring>) -> Scoring {
    match setting.unwrap_or_default() {
        additions::Scoring::LeastAllocated => Scoring::LeastAllocated,
        additions::Scoring::MostAllocated => Scoring::MostAllocated,
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    require: bool,
    scoring: Scoring,
    allow_pending: usize,
    /// How many candidates a prediction names.
    listed: usize,
    /// Whether it names none if it cannot name them all.
    brief: bool,
}

impl Settings {
    pub(super) fn of(profile: &Profile, brief: bool) -> Self {
        let landing = &profile.additions.landing;
        Self {
            require: profile.additions.requires_landing(),
            scoring: scoring(landing.scoring),
            allow_pending: landing.allow_pending.unwrap_or(0),
            listed: LISTED_CANDIDATES,
            brief,
        }
    }

    /// For showing one prediction in full, whatever it is.
    pub(super) fn lenient(self) -> Self {
        Self { require: false, listed: usize::MAX, ..self }
    }
}

/// Places the replacement of a pod that is leaving.
///
/// # Errors
///
/// If landing is required and is not what the strategy wants.
pub(super) fn land<'a>(
    simulation: &mut Simulation<'a>,
    pod: PodView<'a>,
    want: Want<'_, 'a>,
    settings: Settings,
) -> Result<Option<Landing>, Obstacle> {
    let cluster = simulation.placement().cluster;
    let is_replaced = pod.at.is_some() && !pod.terminal && !pod.state.terminating && pod.controller().is_some();
    if !is_replaced {
        return Ok(None);
    }
    let (nodes, verdict) = match scheduler::predictable(cluster, pod) {
        Ok(()) => judge(simulation, pod, want, settings),
        Err(obstacle) => (None, Err(obstacle)),
    };
    let cares = !matches!(want, Want::Nothing);
    if settings.require && cares {
        verdict.clone()?;
    }
    let (first, all) = nodes.map(|nodes| (Some(nodes.first), nodes.all)).unwrap_or_default();
    match first {
        Some(node) => simulation.arrive(pod, node),
        None if cares => simulation.stay_pending(),
        None => {}
    }
    let name = |node: NodeId| cluster.nodes[node].name.clone();
    let listed = if settings.brief && all.len() > settings.listed { 0 } else { settings.listed };
    Ok(cares.then(|| Landing {
        node: first.map(name).unwrap_or_default(),
        candidates: all.iter().take(listed).map(name).collect(),
        candidate_count: all.len() as u32,
        doubt: verdict.err(),
    }))
}

/// The prediction for when the pod itself has gone, and other evicted pods have not.
fn predict_once_gone<'a>(simulation: &mut Simulation<'a>, pod: PodView<'a>, scoring: Scoring) -> Prediction {
    let checkpoint = simulation.checkpoint();
    simulation.vanish(pod);
    let prediction = simulation.predict(pod, World::StillTerminating, scoring);
    simulation.rollback(checkpoint);
    prediction
}

/// Every node that the replacement may get, and whether they will do.
fn judge<'a>(
    simulation: &mut Simulation<'a>,
    pod: PodView<'a>,
    want: Want<'_, 'a>,
    settings: Settings,
) -> (Option<Contenders>, Gate) {
    let (cluster, scoring) = (simulation.placement().cluster, settings.scoring);
    // These replacements are not scheduled before the old pod has gone.
    let waits = is_daemon(&pod)
        || pod.controller().is_some_and(|owner| owner.kind == "StatefulSet")
        || scheduler::has_exclusive_claim(cluster, pod);
    let mut early = if waits {
        predict_once_gone(simulation, pod, scoring)
    } else {
        simulation.predict(pod, World::StillTerminating, scoring)
    };
    let (scheduler, placement) = simulation.scheduler();
    if early.is_err() && scheduler.could_preempt(placement, pod) {
        let message = "no node has room at once, so its replacement could preempt a pod of lower priority";
        return (None, Err(Obstacle::new(Cause::WouldPreempt, message)));
    } else if early.is_err() && !waits && matches!(want, Want::Anywhere) && !scheduler::stalls(cluster, pod) {
        early = predict_once_gone(simulation, pod, scoring);
    }

    // It must do in both worlds, so the first objection is reason enough.
    let mut checked = cluster.no_nodes();
    if let Some(nodes) = early.as_ref().ok().filter(|_| settings.require) {
        match helps(simulation, pod, want, nodes.first, &nodes.all) {
            Ok(()) => checked.clone_from(&nodes.all),
            Err(obstacle) => return (None, Err(obstacle)),
        }
    }
    let late = simulation.predict(pod, World::Gone, scoring);
    let (nodes, rejections) = match (early, late) {
        (Ok(early), Ok(late)) => (Some(Contenders { all: early.all.or(&late.all), ..early }), None),
        (Err(rejections), late) => (late.ok(), Some(rejections)),
        (Ok(_), Err(rejections)) => (None, Some(rejections)),
    };
    let helps = nodes
        .as_ref()
        .map_or(Ok(()), |nodes| helps(simulation, pod, want, nodes.first, &checked.inverted().and(&nodes.all)));
    match rejections {
        None => (nodes, helps),
        Some(_) if simulation.pending() < settings.allow_pending => (None, helps),
        Some(rejections) => {
            (None, Err(fits_nowhere(Cause::WouldBePending, "its replacement would fit no node", rejections)))
        }
    }
}

/// An objection to the likeliest node is given before one to any other.
fn helps<'a>(
    simulation: &mut Simulation<'a>,
    pod: PodView<'a>,
    want: Want<'_, 'a>,
    likeliest: NodeId,
    nodes: &NodeSet,
) -> Gate {
    let (Want::Elsewhere(objection) | Want::Balanced(objection)) = want else { return Ok(()) };
    if nodes.is_empty() {
        return Ok(());
    }
    keep_if(
        pod.at.is_some_and(|own| nodes.contains(own)),
        Cause::WouldReturn,
        || "its replacement could land on the same node",
    )?;
    let (scheduler, placement) = simulation.scheduler();
    let spreads = if matches!(want, Want::Balanced(_)) { scheduler.own_spreads(placement, pod) } else { Vec::new() };
    for node in std::iter::once(likeliest).chain(nodes.iter()) {
        let worsened = || spreads.iter().find_map(|spread| spread.worsened_by_move(pod.at?, node));
        if let Some(why) = objection(placement, pod, node).or_else(worsened) {
            let name = &placement.cluster.nodes[node].name;
            return Err(Obstacle::new(Cause::WouldNotHelp, format!("its replacement could land on {name}, {why}")));
        }
    }
    Ok(())
}

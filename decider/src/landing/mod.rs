//! Predicts where kube-scheduler puts a replacement, and judges that by what the strategy wants.
//!
//! The scheduler breaks ties at random, so a prediction is a set of nodes, and every one of them
//! must do. It cannot be known whether evicted pods still hold their room when a replacement is
//! scheduled, so the landing must also do in both [`World`]s.

mod affinity;
mod density;
mod filters;
mod room;
mod sample;
mod scores;
mod spread;
#[cfg(test)]
mod tests;
mod totals;
mod volumes;

use std::cmp::Reverse;

use reseat_proto::v1::{Cause, HostPort, InlineDisk, Landing, Obstacle, Rejection};

use self::{scores::Contenders, totals::Totals};
use crate::{
    Observer,
    cluster::{Census, Matcher, NamespaceId, NodeId, NodeSet, PodView, Role, Working},
    gates::{Gate, fits_nowhere, is_daemon, keep_if},
    planner::Want,
    policy::{Profile, additions::Scoring},
};

const LISTED_CANDIDATES: usize = 32;

/// What has become of evicted pods by the time that a replacement is scheduled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum World {
    /// They are still terminating.
    Lingering,
    /// They are gone.
    Cleared,
}

impl World {
    /// The pods that hold room, ports and affinity in it.
    fn roles(self) -> &'static [Role] {
        match self {
            Self::Lingering => &[Role::Live, Role::Terminating, Role::Arrived, Role::Leaving],
            Self::Cleared => &[Role::Live, Role::Terminating, Role::Arrived],
        }
    }
}

/// A set of pods that some filter or score counts.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Set<'a> {
    /// Those that all of these match.
    Matching(Vec<Matcher<'a>>),
    /// Those of one controller, by its kind and name.
    Controlled(NamespaceId, &'a str, &'a str),
    /// Those that hold one of the cluster's distinct affinity terms.
    Holding(usize),
    /// Those whose ports clash with this one.
    Port(&'a HostPort),
    /// Those whose disks clash with this one.
    Disk(&'a InlineDisk),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    require: bool,
    scoring: Scoring,
    allow_pending: usize,
    /// How many candidates a prediction names.
    listed: usize,
    /// Whether it names none if it cannot name them all.
    brief: bool,
}

impl Settings {
    pub(crate) fn of(profile: &Profile, brief: bool) -> Self {
        let landing = &profile.additions.landing;
        Self {
            require: profile.additions.requires_landing(),
            scoring: landing.scoring.unwrap_or_default(),
            allow_pending: landing.allow_pending.unwrap_or(0),
            listed: LISTED_CANDIDATES,
            brief,
        }
    }

    /// For showing one prediction in full, whatever it is.
    pub(crate) fn lenient(self) -> Self {
        Self { require: false, listed: usize::MAX, ..self }
    }
}

/// The nodes that the scheduler may pick, or why each node was turned down.
type Prediction = Result<Contenders, Vec<Rejection>>;

pub(crate) struct Scheduler<'a> {
    census: Census<'a, Set<'a>>,
    densities: density::Densities,
    room: room::Room<'a>,
    terms: affinity::Terms<'a>,
    hosts: filters::Hosts<'a>,
    siblings: spread::Siblings<'a>,
    attached: volumes::Attached<'a>,
    orders: sample::Orders,
    /// Pods that wait for a node, replacements that were let through included.
    pending: usize,
}

impl<'a> Scheduler<'a> {
    /// Gives unscheduled pods their room first, then the replacements of earlier evictions.
    pub(crate) fn new(
        working: &mut Working<'a>,
        unreplaced: &[PodView<'a>],
        scoring: Scoring,
        observer: &dyn Observer,
    ) -> Self {
        let cluster = working.cluster;
        let mut scheduler = Self {
            census: Census::default(),
            densities: density::Densities::default(),
            room: room::Room::new(working),
            terms: affinity::Terms::new(cluster),
            hosts: filters::Hosts::new(cluster),
            siblings: spread::Siblings::default(),
            attached: volumes::Attached::new(working),
            orders: sample::Orders::new(&cluster.nodes),
            pending: 0,
        };
        let is_waiting =
            |pod: &PodView<'_>| pod.node.is_empty() && !pod.terminal && !pod.state.terminating && !pod.template.gated;
        let mut waiting: Vec<_> = cluster.pods.iter().copied().filter(is_waiting).collect();
        waiting.sort_by_key(|pod| (Reverse(pod.template.priority.unwrap_or(0)), pod.created));
        let replaced =
            unreplaced.iter().copied().filter(|&pod| pod.at.is_some() && !pod.terminal && pod.controller().is_some());
        for pod in waiting.into_iter().chain(replaced).take_while(|_| !observer.has_left()) {
            let nominated = cluster.node_id(&pod.state.nominated_node).filter(|_| pod.node.is_empty());
            let node = nominated
                .or_else(|| scheduler.predict(working, pod, World::Lingering, scoring).ok().map(|nodes| nodes.first));
            node.into_iter().for_each(|node| working.arrive(pod, node));
            let is_refused =
                pod.condition("PodScheduled").is_some_and(|(condition, _)| condition.reason == "Unschedulable");
            scheduler.pending += usize::from(node.is_none() || is_refused);
        }
        scheduler
    }

    /// Places the replacement of a pod that the working copy has just lost.
    ///
    /// # Errors
    ///
    /// If landing is required and is not what the strategy wants. Nothing is placed then.
    pub(crate) fn land(
        &mut self,
        working: &mut Working<'a>,
        pod: PodView<'a>,
        want: Want<'_, 'a>,
        settings: Settings,
    ) -> Result<Option<Landing>, Obstacle> {
        let is_replaced = pod.at.is_some() && !pod.terminal && !pod.state.terminating && pod.controller().is_some();
        if !is_replaced {
            return Ok(None);
        }
        let (nodes, verdict) =
            match volumes::predictable(working.cluster, pod).and_then(|()| self.understands(working, pod)) {
                Ok(()) => self.judge(working, pod, want, settings),
                Err(obstacle) => (None, Err(obstacle)),
            };
        let cares = !matches!(want, Want::Nothing);
        if settings.require && cares {
            verdict.clone()?;
        }
        let (first, all) = nodes.map(|nodes| (Some(nodes.first), nodes.all)).unwrap_or_default();
        match first {
            Some(node) => working.arrive(pod, node),
            None => self.pending += usize::from(cares),
        }
        let name = |node: NodeId| working.cluster.nodes[node].name.clone();
        let listed = if settings.brief && all.len() > settings.listed { 0 } else { settings.listed };
        Ok(cares.then(|| Landing {
            node: first.map(name).unwrap_or_default(),
            candidates: all.iter().take(listed).map(name).collect(),
            candidate_count: all.len() as u32,
            doubt: verdict.err(),
        }))
    }

    fn understands(&self, working: &Working<'a>, pod: PodView<'a>) -> Gate {
        let template = &pod.template;
        let unpredictable = |applies, message: &str| {
            keep_if(applies, Cause::Unpredictable, || format!("its landing is unknown: {message}"))
        };
        unpredictable(!template.scheduler_name.is_empty(), "another scheduler places it")?;
        unpredictable(template.resource_claims, "it has resource claims")?;
        let mut terms =
            template.pod_affinity.iter().chain(&template.pod_anti_affinity).flat_map(|affinity| &affinity.required);
        unpredictable(
            terms.any(|term| working.cluster.lacks_namespaces_for(term)),
            "its affinity selects namespaces that could not be read",
        )
    }

    /// Every node that the replacement may get, and whether they will do.
    fn judge(
        &mut self,
        working: &mut Working<'a>,
        pod: PodView<'a>,
        want: Want<'_, 'a>,
        settings: Settings,
    ) -> (Option<Contenders>, Gate) {
        let scoring = settings.scoring;
        let alone = |scheduler: &mut Self, working: &mut Working<'a>| {
            working.set_vanished(pod, true);
            let prediction = scheduler.predict(working, pod, World::Lingering, scoring);
            working.set_vanished(pod, false);
            prediction
        };
        // These replacements are not scheduled before the old pod has gone.
        let waits = is_daemon(&pod)
            || pod.controller().is_some_and(|owner| owner.kind == "StatefulSet")
            || volumes::is_exclusive(working.cluster, pod);
        let mut early =
            if waits { alone(self, working) } else { self.predict(working, pod, World::Lingering, scoring) };
        if early.is_err() && self.could_preempt(working, pod) {
            let message = "no node has room at once, so its replacement could preempt a pod of lower priority";
            return (None, Err(Obstacle::new(Cause::WouldPreempt, message)));
        } else if early.is_err() && !waits && matches!(want, Want::Anywhere) && !affinity::stalls(working.cluster, pod)
        {
            early = alone(self, working);
        }

        // It must do in both worlds, so the first objection is reason enough.
        let mut checked = working.cluster.no_nodes();
        if let Some(nodes) = early.as_ref().ok().filter(|_| settings.require) {
            match self.helps(working, pod, want, nodes.first, &nodes.all) {
                Ok(()) => checked.clone_from(&nodes.all),
                Err(obstacle) => return (None, Err(obstacle)),
            }
        }
        let late = self.predict(working, pod, World::Cleared, scoring);
        let (nodes, rejections) = match (early, late) {
            (Ok(early), Ok(late)) => (Some(Contenders { all: early.all.or(&late.all), ..early }), None),
            (Err(rejections), late) => (late.ok(), Some(rejections)),
            (Ok(_), Err(rejections)) => (None, Some(rejections)),
        };
        let helps = nodes
            .as_ref()
            .map_or(Ok(()), |nodes| self.helps(working, pod, want, nodes.first, &checked.inverted().and(&nodes.all)));
        match rejections {
            None => (nodes, helps),
            Some(_) if self.pending < settings.allow_pending => (None, helps),
            Some(rejections) => {
                (None, Err(fits_nowhere(Cause::WouldBePending, "its replacement would fit no node", rejections)))
            }
        }
    }

    /// An objection to the likeliest node is given before one to any other.
    fn helps(
        &mut self,
        working: &Working<'a>,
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
        let spreads = if matches!(want, Want::Balanced(_)) { self.own_spreads(working, pod) } else { Vec::new() };
        for node in std::iter::once(likeliest).chain(nodes.iter()) {
            let worsened = || spreads.iter().find_map(|spread| spread.worsened_by_move(pod.at?, node));
            if let Some(why) = objection(working, pod, node).or_else(worsened) {
                let name = &working.cluster.nodes[node].name;
                return Err(Obstacle::new(Cause::WouldNotHelp, format!("its replacement could land on {name}, {why}")));
            }
        }
        Ok(())
    }

    fn predict(&mut self, working: &Working<'a>, pod: PodView<'a>, world: World, scoring: Scoring) -> Prediction {
        let mut funnel = self.filter(working, pod, world);
        let fit = self.room.fit(working, pod, world, scoring);
        let feasible = funnel.nodes.clone().and(&fit.nodes);
        if feasible.is_empty() {
            funnel.reject_for_room(|node| self.room.shortage(pod, node, world));
            return Err(funnel.rejections);
        }
        let totals = Totals::new(&fit.scores, &feasible);
        Ok(self.contenders(working, pod, world, &feasible, totals))
    }
}

//! One plan in the making: what it starts from, the order of the strategies, and what it ends as.

use std::{
    cell::{OnceCell, RefCell},
    time::Instant,
};

use foldhash::{HashMap, HashSet};
use reseat_proto::{
    Time,
    v1::{Cause, Charge, Eviction, NodeFinding, Obstacle, Plan, Proposal},
};

use super::{Offer, Planner, Want, keeps::Keeps};
use crate::{
    Context, Observer, PlanError, Policy, Replicas, Tally,
    carry::Carry,
    cluster::{Cluster, PodId, PodView, Working},
    gates::Budgets,
    landing::Scheduler,
    policy::{Profile, Step, evictor::Threshold},
    strategies::{PROPOSED, Point},
};

const MAX_WARNINGS: usize = 100;

pub(super) struct Commit<'a> {
    pub(super) pod: PodView<'a>,
    pub(super) eviction: Eviction,
    /// What its charge had for these two. A plan has too many commits to keep whole charges.
    pub(super) paced: bool,
    pub(super) background: bool,
}

impl Commit<'_> {
    pub(super) fn charge(&self, now: Time) -> Charge {
        Charge { paced: self.paced, background: self.background, ..Tally::charge_for(&self.pod, now) }
    }
}

pub(crate) struct Session<'a> {
    pub(crate) cluster: &'a Cluster<'a>,
    pub(crate) policy: &'a Policy,
    pub(crate) now: Time,
    pub(super) context: &'a Context,
    pub(super) observer: &'a dyn Observer,

    pub(crate) working: Working<'a>,
    pub(super) tally: Tally,
    pub(super) budgets: Budgets<'a>,
    pub(crate) scheduler: Option<Scheduler<'a>>,
    pub(super) carry: Carry,
    pub(super) backing_off: HashSet<&'a str>,
    /// By workload and strategy.
    pub(super) cooldowns: HashMap<(&'a str, &'a str), Time>,
    pub(super) unready_nodes: usize,
    /// By owner UID, less evicted pods. Counted when a gate first asks, as is the next.
    pub(super) owned: OnceCell<HashMap<&'a str, usize>>,
    pub(super) replicas: OnceCell<HashMap<String, Replicas>>,

    pub(super) commits: Vec<Commit<'a>>,
    pub(super) keeps: Keeps,
    pub(super) findings: Vec<NodeFinding>,
    warnings: Vec<String>,
    /// The pod that is being explained, and what strategies have said of it.
    pub(crate) subject: Option<(PodId, RefCell<Vec<String>>)>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        cluster: &'a Cluster<'a>,
        policy: &'a Policy,
        now: Time,
        context: &'a Context,
        observer: &'a dyn Observer,
    ) -> Result<Self, PlanError> {
        for profile in &policy.profiles {
            if let Some(Threshold::Class(name)) = &profile.evictor.priority {
                cluster.priority_classes.get("", name).ok_or_else(|| PlanError::UnknownPriorityClass(name.clone()))?;
            }
        }
        let history = &context.history;
        let mut cooldowns = HashMap::default();
        for cooldown in &history.cooldowns {
            let until = cooldowns.entry((cooldown.workload.as_str(), cooldown.strategy.as_str())).or_insert(now);
            *until = Time::from_millis(cooldown.until).max(*until);
        }
        let mut session = Self {
            cluster,
            policy,
            now,
            context,
            observer,
            working: Working::new(cluster),
            tally: Tally::for_policy(policy),
            budgets: Budgets::new(cluster),
            scheduler: None,
            carry: Carry::decode(&context.carry),
            backing_off: history.backing_off.iter().map(String::as_str).collect(),
            cooldowns,
            unready_nodes: cluster.nodes.iter().filter(|node| node.unready).count(),
            owned: OnceCell::new(),
            replicas: OnceCell::new(),
            commits: Vec::new(),
            keeps: Keeps::new(context.brief),
            findings: Vec::new(),
            warnings: Vec::new(),
            subject: None,
        };
        let unreplaced = session.take_up_history();
        if context.detailed || policy.profiles.iter().any(|profile| profile.additions.requires_landing()) {
            let scoring = policy.additions.landing.scoring.unwrap_or_default();
            session.scheduler = Some(Scheduler::new(&mut session.working, &unreplaced, scoring, observer));
        }
        Ok(session)
    }

    /// Counts earlier evictions, and treats their pods as gone. Returns those whose replacement is yet to come.
    fn take_up_history(&mut self) -> Vec<PodView<'a>> {
        let history = &self.context.history;
        let mut charges: Vec<_> = history.charges.iter().collect();
        charges.sort_by_key(|charge| (charge.in_flight, charge.at));
        charges.iter().for_each(|charge| self.tally.add(charge));
        charges.retain(|charge| charge.in_flight || charge.awaited);
        let open: HashMap<&str, &Charge> = charges.iter().map(|&charge| (charge.uid.as_str(), charge)).collect();

        let mut unreplaced = Vec::new();
        for &pod in &self.cluster.pods {
            if pod.uid.is_empty() {
                self.warn(format!("pod {} has no UID, so it is never evicted", pod.to_ref()));
            }
            let charge = (!open.is_empty()).then(|| open.get(&*pod.uid)).flatten();
            match charge {
                Some(charge) => {
                    self.budgets.spend(pod, (charge.in_flight && !charge.background).into());
                    unreplaced.extend((!charge.background && charge.replacement.is_empty()).then_some(pod));
                }
                // The caller has given up on one that is backing off, which frees its slot.
                None if pod.is_evacuating() && !history.ignore_background && !self.backing_off.contains(&*pod.uid) => {
                    self.tally.add(&Tally::charge_for(&pod, self.now));
                }
                None => continue,
            }
            self.working.evict(pod);
            self.carry.hold(&pod.uid);
            if self.context.proposed.is_none() {
                self.keeps.add(pod, None, Obstacle::new(Cause::InFlight, "its eviction is under way"));
            }
        }
        unreplaced
    }

    pub(crate) fn run(&mut self) -> Result<(), PlanError> {
        match &self.context.proposed {
            Some(proposal) => self.vet_proposal(proposal)?,
            None => self.run_strategies(),
        }
        if self.observer.has_left() { Err(PlanError::Cancelled) } else { Ok(()) }
    }

    /// Every profile's deschedule plugins, then every profile's balance plugins. Dry runs come
    /// last of all, so that they take no quota and no room from evictions that will happen.
    fn run_strategies(&mut self) {
        let policy = self.policy;
        let mut steps: Vec<(&Profile, &Step)> =
            policy.profiles.iter().flat_map(|profile| profile.steps.iter().map(move |step| (profile, step))).collect();
        steps.sort_by_key(|(profile, step)| (profile.additions.dry_run, step.plugin.point == Point::Balance));
        let ready = self.cluster.nodes_where(|node| !node.unready && policy.node_selector.matches(node.labels())).len();

        for (profile, Step { plugin, strategy }) in steps {
            if self.observer.has_left() {
                return;
            } else if ready < 2 && plugin.needs_two_nodes {
                self.warn(format!(
                    "{} does not run: it needs two ready, selected nodes, and there are {ready}",
                    plugin.name
                ));
                continue;
            }
            let _span = tracing::info_span!("strategy", otel.name = plugin.name, profile = profile.name).entered();
            let started = Instant::now();
            strategy.run(&mut Planner::new(self, profile, plugin));
            self.observer.ran(&profile.name, plugin.name, started.elapsed());
        }
    }

    fn vet_proposal(&mut self, proposal: &'a Proposal) -> Result<(), PlanError> {
        let named = |profile: &&Profile| proposal.profile.is_empty() || profile.name == proposal.profile;
        let profile = self
            .policy
            .profiles
            .iter()
            .find(named)
            .ok_or_else(|| PlanError::UnknownProfile(proposal.profile.clone()))?;
        let (cluster, mut seen) = (self.cluster, HashSet::default());
        let mut planner = Planner::new(self, profile, &PROPOSED);
        for wanted in proposal.pods.iter().filter(|pod| seen.insert((&pod.namespace, &pod.name, &pod.uid))) {
            match cluster.pod(&wanted.namespace, &wanted.name).filter(|pod| *pod.uid == wanted.uid) {
                Some(pod) => {
                    // Where another scheduler's pod lands is that scheduler's business.
                    let want = if pod.template.scheduler_name.is_empty() { Want::Anywhere } else { Want::Nothing };
                    planner.offer(Offer::new(pod, "Proposed", "proposed by the caller".into()), want);
                }
                None => planner.session.keeps.add_unknown(wanted.clone()),
            }
        }
        Ok(())
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn into_plan(self) -> Plan {
        let evicted: HashSet<PodId> =
            self.commits.iter().filter(|commit| !commit.eviction.dry_run).map(|commit| commit.pod.id).collect();
        let needed = self.policy.needs(self.context.detailed).kinds;
        Plan {
            evictions: self.commits.into_iter().map(|commit| commit.eviction).collect(),
            warnings: self.warnings,
            missing_kinds: needed.difference(&self.cluster.snapshot.kinds).map(|&kind| kind.into()).collect(),
            carry: if self.context.proposed.is_some() { self.context.carry.clone() } else { self.carry.encode() },
            nodes: self.findings,
            ..self.keeps.into_plan(&evicted)
        }
    }
}

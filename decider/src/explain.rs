//! Says what a plan means for one pod or node. It makes the plan itself and reads the answer
//! off that, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};

use reseat_proto::{
    Snapshot, Time,
    v1::{Cause, Eviction, ExplainResponse, Kept, Landing, Level, Motive, NodeFinding, Plan, PodRef},
};

use crate::{
    cluster::{Cluster, NodeId, PodView},
    context::Context,
    error::PlanError,
    observer::Observer,
    planner::Session,
    policy::Policy,
    strategies::{self, Percent},
};

/// What to explain.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// A pod, by namespace and name. It may be gone, if the snapshot holds its events.
    Pod(String, String),
    /// A node.
    Node(String),
}

/// Makes the plan that [`crate::plan`] would, in detail, and says what it means for `subject`.
pub fn explain(
    snapshot: &Snapshot,
    policy: &Policy,
    now: Time,
    context: &Context,
    subject: &Subject,
    observer: &dyn Observer,
) -> Result<ExplainResponse, PlanError> {
    let (cluster, context) = (Cluster::new(snapshot)?, Context { detailed: true, brief: false, ..context.clone() });
    let mut session = Session::new(&cluster, policy, now, &context, observer)?;
    match subject {
        Subject::Node(name) => {
            let node = cluster.node_id(name).ok_or_else(|| PlanError::UnknownSubject(format!("node {name}")))?;
            session.explained_node = Some(node);
            session.run(strategies::run)?;
            Ok(of_node(&cluster, policy, node, session.into_plan()))
        }
        Subject::Pod(namespace, name) => {
            let mut answer = match cluster.pod(namespace, name) {
                Some(pod) => of_pod(session, pod)?,
                None => ExplainResponse::default(),
            };
            let events = snapshot.events.iter().filter(|event| event.namespace == *namespace && event.pod == *name);
            answer.events = events.map(|event| (**event).clone()).collect();
            answer.events.sort_by(|a, b| (a.time, &a.name).cmp(&(b.time, &b.name)));
            let who = if answer.lines.is_empty() { "Evicted" } else { "A pod of this name was evicted" };
            for event in &answer.events {
                let when = event.time.map(|time| format!(" {}", Time::from_seconds(time))).unwrap_or_default();
                answer.lines.push(format!("{who}{when} by {}: {}", event.strategy, event.note));
            }
            match answer.lines.is_empty() {
                true => Err(PlanError::UnknownSubject(format!("pod {namespace}/{name}"))),
                false => Ok(answer),
            }
        }
    }
}

fn of_pod<'a>(mut session: Session<'a>, pod: PodView<'a>) -> Result<ExplainResponse, PlanError> {
    let policy = session.policy;
    let mut standing = Vec::new();
    for profile in &policy.profiles {
        if let Err(obstacle) = session.check_protections(profile, pod) {
            standing.push(format!("Profile {:?} protects it: {}", profile.name, obstacle.message));
        }
        if let Some(obstacle) = session.disqualification(profile, pod) {
            standing.push(format!("Profile {:?} cannot replace it first: {}", profile.name, obstacle.message));
        }
        let left_out = profile.steps.iter().filter(|step| !step.arguments.selects(&pod));
        standing.extend(left_out.map(|step| format!("{}: its arguments leave the pod out", step.plugin.name)));
    }
    standing.extend(session.what_it_lacks(pod));
    session.subject = Some((pod.id, Default::default()));
    session.run(strategies::run)?;
    let notes = session.subject.take().map(|(_, notes)| notes.take()).unwrap_or_default();
    let otherwise = session.what_if_evicted(pod);

    let is_it = |other: &Option<PodRef>| {
        other.as_ref().is_some_and(|other| other.namespace == *pod.namespace && other.name == *pod.name)
    };
    let mut answer = select(session.into_plan(), is_it, &pod.node);
    let place = if pod.node.is_empty() { "unscheduled".into() } else { format!("on {}", pod.node) };
    let mut lines = vec![format!("Pod {} of {}, {place}", pod.to_ref(), pod.workload())];
    for Eviction { motive, dry_run, replace_first, .. } in &answer.evictions {
        lines.push(format!(
            "Would be evicted{} by {}",
            if *dry_run { ", were its profile no dry run," } else { "" },
            because(motive)
        ));
        if *replace_first {
            lines.push("It is replaced first: it goes only once its replacement is Ready".into());
        }
    }
    for Kept { motive, obstacle, .. } in &answer.kept {
        if motive.is_some() {
            lines.push(format!("Wanted by {}", because(motive)));
        }
        lines.extend(obstacle.iter().map(|obstacle| format!("Kept: {}", obstacle.message)));
    }
    if let Some(mark) = pod.detached_mark() {
        lines.push(format!(
            "Detached by {}: it goes once its replacement is Ready, or is put back at {}",
            mark.strategy, mark.deadline
        ));
    }
    if answer.evictions.is_empty() && answer.kept.is_empty() && !pod.node.is_empty() {
        lines.push("Stays: no strategy wants it evicted".into());
    }
    lines.extend(standing.into_iter().chain(notes).map(|line| format!("  {line}")));
    lines.extend(answer.findings.iter().map(|finding| match finding.gauges[..] {
        [] => format!("  {}, of its node: {}", finding.strategy, finding.note),
        _ => format!("  {}: its node is {}", finding.strategy, standing_of(finding)),
    }));
    answer.landing = answer.evictions.first().map_or(otherwise, |eviction| eviction.landing.as_deref().cloned());
    lines.extend(answer.landing.iter().flat_map(|landing| landing_lines(landing, !answer.evictions.is_empty())));
    Ok(ExplainResponse { lines, ..answer })
}

fn landing_lines(landing: &Landing, is_planned: bool) -> impl Iterator<Item = String> {
    let subject = if is_planned { "Its replacement" } else { "If it were evicted, its replacement" };
    let more = landing.candidate_count as usize - landing.candidates.len().min(5);
    let nodes = landing.candidates.iter().take(5).map(String::as_str).collect::<Vec<_>>().join(" or ");
    let place = match (nodes.is_empty(), more) {
        (true, _) if landing.doubt.is_some() => None,
        (true, _) => Some(format!("{subject} would wait for a new node")),
        (_, 0) => Some(format!("{subject} would land on {nodes}")),
        _ => Some(format!("{subject} would land on {nodes} or one of {more} more")),
    };
    let lead = if is_planned { "But" } else { "If it were evicted," };
    place.into_iter().chain(landing.doubt.iter().map(move |doubt| format!("{lead} {}", doubt.message)))
}

fn because(motive: &Option<Motive>) -> String {
    let motive = motive.clone().unwrap_or_default();
    format!("{} (profile {:?}, score {:.2}): {}", motive.strategy, motive.profile, motive.score, motive.message)
}

fn select(plan: Plan, is_wanted: impl Fn(&Option<PodRef>) -> bool, node: &str) -> ExplainResponse {
    ExplainResponse {
        evictions: plan.evictions.into_iter().filter(|eviction| is_wanted(&eviction.pod)).collect(),
        kept: plan.kept.into_iter().filter(|kept| is_wanted(&kept.pod)).collect(),
        findings: plan.nodes.into_iter().filter(|finding| finding.node == node).collect(),
        ..ExplainResponse::default()
    }
}

fn standing_of(finding: &NodeFinding) -> String {
    let gauges = finding.gauges.iter().map(|gauge| {
        let bound = gauge.target.filter(|_| finding.level() != Level::Under).unwrap_or(gauge.threshold);
        format!(
            "{} {} {} {}",
            gauge.resource,
            Percent(gauge.used),
            if gauge.used > bound { ">" } else { "≤" },
            Percent(bound)
        )
    });
    let level = match finding.level() {
        Level::Under => "underused",
        Level::Over => "over target",
        Level::Within | Level::Unspecified => "in range",
    };
    let note = if finding.note.is_empty() { String::new() } else { format!("; {}", finding.note) };
    format!("{level}: {}{note}", gauges.collect::<Vec<_>>().join(", "))
}

fn of_node(cluster: &Cluster<'_>, policy: &Policy, id: NodeId, plan: Plan) -> ExplainResponse {
    let node = cluster.nodes[id];
    let arriving = plan
        .evictions
        .iter()
        .filter(|eviction| eviction.landing.as_ref().is_some_and(|landing| landing.node == node.name))
        .count();
    let answer = select(plan, |pod| pod.as_ref().is_some_and(|pod| pod.node == node.name), &node.name);
    let pods = cluster.pods_on(id).filter(|pod| !pod.terminal).count();
    let mut lines = vec![format!(
        "Node {}: {pods} pods, of which {} would be evicted; {arriving} would arrive",
        node.name,
        answer.evictions.len()
    )];
    if node.unready {
        lines.push("It is not ready, so only RemoveStuckPods looks at it".into());
    }
    if node.unschedulable {
        lines.push("It is cordoned".into());
    }
    lines.extend(node.taints.iter().map(|taint| format!("It has the taint {}:{}", taint.key, taint.effect)));
    if cluster.doubtful.contains(id) {
        lines.push("It or one of its pods could not be read, so its usage is not known".into());
    }
    let unselected = policy.profiles.iter().filter(|profile| !policy.selects_node(profile, node));
    lines.extend(unselected.map(|profile| format!("Profile {:?} does not select it", profile.name)));
    lines.extend(answer.findings.iter().map(|finding| match finding.gauges[..] {
        [] => format!("{}: {}", finding.strategy, finding.note),
        _ => format!("{} finds it {}", finding.strategy, standing_of(finding)),
    }));

    // Shares are of the resource that is furthest over its target, or else of cpu.
    let gauges =
        answer.findings.iter().filter(|finding| finding.level() == Level::Over).flat_map(|finding| &finding.gauges);
    let fullest =
        gauges.filter(|gauge| node.allocatable().get(&gauge.resource) > 0).max_by(|a, b| a.used.total_cmp(&b.used));
    let resource = fullest.map_or("cpu", |gauge| &gauge.resource);
    let evicted = answer.evictions.iter().map(|one| {
        (&one.pod, &one.workload, format!("evicted by {}", one.motive.clone().unwrap_or_default().strategy))
    });
    let kept = answer
        .kept
        .iter()
        .map(|one| (&one.pod, &one.workload, format!("kept: {}", one.obstacle.clone().unwrap_or_default().message)));
    let (mut rows, mut seen) = (BTreeMap::<_, (i64, usize)>::new(), foldhash::HashSet::default());
    for (pod, workload, fate) in evicted.chain(kept) {
        let Some(pod) =
            pod.as_ref().and_then(|pod| cluster.pod(&pod.namespace, &pod.name)).filter(|pod| seen.insert(pod.id))
        else {
            continue;
        };
        let who = if pod.controller().is_some() { format!("{}/{workload}", pod.namespace) } else { "bare pods".into() };
        let row = rows.entry((who, fate)).or_default();
        *row = (row.0.saturating_add(pod.requests().get(resource)), row.1 + 1);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|&(_, (amount, _))| std::cmp::Reverse(amount));
    let width = rows.iter().map(|((who, _), _)| who.chars().count()).max().unwrap_or(0).min(80);
    if !rows.is_empty() {
        lines.push(format!("Pods that a strategy wants gone, with their share of its {resource}:"));
    }
    for ((who, fate), (amount, pods)) in rows {
        let share = Percent(amount as f64 * 100.0 / node.allocatable().get(resource).max(1) as f64).to_string();
        lines.push(format!("{share:>7} {pods:>3}  {who:<width$}  {fate}"));
    }
    let causes: BTreeSet<_> = answer.kept.iter().filter_map(|kept| Some(kept.obstacle.as_ref()?.cause())).collect();
    let remedies: BTreeSet<_> = causes.into_iter().filter_map(remedy).collect();
    if !remedies.is_empty() {
        lines.push("What would let them go:".into());
        lines.extend(remedies.into_iter().map(|remedy| format!("  {remedy}")));
    }
    ExplainResponse { lines, ..answer }
}

/// What a person could change, for an obstacle that does not pass by itself.
fn remedy(cause: Cause) -> Option<&'static str> {
    Some(match cause {
        Cause::NoOwner => "Delete a pod that has no owner, or give it a controller.",
        Cause::Priority => "Raise the DefaultEvictor's priorityThreshold.",
        Cause::LocalStorage => {
            "List a volume that may be lost under reseat.ignoreLocalVolumes, or annotate its pod descheduler.alpha.kubernetes.io/evict."
        }
        Cause::VolumeClaim => "Narrow the protection PodsWithPVC to the storage classes that need it.",
        Cause::OptedOut => "Ask the pod's owner to remove its opt-out annotation.",
        Cause::NotSelected => "Widen the policy's namespaces or selectors.",
        Cause::LastReadyReplica | Cause::MinReplicas => {
            "Give the workload another replica, or turn on reseat.replaceFirst."
        }
        Cause::Budget => "Have the disruption budget allow one eviction, by another replica or a lower minAvailable.",
        Cause::SeveralBudgets => "Change the disruption budgets so that only one covers each pod.",
        Cause::JobRunning => "Wait for the Job to finish.",
        Cause::NoNodeFits | Cause::WouldBePending | Cause::WouldPreempt | Cause::WouldNotRun => {
            "Make room on a node that the pod can run on, or loosen its rules."
        }
        Cause::WouldReturn | Cause::WouldNotHelp => {
            "Loosen what draws the pod to its node. If nothing does but room, turn on reseat.landing.steer."
        }
        _ => return None,
    })
}

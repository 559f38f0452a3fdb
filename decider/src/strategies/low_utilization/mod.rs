//! Offers pods from nodes above their target, while nodes below their threshold have room.

mod loads;

use foldhash::HashMap;
use reseat_proto::{
    Pod,
    v1::{Cause, Diagnostic, Kind, Level, NodeFinding, Resources},
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::loads::Loads;
use super::{
    Strategy,
    shared::utilization::{self, Headroom, NodeUsage, Percent, Scale, Thresholds},
};
use crate::{
    cluster::{Cluster, NodeId, Placement},
    gates::keep_if,
    planner::{Offer, Planner, Verdict, Want},
    policy::Needs,
    policy::{Arguments, Place, Plugin, Point, Providers, hints, selector::NameFilter},
};

/// The one resource that a Prometheus query measures.
const METRIC: &str = "MetricResource";

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LowUtilization {
    /// Required. A node at or below all of these is underused.
    thresholds: Thresholds,
    /// Required. A node above any of these is overused.
    target_thresholds: Thresholds,
    /// Take both as distances from the mean of all nodes.
    use_deviation_thresholds: bool,
    /// Act only if more nodes than this are underused.
    number_of_nodes: i64,
    /// Only exclude is supported.
    evictable_namespaces: NameFilter,
    eviction_limits: Limits,
    /// Measure real usage, not requests.
    metrics_utilization: Option<Metrics>,
    #[serde(skip)]
    source: Source,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Limits {
    /// The most that this plugin takes from one node in one plan.
    node: Option<usize>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Metrics {
    /// KubernetesMetrics or Prometheus.
    source: String,
    prometheus: Option<Query>,
    /// Deprecated: use source KubernetesMetrics.
    metrics_server: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Query {
    /// Gives a value from 0 to 1 for each node, with its name as the instance label.
    query: String,
}

#[derive(Debug, Default, PartialEq)]
enum Source {
    #[default]
    Requests,
    Kubernetes,
    Prometheus(String),
    /// Upstream loads such a policy, and the plugin does nothing.
    Unusable,
}

impl Source {
    fn of(metrics: &Metrics, place: &Place<'_>, providers: Providers) -> Result<Self, Diagnostic> {
        let unusable = |problem: &str| {
            place.warn(format_args!("{problem}. Until then this plugin evicts nothing"));
            Ok(Self::Unusable)
        };
        let provided = |is_there, name: &str, source| match is_there {
            true => Ok(source),
            false => unusable(&format!("add a {name} source to the top-level metricsProviders")),
        };
        match (metrics.source.as_str(), metrics.metrics_server) {
            ("KubernetesMetrics", true) => {
                Err(place.get("metricsServer").error("this deprecated key repeats source: remove it"))
            }
            ("KubernetesMetrics", _) if metrics.prometheus.is_some() => {
                Err(place.get("prometheus").error("this needs source: Prometheus"))
            }
            ("Prometheus", server) => {
                let query = metrics.prometheus.as_ref().map(|prometheus| prometheus.query.clone()).unwrap_or_default();
                place.get("prometheus.query").require(!query.is_empty(), "give a query")?;
                place.get("metricsServer").require(!server, "this contradicts source: remove it")?;
                provided(providers.prometheus, "Prometheus", Self::Prometheus(query))
            }
            ("KubernetesMetrics", _) | (_, true) => {
                provided(providers.kubernetes, "KubernetesMetrics", Self::Kubernetes)
            }
            (other, _) => unusable(&format!(
                "unknown source {other:?}: {}",
                hints::choose(other, &["KubernetesMetrics", "Prometheus"])
            )),
        }
    }

    fn of_node(&self, placement: &Placement<'_>, node: NodeId, resources: &[&str]) -> Option<NodeUsage> {
        let (cluster, requested) = (placement.cluster, &placement.requested[node]);
        let name = &cluster.nodes[node].name;
        match self {
            Self::Prometheus(query) => {
                let result = cluster.snapshot.query_results.iter().find(|result| result.query == *query)?;
                let share = result.nodes.get(name).filter(|share| (0.0..=1.0).contains(*share))?;
                Some(NodeUsage { node, used: vec![(share * 100.0) as i64], capacity: vec![100] })
            }
            Self::Requests if !cluster.doubtful.contains(node) => {
                Some(NodeUsage::requested(placement, node, resources))
            }
            Self::Kubernetes if resources.len() == 3 => {
                let measured = cluster.node_metrics.get("", name)?.usage.as_ref()?;
                let used = utilization::each(&Resources { pods: requested.pods, ..measured.clone() }, resources);
                Some(NodeUsage { used, ..NodeUsage::requested(placement, node, resources) })
            }
            _ => None,
        }
    }

    fn of_pod(&self, cluster: &Cluster<'_>, pod: &Pod, resources: &[&str]) -> Option<Vec<i64>> {
        let mut measured = Resources { pods: 1, ..Resources::default() };
        if *self == Self::Kubernetes {
            for container in &cluster.pod_metrics.get(&pod.namespace, &pod.name)?.containers {
                measured.add(container.usage.as_ref()?, 1);
            }
        }
        let amounts = if *self == Self::Requests { pod.requests() } else { &measured };
        Some(utilization::each(amounts, resources))
    }

    /// Of all nodes, since the scheduler may pick one that the profile does not select.
    fn loads(&self, placement: &Placement<'_>, resources: &[&str]) -> Loads {
        let nodes = || (0..placement.cluster.nodes.len()).map(NodeId::new);
        let mut loads = Loads::new(resources.len(), nodes().map(|node| self.of_node(placement, node, resources)));
        if *self == Self::Requests {
            nodes().for_each(|node| loads.add(node, &utilization::each(&placement.arriving[node], resources), 1));
        }
        loads
    }

    fn noun(&self) -> &'static str {
        if *self == Self::Requests { "requests" } else { "usage" }
    }
}

/// One run over the cluster.
struct Pass<'s, 'a> {
    args: &'s LowUtilization,
    scale: Scale<'s>,
    /// By node.
    usages: Vec<Option<NodeUsage>>,
    headroom: Headroom<'a>,
    loads: Loads,
}

impl<'a> Pass<'_, 'a> {
    /// `taken` pods have left the node in this interval already, and count against `evictionLimits`.
    fn relieve(&mut self, planner: &mut Planner<'_, 'a>, mut usage: NodeUsage, taken: usize) {
        let (args, target) = (self.args, usage.amounts(&self.scale.high));
        // A query says nothing of single pods, so one pod a node goes unless the policy says otherwise.
        let unset = if matches!(args.source, Source::Prometheus(_)) { 1 } else { usize::MAX };
        let mut allowed = args.eviction_limits.node.unwrap_or(unset).saturating_sub(taken);
        for (pod, screening) in utilization::candidates(planner, usage.node) {
            let over = (0..target.len()).filter(|&at| usage.used[at] > target[at]);
            let Some(worst) = over.max_by(|&a, &b| usage.percent(a).total_cmp(&usage.percent(b))) else { return };
            if allowed == 0 || self.headroom.exhausted().is_some() {
                return;
            }
            let (used, most) = (usage.percent(worst), self.scale.high.get(worst).copied().unwrap_or(100.0));
            let message =
                format!("{} {} {} > {}", self.scale.resources[worst], args.source.noun(), Percent(used), Percent(most));
            let amounts = args.source.of_pod(planner.cluster(), &pod, &self.scale.resources);
            let offer = Offer::new(pod, "NodeOverused", message)
                .measuring(used, most)
                .provided(keep_if(
                    !args.selects(&pod),
                    Cause::NotSelected,
                    || "evictableNamespaces excludes its namespace",
                ))
                .provided(self.headroom.admits(&pod))
                .provided(keep_if(amounts.is_none(), Cause::NoMetrics, || "it has no metrics"));
            let amounts = amounts.unwrap_or_default();
            match planner.decide(
                offer,
                screening,
                Want::Elsewhere(&|_, _, node| self.loads.overloads(node, &amounts, &self.scale)),
            ) {
                Verdict::Evicted { landing } => {
                    allowed -= 1;
                    utilization::subtract(&mut usage.used, &amounts);
                    self.headroom.take(&amounts);
                    self.usages[usage.node] = Some(usage.clone());
                    self.loads.add(usage.node, &amounts, -1);
                    landing.into_iter().for_each(|node| self.loads.add(node, &amounts, 1));
                }
                verdict if verdict.closes_node() => return,
                Verdict::Kept(_) => {}
            }
        }
    }
}

impl LowUtilization {
    fn scale<'s>(&self, resources: Vec<&'s str>, usages: &[NodeUsage]) -> Scale<'s> {
        let percents = |thresholds: &Thresholds, sign: f64| {
            let each = thresholds.0.values().enumerate().map(|(at, &percent)| {
                let mean = usages.iter().map(|usage| usage.percent(at)).sum::<f64>() / usages.len() as f64;
                if self.use_deviation_thresholds { (mean + sign * percent).clamp(0.0, 100.0) } else { percent }
            });
            each.collect()
        };
        Scale { resources, low: percents(&self.thresholds, -1.0), high: percents(&self.target_thresholds, 1.0) }
    }

    fn measure(&self, planner: &mut Planner<'_, '_>, resources: &[&str]) -> Vec<NodeUsage> {
        let measured =
            planner.nodes().iter().map(|node| self.source.of_node(planner.placement(), node, resources).ok_or(node));
        let (usages, unknown): (Vec<_>, Vec<_>) = measured.partition(Result::is_ok);
        if let Some(&Err(node)) = unknown.first() {
            let name = &planner.cluster().nodes[node].name;
            planner.warn(format_args!(
                "{} node(s) are left out, {name} among them, because their usage is not known",
                unknown.len()
            ));
        }
        usages.into_iter().flatten().collect()
    }
}

impl Arguments for LowUtilization {
    fn check(&mut self, args: &Place<'_>, providers: Providers) -> Result<(), Diagnostic> {
        utilization::check_namespaces(&self.evictable_namespaces, args)?;
        let (low, high, targets) = (&self.thresholds, &self.target_thresholds, args.get("targetThresholds"));
        low.check(&args.get("thresholds"))?;
        high.check(&targets)?;
        targets.require(low.0.keys().eq(high.0.keys()), "list the same resources here as in thresholds")?;
        for ((resource, low), high) in low.0.iter().zip(high.0.values()).filter(|_| !self.use_deviation_thresholds) {
            targets
                .require(low <= high, format_args!("{resource} is {high}, below its threshold of {low}: swap them"))?;
        }
        if let Some(metrics) = &self.metrics_utilization {
            let is_metric = metrics.source != "Prometheus" || low.0.keys().eq([METRIC]);
            args.get("thresholds")
                .require(is_metric, format_args!("with Prometheus, the only resource is {METRIC}"))?;
            self.source = Source::of(metrics, &args.get("metricsUtilization"), providers)?;
        }
        Ok(())
    }

    fn selects(&self, pod: &Pod) -> bool {
        self.evictable_namespaces.allows_namespace_of(pod)
    }

    fn needs(&self, needs: &mut Needs) {
        match &self.source {
            Source::Kubernetes => needs.kinds.extend([Kind::NodeMetrics, Kind::PodMetrics]),
            Source::Prometheus(query) => needs.queries.extend([query.clone()]),
            Source::Requests | Source::Unusable => {}
        }
    }
}

impl Strategy for LowUtilization {
    const PLUGIN: Plugin = Plugin::new::<Self>("LowNodeUtilization", Point::Balance);

    fn run(&self, planner: &mut Planner<'_, '_>) {
        let cluster = planner.cluster();
        let resources =
            if matches!(self.source, Source::Prometheus(_)) { vec![METRIC] } else { self.thresholds.with_basics() };
        let usages = self.measure(planner, &resources);
        let scale = self.scale(resources, &usages);
        let level = |usage: &NodeUsage| match (
            usage.is_within(&scale.low) && cluster.uncordoned.contains(usage.node),
            usage.is_within(&scale.high),
        ) {
            (true, _) => Level::Under,
            (_, true) => Level::Within,
            _ => Level::Over,
        };
        let under = || usages.iter().filter(|usage| level(usage) == Level::Under);
        let idle = match under().count() {
            0 => Some("no node is underused".into()),
            count if count as i64 <= self.number_of_nodes => {
                Some(format!("{count} node(s) are underused, not more than numberOfNodes"))
            }
            _ => None,
        };
        let mut over: Vec<_> = usages.iter().filter(|usage| level(usage) == Level::Over).cloned().collect();
        over.sort_by_key(|usage| std::cmp::Reverse(usage.raw_sum()));
        let levels: Vec<_> = usages.iter().map(level).collect();
        let headroom = Headroom::new(cluster, under(), &scale);
        let mut by_node = vec![None; planner.cluster().nodes.len()];
        usages.iter().for_each(|usage| by_node[usage.node] = Some(usage.clone()));
        let loads = self.source.loads(planner.placement(), &scale.resources);
        let mut pass = Pass { args: self, scale, usages: by_node, headroom, loads };

        let mut taken = HashMap::<NodeId, usize>::default();
        planner.recently_relieved().for_each(|node| *taken.entry(node).or_default() += 1);
        for usage in over.into_iter().filter(|_| idle.is_none()) {
            let taken = taken.get(&usage.node).copied().unwrap_or(0);
            // Real usage lags behind evictions, so by it a node is relieved at most once an interval.
            if taken == 0 || self.source == Source::Requests {
                pass.relieve(planner, usage, taken);
            }
        }
        let full = || {
            Some(format!(
                "the underused nodes have no more room for {}",
                pass.scale.resources[pass.headroom.exhausted()?]
            ))
        };
        let note = idle.or_else(full).unwrap_or_default();
        planner.report(usages.iter().zip(levels).map(|(usage, level)| {
            let is_left_over = level == Level::Over
                && pass.usages[usage.node].as_ref().is_some_and(|now| !now.is_within(&pass.scale.high));
            let finding = usage.finding(cluster, level, &pass.scale, if is_left_over { &note } else { "" });
            NodeFinding { measured: self.source != Source::Requests, ..finding }
        }));
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn balancing(more: &str) -> PolicyText {
        policy("LowNodeUtilization", &format!("{{thresholds: {{cpu: 20}}, targetThresholds: {{cpu: 50}}, {more}}}"))
    }

    fn hot() -> Node {
        node("hot").pods((0..8).map(|n| pod(&format!("p{n}")).cpu(1000).priority(10 - n)))
    }

    #[test]
    fn brings_a_node_to_its_target_lowest_priority_first() {
        let plan = cluster([hot(), node("idle")]).plan(balancing(""));
        assert_eq!(plan.evicted(), ["p5", "p6", "p7"]);
        assert_eq!(plan.motive("p7").message, "cpu requests 80% > 50%");
    }

    #[test]
    fn stops_when_the_underused_nodes_are_full() {
        assert_eq!(cluster([hot(), node("idle").cpu(4)]).plan(balancing("")).evicted().len(), 2);
        assert_eq!(cluster([hot(), node("idle").cordoned()]).plan(balancing("")).evicted(), NONE);
        assert_eq!(cluster([hot(), node("idle")]).plan(balancing("numberOfNodes: 1")).evicted(), NONE);
        assert_eq!(cluster([hot(), node("idle")]).plan(balancing("evictionLimits: {node: 1}")).evicted(), ["p7"]);
    }

    #[test]
    fn the_node_limit_spans_the_plans_of_an_interval() {
        let mut context = crate::Context::default();
        let charge = reseat_proto::v1::Charge { node: "hot".into(), this_interval: true, ..Default::default() };
        context.history.charges.push(charge);
        let plan = cluster([hot(), node("idle")]).plan_with(balancing("evictionLimits: {node: 2}"), NOON, &context);
        assert_eq!(plan.evicted(), ["p7"]);
    }

    #[test]
    fn deviation_thresholds_follow_the_mean() {
        let args = "{thresholds: {cpu: 10}, targetThresholds: {cpu: 20}, useDeviationThresholds: true}";
        assert_eq!(cluster([hot(), node("idle")]).plan(policy("LowNodeUtilization", args)).evicted().len(), 2);
    }

    #[test]
    fn a_node_without_metrics_is_left_out_and_so_is_a_pod() {
        let pods = [pod("measured").using(3000, 1), pod("a-silent")];
        let cluster = cluster([node("hot").using(7000).pods(pods), node("idle").using(0), node("silent")]);
        let plan = cluster.plan(balancing("metricsUtilization: {source: KubernetesMetrics}").with(KUBERNETES_METRICS));
        assert_eq!((plan.evicted(), plan.kept("a-silent")), (vec!["measured".into()], Some(Cause::NoMetrics)));
        assert!(plan.warnings[0].contains("silent among them"));
    }

    #[test]
    fn with_landing_it_passes_over_pods_that_cannot_use_the_idle_node() {
        let pods = [
            replicas("a-pinned", 5, |pod| pod.cpu(1000).selecting(HOST, "hot")),
            vec![pod("free").cpu(1000), pod("huge").cpu(3000)],
        ];
        let plan = cluster([node("hot").pods(pods.concat()), node("idle").cpu(6)]).plan(balancing("").landing());
        assert_eq!(plan.landings(), [("free", "idle")]);
        assert_eq!((plan.kept("a-pinned-0"), plan.kept("huge")), (Some(Cause::WouldReturn), Some(Cause::WouldNotHelp)));
    }
}

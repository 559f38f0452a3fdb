//! Offers the pods of underused nodes, emptiest first, so that an autoscaler can remove those.

use reseat_proto::{
    Pod,
    v1::{Cause, Diagnostic, Level},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Strategy,
    shared::{
        self,
        utilization::{self, Headroom, NodeUsage, Percent, Scale, Thresholds},
    },
};
use crate::{
    cluster::{NodeId, Placement, PodView},
    gates::{is_daemon, is_static, keep_if},
    planner::{Offer, Planner, Want},
    policy::{Arguments, Place, Plugin, Point, Providers, selector::NameFilter},
};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HighUtilization {
    /// Required. A node at or below all of these is drained.
    thresholds: Thresholds,
    /// Act only if more nodes than this are underused.
    number_of_nodes: i64,
    /// Only exclude is supported.
    evictable_namespaces: NameFilter,
    eviction_modes: Vec<Mode>,
}

#[derive(Debug, Deserialize, JsonSchema)]
enum Mode {
    /// Evict only pods that request one of the resources in thresholds.
    OnlyThresholdingResources,
}

/// Whether the pod would keep its node from being removed.
fn occupies(pod: &Pod) -> bool {
    !is_daemon(pod) && !is_static(pod) && !pod.state.terminating && !pod.is_terminal()
}

fn is_empty(placement: &Placement<'_>, _: PodView<'_>, node: NodeId) -> Option<String> {
    let is_occupied = placement.arriving[node].pods > 0
        || placement.cluster.pods_on(node).any(|pod| occupies(&pod) && !placement.is_evicted(pod));
    (!is_occupied).then(|| "which is empty".into())
}

impl HighUtilization {
    fn offer<'a>(&self, pod: PodView<'a>, usage: &NodeUsage, scale: &Scale<'_>) -> Offer<'a> {
        let slack = |&at: &usize| scale.low[at] - usage.percent(at);
        let closest = (0..scale.low.len()).min_by(|a, b| slack(a).total_cmp(&slack(b))).unwrap_or(0);
        let (used, threshold) = (usage.percent(closest), scale.low[closest]);
        let requests_one =
            || self.thresholds.0.keys().any(|resource| resource != "pods" && pod.requests().get(resource) > 0);
        Offer::new(
            pod,
            "NodeUnderused",
            format!("{} requests {} ≤ {}", scale.resources[closest], Percent(used), Percent(threshold)),
        )
        .measuring(used, threshold)
        .provided(keep_if(!self.selects(&pod), Cause::NotSelected, || "evictableNamespaces excludes its namespace"))
        .provided(keep_if(
            !self.eviction_modes.is_empty() && !requests_one(),
            Cause::NotSelected,
            || "it requests no resource in thresholds",
        ))
    }

    /// Upstream's way: as many pods as the other nodes' pooled room allows.
    fn thin<'a>(
        &self,
        planner: &mut Planner<'_, 'a>,
        usage: &NodeUsage,
        scale: &Scale<'_>,
        headroom: &mut Headroom<'a>,
    ) -> Result<(), String> {
        for (pod, screening) in utilization::candidates(planner, usage.node) {
            if let Some(resource) = headroom.exhausted() {
                return Err(format!("the other nodes have no more room for {}", scale.resources[resource]));
            }
            let verdict = planner.decide(
                self.offer(pod, usage, scale).provided(headroom.admits(&pod)),
                screening,
                Want::Elsewhere(&is_empty),
            );
            if verdict.is_evicted() {
                headroom.take(&utilization::each(pod.requests(), &scale.resources));
            } else if verdict.closes_node() {
                break;
            }
        }
        Ok(())
    }

    /// With landing: the whole node or nothing, and never one that receives pods.
    fn drain(&self, planner: &mut Planner<'_, '_>, usage: &NodeUsage, scale: &Scale<'_>) -> Result<(), String> {
        if planner.placement().arriving[usage.node].pods > 0 {
            return Err("it receives pods from other nodes".into());
        }
        let mut pods = planner.pods_on(usage.node);
        pods.retain(|pod| occupies(pod));
        shared::by_priority(&mut pods);
        planner.all_or_nothing(|planner| {
            let staying = pods
                .into_iter()
                .find(|&pod| !planner.offer(self.offer(pod, usage, scale), Want::Elsewhere(&is_empty)).is_evicted());
            staying.map_or(Ok(()), |pod| Err(format!("the node cannot be emptied, because {} stays", pod.to_ref())))
        })
    }
}

impl Arguments for HighUtilization {
    fn check(&mut self, args: &Place<'_>, _: Providers) -> Result<(), Diagnostic> {
        utilization::check_namespaces(&self.evictable_namespaces, args)?;
        self.thresholds.check(&args.get("thresholds"))
    }

    fn selects(&self, pod: &Pod) -> bool {
        self.evictable_namespaces.allows_namespace_of(pod)
    }
}

impl Strategy for HighUtilization {
    const PLUGIN: Plugin = Plugin::new::<Self>("HighNodeUtilization", Point::Balance);

    fn run(&self, planner: &mut Planner<'_, '_>) {
        let cluster = planner.cluster();
        let scale = Scale {
            resources: self.thresholds.with_basics(),
            low: self.thresholds.0.values().copied().collect(),
            high: Vec::new(),
        };
        let usages = planner.nodes().iter().filter(|&node| !cluster.doubtful.contains(node));
        let usages = usages.map(|node| NodeUsage::requested(planner.placement(), node, &scale.resources));
        let (mut under, others): (Vec<_>, Vec<_>) = usages.partition(|usage| usage.is_within(&scale.low));
        under.sort_by_key(NodeUsage::raw_sum);
        let mut headroom =
            Headroom::new(cluster, others.iter().filter(|usage| cluster.uncordoned.contains(usage.node)), &scale);

        let notes = under.iter().map(|usage| match planner.requires_landing() {
            _ if under.len() as i64 <= self.number_of_nodes => {
                Err("not more nodes than numberOfNodes are underused".into())
            }
            true => self.drain(planner, usage, &scale),
            false => self.thin(planner, usage, &scale, &mut headroom),
        });
        let notes: Vec<_> = notes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        planner
            .report(under.iter().zip(&notes).map(|(usage, note)| usage.finding(cluster, Level::Under, &scale, note)));
        planner.report(others.iter().map(|usage| usage.finding(cluster, Level::Within, &scale, "")));
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn packing() -> PolicyText {
        policy("HighNodeUtilization", "{thresholds: {cpu: 20}}")
    }

    fn busy() -> Node {
        node("busy").pods([pod("base").cpu(6000)])
    }

    #[test]
    fn drains_underused_nodes_unless_all_are() {
        let light = |name| node(name).pods([pod(name).cpu(500)]);
        assert_eq!(cluster([busy(), light("a"), light("b")]).plan(packing()).evicted(), ["a", "b"]);
        assert_eq!(cluster([light("a"), light("b")]).plan(packing()).evicted(), NONE);
    }

    #[test]
    fn with_landing_it_needs_a_scheduler_that_packs() {
        let cluster =
            cluster([busy(), node("light").pods([pod("web").cpu(500), pod("agent").owner("DaemonSet", "agent")])]);
        assert_eq!(cluster.plan(packing().landing()).kept("web"), Some(Cause::WouldReturn));
        let plan = cluster.plan(packing().with("reseat: {landing: {require: true, scoring: MostAllocated}}"));
        assert_eq!(plan.landings(), [("web", "busy")]);
    }

    #[test]
    fn with_landing_one_pod_that_must_stay_keeps_the_rest_and_refunds_the_limit() {
        let cluster = cluster([
            busy(),
            node("mixed").pods([pod("web").cpu(100), pod("z-bare").cpu(100).bare()]),
            node("plain").pods([pod("api").cpu(900), pod("job").cpu(900)]),
        ]);
        let plan = cluster.plan(
            packing().with("maxNoOfPodsToEvictTotal: 2\nreseat: {landing: {require: true, scoring: MostAllocated}}"),
        );
        assert_eq!(plan.evicted(), ["api", "job"]);
        assert_eq!((plan.kept("web"), plan.kept("z-bare")), (Some(Cause::AllOrNothing), Some(Cause::NoOwner)));
    }
}

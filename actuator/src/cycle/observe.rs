//! What follows from a change in the cluster: for the ledger, for the next plan, and for the metrics.

use reseat_proto::{
    Object, Pod,
    v1::{Fate, Kind},
};

use super::{Engine, apply::outcome, schedule::COALESCE};
use crate::{
    ledger::{Judgement, Landed, News},
    metrics::Subject,
    mirror::{Change, Update, as_budget, as_pod},
};

impl Engine {
    pub(super) fn observe(&mut self, kind: Kind, update: Update) {
        let Self { mirror, ledger, schedule, conduct, needs, planning, was_live, .. } = self;
        // In a busy cluster labels change all the time, so those plans get at most a third of the time.
        let (now, label_delay) = (crate::now(), schedule.planning_time * 2);
        let has_broken = mirror.apply(kind, update, |&Change { before, after }| match before.or(after) {
            Some(Object::Pod(_)) => {
                let [before, after] = [before, after].map(|object| object.and_then(as_pod).map(|pod| &**pod));
                ledger.observe(before, after, now);
                if needs.labels && *was_live && before.map(placement) != after.map(placement) {
                    schedule.trigger(label_delay);
                }
            }
            Some(Object::Node(_) | Object::Namespace(_)) if *was_live => {
                if needs.labels && before.map(labels) != after.map(labels) {
                    schedule.trigger(COALESCE);
                }
                conduct
                    .on_node_change
                    .filter(|_| kind == Kind::Node)
                    .into_iter()
                    .for_each(|settle| schedule.node_changed(settle));
            }
            Some(Object::PodDisruptionBudget(budget)) => {
                let allowed = |object: Option<&Object>| {
                    object
                        .and_then(as_budget)
                        .map_or(i32::MAX, |budget| if budget.outdated { 0 } else { budget.disruptions_allowed })
                };
                // A plan that is being made may be about to keep pods for it.
                let is_awaited = planning.is_some()
                    || schedule.awaited_budgets.contains(&(budget.namespace.clone(), budget.name.clone()));
                let is_freed = allowed(after) > 0
                    && (ledger.holds.budget_changed(&budget.namespace, &budget.name)
                        || is_awaited && allowed(after) > allowed(before));
                if conduct.on_budget_freed && is_freed {
                    schedule.trigger(COALESCE);
                }
            }
            _ => {}
        });
        if has_broken {
            self.drop_plans("a watch is broken");
            self.callers.refuse_waiting("a watch is broken");
            self.next_tick = tokio::time::Instant::now();
        }
    }

    pub(super) fn report_news(&mut self) {
        for (entry, news) in self.ledger.take_news() {
            if !self.is_leading() {
                continue;
            }
            let (pod, strategy) = (entry.pod().to_string(), &entry.strategy);
            let frees_a_slot = match news {
                News::Replaced => true,
                News::Judged(Judgement { landed, node, as_predicted, helped, .. }) => {
                    if !helped {
                        self.storage.hurry();
                    }
                    let result = match landed {
                        Landed::Moved => "moved",
                        Landed::Returned => "returned",
                        Landed::Pending => "pending",
                    };
                    let prediction = as_predicted.map_or("none", |held| if held { "held" } else { "missed" });
                    self.metrics.moves.with_label_values(&[result, prediction]).inc();
                    tracing::info!(
                        pod,
                        strategy,
                        from = entry.node,
                        to = node,
                        result,
                        prediction,
                        helped,
                        "move verified"
                    );
                    false
                }
                News::Fate(Fate::Evicted) => {
                    tracing::info!(pod, strategy, "an eviction whose answer was lost has taken effect");
                    self.metrics.evictions.inc();
                    false
                }
                News::Fate(fate) => {
                    let name = fate.label();
                    let subject =
                        Subject { strategy, profile: &entry.profile, namespace: &entry.namespace, node: &entry.node };
                    let has_ended = !matches!(fate, Fate::Assumed | Fate::Confirmed);
                    if has_ended {
                        self.metrics.background_ends.with_label_values(&[&name]).inc();
                    }
                    if fate != Fate::Confirmed {
                        self.metrics.evacuated(if has_ended { &name } else { "started" }, &subject);
                    }
                    tracing::info!(pod, strategy, state = name, "background eviction");
                    self.callers.tell(&entry.uid, outcome(fate, &format!("its background eviction is {name}")));
                    has_ended
                }
            };
            if frees_a_slot
                && self.conduct.on_budget_freed
                && (self.schedule.awaits_evictions || self.planning.is_some())
            {
                self.schedule.trigger(COALESCE);
            }
        }
    }
}

/// What of a pod can make or mend a violation of affinity.
fn placement(pod: &Pod) -> impl PartialEq {
    (&pod.node, &pod.labels, &pod.template.annotations, pod.is_terminal())
}

fn labels(object: &Object) -> Option<&reseat_proto::v1::Labels> {
    match object {
        Object::Node(node) => node.labels.as_ref(),
        Object::Namespace(namespace) => namespace.labels.as_ref(),
        _ => None,
    }
}

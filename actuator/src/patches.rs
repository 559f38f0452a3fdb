//! The JSON merge patches that change a node's taint, and that detach and restore a pod.
//!
//! Each is made from the object as it has just been read, and names that `resourceVersion`. So it cannot undo
//! a change that someone else has made meanwhile. `None` means that there is nothing to change.

use reseat_proto::{
    Time,
    marks::{AVOID, AVOIDED, AvoidedMark, DETACHED, DetachedMark, TEMPLATE_HASH},
    v1::{Owner, TaintPurpose},
};
use serde_json::{Value, json};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn annotation<'o>(object: &'o Value, key: &str) -> Option<&'o str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Sets this installation's taint, or with `None`, lifts it. An empty `installation` lifts any.
pub(crate) fn taint(node: &Value, purpose: Option<TaintPurpose>, installation: &str, now: Time) -> Option<Value> {
    let (ours, mut taints): (Vec<_>, Vec<_>) = items(&node["spec"]["taints"])
        .cloned()
        .partition(|taint| taint["key"] == AVOID && taint["effect"] == "PreferNoSchedule");
    let mark = annotation(node, AVOIDED).and_then(|text| serde_json::from_str::<AvoidedMark>(text).ok());
    let is_anothers = !installation.is_empty() && mark.is_some_and(|mark| mark.by != installation);
    let is_done = match purpose {
        Some(purpose) => ours.first().is_some_and(|taint| taint["value"] == purpose.value() || is_anothers),
        None => is_anothers || ours.is_empty() && annotation(node, AVOIDED).is_none(),
    };
    if is_done {
        return None;
    }
    taints.extend(purpose.map(|purpose| json!({"key": AVOID, "value": purpose.value(), "effect": "PreferNoSchedule"})));
    let mark = purpose.map(|_| json!(AvoidedMark { by: installation.into(), since: now }).to_string());
    Some(json!({
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {AVOIDED: mark}},
        "spec": {"taints": taints},
    }))
}

fn is_ours(owner: &Value) -> bool {
    owner["kind"] == "Deployment" && owner["controller"] != true
}

fn with_metadata(pod: &Value, hash: Option<&str>, mark: Option<String>, owners: Vec<Value>) -> Value {
    json!({"metadata": {
        "resourceVersion": pod["metadata"]["resourceVersion"],
        "labels": {TEMPLATE_HASH: hash},
        "annotations": {DETACHED: mark},
        "ownerReferences": owners,
    }})
}

/// The pod's ReplicaSet then lets go of it, and creates another.
pub(crate) fn detach(pod: &Value, mark: &DetachedMark, deployment: &Owner) -> Option<Value> {
    if pod["metadata"]["labels"][TEMPLATE_HASH] != *mark.hash {
        return None;
    }
    let Owner { api_version, kind, name, uid, .. } = deployment;
    let others = items(&pod["metadata"]["ownerReferences"]).filter(|owner| !is_ours(owner)).cloned();
    let owners = others.chain([json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid})]);
    Some(with_metadata(pod, None, Some(json!(mark).to_string()), owners.collect()))
}

/// The pod's ReplicaSet then adopts it, and deletes the replacement that is not Ready.
pub(crate) fn restore(pod: &Value) -> Option<Value> {
    let mark: DetachedMark = serde_json::from_str(annotation(pod, DETACHED)?).ok()?;
    let owners = items(&pod["metadata"]["ownerReferences"]).filter(|owner| !is_ours(owner)).cloned();
    Some(with_metadata(pod, Some(&mark.hash), None, owners.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(by: &str) -> Value {
        let mark = json!({"by": by, "since": "2026-01-01T00:00:00Z"}).to_string();
        let taints = json!([
            {"key": "other", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"},
            {"key": AVOID, "value": "consolidate", "effect": "PreferNoSchedule"},
        ]);
        json!({"metadata": {"resourceVersion": "7", "annotations": {AVOIDED: mark}}, "spec": {"taints": taints}})
    }

    #[test]
    fn a_lift_leaves_other_taints_exactly_as_they_are() {
        let patch = taint(&node("us"), None, "us", Time::default()).unwrap();
        assert_eq!(patch["spec"]["taints"], json!([node("us")["spec"]["taints"][0]]));
        assert_eq!(patch["metadata"], json!({"resourceVersion": "7", "annotations": {AVOIDED: null}}));
    }

    #[test]
    fn another_installations_taint_is_neither_lifted_nor_changed() {
        for purpose in [None, Some(TaintPurpose::Relieve)] {
            assert_eq!(taint(&node("them"), purpose, "us", Time::default()), None);
        }
    }
}

//! Small Kubernetes objects.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "shop";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The stand-in kubelet leaves a pod with this annotation alone.
pub const MANUAL: &str = "test.reseat.io/manual";

/// A pod with this annotation takes so many milliseconds to start, and as many to stop.
pub const SLOW: &str = "test.reseat.io/slow";

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}")
}

/// `base`, with what `patch` sets.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    patch.into_iter().for_each(|(key, value)| base[&key] = merged(base[&key].take(), value));
    base
}

/// A ready node.
pub fn node(name: &str, cores: u32) -> Value {
    let size = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", cores * 4), "pods": "250"});
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A patch for a node.
pub fn retiring() -> Value {
    json!({"spec": {"taints": [{"key": "retiring", "effect": "NoSchedule"}]}})
}

/// A pod's spec.
pub fn requesting(millicores: u32) -> Value {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{}Mi", millicores * 2)});
    json!({"containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}]})
}

pub fn pod(name: &str, app: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": NAMESPACE, "name": name, "labels": {"app": app}}, "spec": merged(requesting(100), spec)})
}

pub fn budget(app: &str, max_unavailable: u32) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": max_unavailable});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": NAMESPACE, "name": app}, "spec": spec})
}

//! Real usage, from metrics.k8s.io and from a real Prometheus.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

pub(crate) const KUBERNETES_METRICS: &str = "metricsProviders: [{source: KubernetesMetrics}]";

/// Serves metrics.k8s.io from two custom resources.
pub(crate) fn serve_metrics(plane: &Plane) {
    for (plural, kind, scope) in [("nodes", "NodeMetrics", "Cluster"), ("pods", "PodMetrics", "Namespaced")] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        plane.admin.create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.metrics.k8s.io"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {"group": "metrics.k8s.io", "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]},
        }));
        wait_until("the resource", || plane.admin.get(&format!("/apis/metrics.k8s.io/v1beta1/{plural}")).is_some());
    }
}

pub(crate) fn node_uses(plane: &Plane, node: &str, cpu: &str) {
    let usage = json!({"cpu": cpu, "memory": "1Gi"});
    plane.admin.create(json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetrics", "metadata": {"name": node}, "usage": usage}));
}

pub(crate) fn pod_uses(plane: &Plane, pod: &str, usage: Value) {
    let (metadata, containers) =
        (json!({"namespace": NAMESPACE, "name": pod}), json!([{"name": "main", "usage": usage}]));
    plane.admin.create(json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": metadata, "timestamp": now(), "containers": containers}));
}

#[test]
fn balances_by_the_metrics_api_and_does_nothing_without_it() {
    let plane = untainted_plane();
    plane.admin.create(node("silent", 32));
    singles(&plane, "a b c");
    let args = "{thresholds: {cpu: 20}, targetThresholds: {cpu: 50}, metricsUtilization: {source: KubernetesMetrics}}";
    let policy = policy("balance", "LowNodeUtilization", args, KUBERNETES_METRICS);
    let run = Actuator::start(&plane, &policy, &[]).finish();
    assert!(run.code == Some(0) && run.log.contains("cannot list nodes.metrics.k8s.io"), "{}", run.log);

    serve_metrics(&plane);
    node_uses(&plane, "old", "24000000000n");
    node_uses(&plane, "new", "1");
    ["b-0", "c-0"].iter().for_each(|pod| pod_uses(&plane, pod, json!({"cpu": "9", "memory": "1Mi"})));
    Actuator::start_as(&plane, &plane.grant(upstream_rbac()), &policy, &[])
        .finish()
        .fails(1, &["a permission is missing", "metrics.k8s.io"]);
    let run = Actuator::start(&plane, &policy, &[]).finish();
    assert!(run.log.contains("cpu usage 75% > 50%") && run.log.contains("silent among them"), "{}", run.log);
    assert_eq!(plane.admin.pods_on("old"), ["a-0", "c-0"]);
}

#[test]
fn balances_by_a_prometheus_query() {
    let plane = untainted_plane();
    singles(&plane, "a b c");
    let rule = |node: &str, load: f64| json!({"record": "node:load", "expr": format!("vector({load})"), "labels": {"instance": node}});
    let rules = plane.file(
        &json!({"groups": [{"name": "load", "interval": "1s", "rules": [rule("old", 0.9), rule("new", 0.1)]}]})
            .to_string(),
    );
    let (address, config) =
        (format!("127.0.0.1:{}", free_port()), plane.file(&json!({"rule_files": [rules]}).to_string()));
    let flags = [
        format!("--config.file={config}"),
        format!("--storage.tsdb.path={config}.data"),
        format!("--web.listen-address={address}"),
    ];
    let _prometheus = Process::spawn(Command::new("prometheus").args(flags));
    let answer = || {
        http_client()
            .get(format!("http://{address}/api/v1/query?query=node:load"))
            .send()
            .and_then(|response| response.text())
    };
    wait_until("samples", || answer().is_ok_and(|text| text.contains("0.9") && text.contains("0.1")));

    let with = |query: &str| {
        let args = format!(
            "{{thresholds: {{MetricResource: 30}}, targetThresholds: {{MetricResource: 70}}, metricsUtilization: {{source: Prometheus, prometheus: {{query: '{query}'}}}}}}"
        );
        let secret = "authToken: {secretReference: {namespace: shop, name: prometheus}}";
        let provider =
            format!("metricsProviders: [{{source: Prometheus, prometheus: {{url: 'http://{address}', {secret}}}}}]");
        Actuator::start(&plane, &policy("balance", "LowNodeUtilization", &args, &provider), &["--v=9"]).finish().log
    };
    assert!(with("node:load").contains("the Secret shop/prometheus is missing"));
    let data = json!({"prometheusAuthToken": BASE64_STANDARD.encode("s3cret-token")});
    plane.admin.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": NAMESPACE, "name": "prometheus"}, "data": data}));
    assert!(with("node:load{").contains("parse error"));
    assert!(with("node:load * 100").contains("2 node(s) are left out"));
    assert_eq!(plane.admin.pods_on("old").len(), 3);

    let log = with(r#"node:load{instance=~".+"} + 0"#);
    assert!(log.contains("MetricResource usage 90% > 70%") && !log.contains("s3cret"), "{log}");
    assert_eq!(plane.admin.pods_on("old").len(), 2);
}

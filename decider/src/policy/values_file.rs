//! Finds a policy in Helm values, and completes it as the chart does.
//!
//! The values may be the chart's own, a parent chart's, or part of a manifest such as a Flux HelmRelease or an
//! Argo CD Application. Only commands read them: to an actuator, as to upstream, values are not a policy.

use reseat_proto::v1::Diagnostic;

use super::yaml::{self, Child, Found, Node, at};

const KEY: &str = "deschedulerPolicy";
/// Keys with which a manifest brings in values that are not written in it.
const OTHER_SOURCES: [&str; 3] = ["valuesFrom", "valueFiles", "parameters"];

/// The chart's values that no policy has at its top. A policy is told by its `kind` or its `profiles` first.
const CHART_KEYS: [&str; 34] = [
    "affinity",
    "api",
    "clusters",
    "cmdOptions",
    "commonLabels",
    "decider",
    "deschedulingInterval",
    "env",
    "extraVolumes",
    "fullnameOverride",
    "image",
    "imagePullSecrets",
    "leaderElection",
    "nameOverride",
    "podAnnotations",
    "podDisruptionBudget",
    "podLabels",
    "podSecurityContext",
    "priorityClassName",
    "rbac",
    "replicas",
    "resources",
    "safeguards",
    "schedule",
    "securityContext",
    "service",
    "serviceAccount",
    "serviceMonitor",
    "state",
    "steering",
    "suspend",
    "timeZone",
    "tls",
    "tolerations",
];
/// The names under which a parent chart has this one's values.
const SUBCHARTS: [&str; 2] = ["descheduler", "reseat"];

fn are_chart_values(node: &Node) -> bool {
    // A policy has `reseat.replaceFirst` too, but only the chart's value has `enabled`.
    let enables_replacing = node.get("replaceFirst").is_some_and(|value| value.node.get("enabled").is_some());
    enables_replacing
        || CHART_KEYS.iter().any(|key| node.get(key).is_some())
        || matches!(node.text("kind"), "Deployment" | "CronJob")
}

/// The chart's values in a document that has no policy: its own, a subchart's or a HelmRelease's.
fn values_without_policy(document: &Child) -> Option<&Child> {
    let top = if document.node.text("kind") == "HelmRelease" {
        document.node.get("spec")?.node.get("values")?
    } else if document.node.get("apiVersion").is_some() {
        return None;
    } else {
        document
    };
    let subcharts = SUBCHARTS.iter().filter_map(|name| top.node.get(name));
    subcharts.chain([top]).find(|child| are_chart_values(&child.node))
}

/// Collects each map that has the key, and looks into values that are written as one string.
fn search(child: &Child, found: &mut Vec<Node>, warnings: &mut Vec<Diagnostic>) -> Result<(), Diagnostic> {
    match &child.node {
        Node::Map(_) if child.node.get(KEY).is_some() => found.push(child.node.clone()),
        // A string within that string is not searched, which bounds the work.
        Node::Text(text) if child.key.starts_with("values") && text.contains(KEY) => {
            for document in yaml::documents(text, child.line)? {
                found.extend(maps_with_key(&document.node).into_iter().cloned());
            }
        }
        node => {
            if OTHER_SOURCES.contains(&child.key.as_str()) && !node.children().is_empty() {
                warnings
                    .push(at(child.line, format!("`{}` is not read, so the policy in force may differ", child.key)));
            }
            for inner in node.children() {
                search(inner, found, warnings)?;
            }
        }
    }
    Ok(())
}

fn maps_with_key(node: &Node) -> Vec<&Node> {
    if node.get(KEY).is_some() {
        vec![node]
    } else {
        node.children().iter().flat_map(|child| maps_with_key(&child.node)).collect()
    }
}

fn template_line(child: &Child) -> Option<u32> {
    match &child.node {
        Node::Text(text) => text.contains("{{").then_some(child.line),
        node => node.children().iter().find_map(template_line),
    }
}

/// The values that hold the policy; `None` if the text is not Helm values.
pub(super) fn find(text: &str) -> Result<Option<(Node, Found)>, Diagnostic> {
    let documents = yaml::documents(text, 0)?;
    if documents.first().is_none_or(|first| yaml::is_policy(&first.node) || first.node.get("profiles").is_some()) {
        return Ok(None);
    }
    let (mut found, mut warnings) = (Vec::new(), Vec::new());
    for document in &documents {
        search(document, &mut found, &mut warnings)?;
    }
    let policies: Vec<_> = found.iter().filter_map(|values| values.get(KEY)).collect();
    let document = match policies[..] {
        [] => {
            let Some(Child { node, line, .. }) = values_without_policy(&documents[0]) else { return Ok(None) };
            warnings
                .push(at(*line, format!("these Helm values have no `{KEY}`, so the chart's default policy applies")));
            let document = Child { node: Node::Map(Default::default()), ..documents[0].clone() };
            return Ok(Some((node.clone(), Found { document, warnings, is_whole_file: false })));
        }
        [one, other, ..] => {
            return Err(at(other.line, format!("a second `{KEY}`, after the one on line {}: give only one", one.line)));
        }
        [Child { node: Node::Null, line, .. }] => {
            return Err(at(*line, format!("`{KEY}` is null, so the policy is in a ConfigMap of your own: give that")));
        }
        [policy] => policy.clone(),
    };
    if let Some(line) = template_line(&document) {
        warnings.push(at(
            line,
            "Helm fills this template in, and it is read as it stands: give the output of `helm template` instead"
                .into(),
        ));
    }
    Ok(Some((found.swap_remove(0), Found { document, warnings, is_whole_file: false })))
}

/// Gives `node` each of the defaults that it lacks, map by map. They stand on the line of their parent.
fn lay_over(node: &mut Node, defaults: &Node, line: u32) {
    let (Node::Map(entries), Node::Map(defaults)) = (node, defaults) else { return };
    for default in defaults {
        match entries.iter_mut().rfind(|entry| entry.key == default.key) {
            Some(entry) => lay_over(&mut entry.node, &default.node, entry.line),
            None => entries.push(Child { line, ..default.clone() }),
        }
    }
}

/// Adds what the chart adds to the policy of these values. `chart_policy` is the chart's default one.
pub(super) fn complete(policy: &mut Child, values: &Node, chart_policy: &str) -> Result<(), Diagnostic> {
    if let Some(old) = policy.node.get("strategies") {
        return Err(at(
            old.line,
            "`strategies` is from v1alpha1, which is no longer read: `reseat convert --policy FILE` rewrites it".into(),
        ));
    }
    let is_enabled = |key| {
        values
            .get(key)
            .and_then(|value| value.node.get("enabled"))
            .is_some_and(|on| matches!(on.node, Node::Bool(true)))
    };
    let mut defaults = yaml::documents(chart_policy, 0)?.pop().unwrap_or_default().node;
    if policy.node.get("profiles").is_some()
        && let Node::Map(entries) = &mut defaults
    {
        entries.retain(|entry| entry.key == "reseat" && is_enabled("safeguards"));
    }
    lay_over(&mut policy.node, &defaults, policy.line);
    if is_enabled("replaceFirst") {
        let replacing = yaml::documents("reseat: {replaceFirst: {when: Needed}}", 0)?.pop().unwrap_or_default();
        lay_over(&mut policy.node, &replacing.node, policy.line);
    }
    Ok(())
}

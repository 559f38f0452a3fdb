//! `reseat convert`: a v1alpha1 policy as v1alpha2.
//!
//! Each enabled strategy becomes a profile of its own, since in v1alpha1 each had its own
//! priority threshold and `nodeFit`. A key that has no counterpart is an error, never dropped.

use std::{io::Write, path::Path};

use reseat_decider::Policy;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Outcome, inputs::bad, note, policies, warn};

/// A strategy, whether it balances, and the key under `params` that holds its own arguments.
const STRATEGIES: [(&str, bool, &str); 10] = [
    ("PodLifeTime", false, "podLifeTime"),
    ("RemoveFailedPods", false, "failedPods"),
    ("RemovePodsHavingTooManyRestarts", false, "podsHavingTooManyRestarts"),
    ("RemovePodsViolatingInterPodAntiAffinity", false, ""),
    ("RemovePodsViolatingNodeAffinity", false, ""),
    ("RemovePodsViolatingNodeTaints", false, ""),
    ("RemoveDuplicates", true, "removeDuplicates"),
    ("RemovePodsViolatingTopologySpreadConstraint", true, ""),
    ("LowNodeUtilization", true, "nodeResourceUtilizationThresholds"),
    ("HighNodeUtilization", true, "nodeResourceUtilizationThresholds"),
];
const FOR_EVERY_EVICTOR: [&str; 6] = [
    "evictLocalStoragePods",
    "evictSystemCriticalPods",
    "evictDaemonSetPods",
    "evictFailedBarePods",
    "ignorePvcPods",
    "nodeSelector",
];
const TOP_LEVEL: [&str; 5] = [
    "nodeSelector",
    "maxNoOfPodsToEvictPerNode",
    "maxNoOfPodsToEvictPerNamespace",
    "maxNoOfPodsToEvictTotal",
    "reseat",
];
/// Flags of the releases that read v1alpha1, and the keys that stand for them.
const FLAGS: [(&str, &str); 3] = [
    ("node-selector", "nodeSelector"),
    ("max-pods-to-evict-per-node", "maxNoOfPodsToEvictPerNode"),
    ("evict-local-storage-pods", "evictLocalStoragePods"),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Converted {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    settings: Map<String, Value>,
    profiles: Vec<Value>,
}

pub(crate) fn run(path: &Path, out: &mut dyn Write) -> Outcome {
    let text = policies::text(path)?;
    let old = match Policy::extract_values(&text).map_err(|error| bad(path, error))? {
        Some(values) => of_values(values),
        None => Policy::extract(&text).map_err(|error| bad(path, error))?,
    };
    let text = serde_saphyr::to_string(&convert(old).map_err(|problem| bad(path, problem))?)
        .map_err(|error| bad(path, error))?;
    let policy = Policy::parse(&text)
        .map_err(|error| bad(path, format_args!("once converted, {}: {}", error.path, error.message)))?;
    policy.warnings().iter().for_each(|warning| warn(format_args!("in the converted policy, {warning}")));
    Ok(out.write_all(text.as_bytes())?)
}

/// The policy in Helm values, with the limits that its release has set by flags.
fn of_values(mut values: Value) -> Value {
    note(
        "put this under `deschedulerPolicy`, in place of what is there. The old chart's own default strategies are not in it",
    );
    let mut policy = values.get_mut("deschedulerPolicy").map_or(json!({}), Value::take);
    if values["deschedulerPolicyAPIVersion"] == "descheduler/v1alpha1" {
        warn("remove deschedulerPolicyAPIVersion: the converted policy is descheduler/v1alpha2");
    }
    for (flag, key) in FLAGS {
        if let (Some(value), Some(policy)) = (values["cmdOptions"].get(flag), policy.as_object_mut()) {
            // On a command line a bare switch is on, and a limit of 0 is none.
            let parsed = value.as_str().and_then(|text| text.parse().ok());
            let value = if value.is_null() { true.into() } else { parsed.unwrap_or_else(|| value.clone()) };
            if value != 0 {
                policy.entry(key).or_insert(value);
            }
            warn(format_args!("remove cmdOptions.{flag}: that flag is gone, and the policy's {key} does its work"));
        }
    }
    policy
}

/// The entries of a map that are not null.
fn entries(value: Value, path: &str) -> Result<Map<String, Value>, String> {
    match value {
        Value::Object(map) => Ok(map.into_iter().filter(|(_, value)| !value.is_null()).collect()),
        Value::Null => Ok(Map::new()),
        other => Err(format!("{path}: expected a map, found {other}")),
    }
}

fn convert(old: Value) -> Result<Converted, String> {
    let mut old = entries(old, "the policy")?;
    let strategies = old.remove("strategies").ok_or("it has no `strategies`, so it is not a v1alpha1 policy")?;
    let picked = |keys: &[&str]| {
        old.iter()
            .filter(|(key, _)| keys.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let (evictor, settings): (Map<_, _>, Map<_, _>) = (picked(&FOR_EVERY_EVICTOR), picked(&TOP_LEVEL));
    let is_known = |key: &&String| {
        evictor.contains_key(*key)
            || settings.contains_key(*key)
            || ["apiVersion", "kind", "metadata"].contains(&key.as_str())
    };
    if let Some(key) = old.keys().find(|key| !is_known(key)) {
        return Err(format!(
            "{key}: v1alpha1 has no such key: remove it, and add it back to the converted policy if it belongs there"
        ));
    }

    let mut strategies = entries(strategies, "strategies")?;
    let mut profiles = Vec::new();
    for (name, balances, own) in STRATEGIES {
        let mut strategy = entries(strategies.remove(name).unwrap_or_default(), name)?;
        match strategy.remove("enabled") {
            Some(Value::Bool(true)) => {}
            None | Some(Value::Bool(false)) => continue,
            Some(other) => return Err(format!("strategies.{name}.enabled: expected true or false, found {other}")),
        }
        let params = entries(strategy.remove("params").unwrap_or_default(), name)?;
        if let Some(key) = strategy.keys().find(|key| *key != "weight") {
            return Err(format!("strategies.{name}.{key}: it belongs under `params`"));
        }
        let (evictor, args) = arguments(name, own, params, evictor.clone())?;
        profiles.push(json!({
            "name": name,
            "pluginConfig": [{"name": "DefaultEvictor", "args": evictor}, {"name": name, "args": args}],
            "plugins": {if balances { "balance" } else { "deschedule" }: {"enabled": [name]}},
        }));
    }
    match strategies.keys().next() {
        Some(name) => Err(format!(
            "strategies.{name}: unknown strategy: expected one of {}",
            STRATEGIES.map(|known| known.0).join(", ")
        )),
        None => Ok(Converted { api_version: "descheduler/v1alpha2", kind: "DeschedulerPolicy", settings, profiles }),
    }
}

/// Splits a strategy's `params` into the DefaultEvictor's arguments and its own.
fn arguments(
    name: &str,
    own: &str,
    params: Map<String, Value>,
    evictor: Map<String, Value>,
) -> Result<(Value, Map<String, Value>), String> {
    let (mut evictor, mut args) = (Value::Object(evictor), Map::new());
    let is_utilization = own == "nodeResourceUtilizationThresholds";
    for (key, value) in params {
        match key.as_str() {
            "nodeFit" => evictor["nodeFit"] = value,
            "thresholdPriority" => evictor["priorityThreshold"]["value"] = value,
            "thresholdPriorityClassName" => evictor["priorityThreshold"]["name"] = value,
            // These plugins have no selector of their own.
            "labelSelector" if is_utilization || name == "RemoveDuplicates" => evictor["labelSelector"] = value,
            "namespaces" if is_utilization => args.extend([("evictableNamespaces".into(), value)]),
            "includeSoftConstraints" if value == true => {
                args.extend([("constraints".into(), json!(["DoNotSchedule", "ScheduleAnyway"]))])
            }
            "includeSoftConstraints" if value == false => {}
            key if key == own => args.extend(entries(value, key)?),
            _ => args.extend([(key, value)]),
        }
    }
    if let Some(Value::Array(phases)) = args.remove("podStatusPhases")
        && let Value::Array(states) = args.entry("states").or_insert(json!([]))
    {
        states.extend(phases);
    }
    if name == "RemoveFailedPods" {
        // The last releases that read v1alpha1 had this default, and earlier ones none. It is written out to be seen.
        args.entry("minPodLifetimeSeconds").or_insert(json!(3600));
    }
    Ok((evictor, args))
}

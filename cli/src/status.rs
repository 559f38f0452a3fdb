//! `reseat status`: over gRPC, or from the actuator's ConfigMap.

use std::io::Write;

use reseat_proto::{
    Printable, Time,
    v1::{self, ClusterStatus, PodRef, actuator_client::ActuatorClient},
};
use serde_json::json;

use crate::{
    Failure, Outcome,
    args::{Plain, Target},
    inputs,
    remote::pool,
};

pub(crate) async fn run(target: &Target, output: Plain, out: &mut dyn Write) -> Outcome {
    let clusters = match &target.actuator {
        Some(url) => {
            let (pool, request) = (
                pool("--actuator", url, &target.tls)?,
                v1::GetStatusRequest { cluster: target.cluster.clone().unwrap_or_default() },
            );
            pool.call(async |connection| ActuatorClient::new(connection).get_status(request.clone()).await)
                .await?
                .into_inner()
                .clusters
        }
        None => {
            let ((api, name), state) = (inputs::connect(&target.kube).await?, &target.kube.state);
            let found = state
                .status(&api)
                .await
                .map_err(|error| Failure::Run(format!("cannot read the ConfigMap {state}: {error}")))?;
            let absent = || ClusterStatus {
                problems: vec![format!("no actuator has made the ConfigMap {state} yet")],
                ..ClusterStatus::default()
            };
            vec![ClusterStatus { name, ..found.unwrap_or_else(absent) }]
        }
    };
    let is_live = target.actuator.is_some();
    match output {
        Plain::Json => Ok(writeln!(
            out,
            "{:#}",
            json!({"clusters": clusters.iter().map(|status| status_json(status, is_live)).collect::<Vec<_>>()})
        )?),
        Plain::Table => Ok(clusters
            .iter()
            .flat_map(|status| status_lines(status, is_live))
            .try_for_each(|line| writeln!(out, "{}", Printable(&line)))?),
    }
}

fn in_flight(status: &ClusterStatus) -> impl Iterator<Item = (PodRef, &str, Time)> {
    status
        .in_flight
        .iter()
        .map(|one| (one.pod.clone().unwrap_or_default(), one.state.as_str(), one.since.unwrap_or_default().into()))
}

/// A ConfigMap shows only the pause and what is in flight. The rest needs a process that `is_live`.
fn status_json(status: &ClusterStatus, is_live: bool) -> serde_json::Value {
    let pods = in_flight(status).map(|(PodRef { namespace, name, uid, node }, state, since)| {
        json!({"namespace": namespace, "name": name, "uid": uid, "node": node, "state": state, "since": since.to_string()})
    });
    let process = is_live.then(|| {
        json!({
            "leading": status.leading, "leader": status.leader, "halted": status.halted, "dryRun": status.dry_run,
            "policyHash": status.policy_hash, "policyError": status.policy_error, "queued": status.queued,
            "lastSuccessfulCycle": status.last_successful_cycle.map(|time| Time::from(time).to_string()),
            "evictionsThisInterval": status.evictions_this_interval,
        })
    });
    let avoided = status.avoided.iter().map(|one| {
        let deadline = one.deadline.map(|time| Time::from(time).to_string());
        json!({"node": one.node, "purpose": one.purpose().value(), "state": one.message, "podsLeft": is_live.then_some(one.pods_left), "deadline": deadline})
    });
    json!({"avoided": avoided.collect::<Vec<_>>(), "name": status.name, "paused": status.paused, "problems": status.problems, "inFlight": pods.collect::<Vec<_>>(), "actuator": process})
}

fn status_lines(status: &ClusterStatus, is_live: bool) -> Vec<String> {
    let standing = match (&status.paused, &status.halted) {
        (Some(reason), _) => format!("paused: {reason}"),
        (_, Some(reason)) => format!("halted: {reason}"),
        _ if !is_live => "not paused".into(),
        _ if !status.leading => format!("standing by for {}", status.leader),
        _ if !status.problems.is_empty() => "not ready".into(),
        _ => if status.dry_run { "running as a dry run" } else { "running" }.into(),
    };
    let mut lines = vec![format!("{}: {standing}", if status.name.is_empty() { "cluster" } else { &status.name })];
    lines.extend(status.problems.iter().map(|problem| format!("  problem: {problem}")));
    if is_live {
        let last = status.last_successful_cycle.map_or("none yet".into(), |time| Time::from(time).to_string());
        lines.push(format!("  policy {}; last successful cycle: {last}", status.policy_hash));
        lines.extend(
            (!status.policy_error.is_empty())
                .then(|| format!("  the policy file is not in force: {}", status.policy_error)),
        );
        lines.push(format!("  {} eviction(s) this interval, {} queued", status.evictions_this_interval, status.queued));
    }
    if !status.avoided.is_empty() {
        lines.push(format!("  {} node(s) avoided", status.avoided.len()));
    }
    for one in &status.avoided {
        let left = if one.pods_left > 0 { format!(", with {} pod(s) left", one.pods_left) } else { String::new() };
        lines.push(format!("    {} ({}) {}{left}", one.node, one.purpose().value(), one.message));
    }
    lines.push(format!("  {} in flight", status.in_flight.len()));
    lines.extend(
        in_flight(status).map(|(pod, state, since)| format!("    {pod} on {}: {state} since {since}", pod.node)),
    );
    lines
}

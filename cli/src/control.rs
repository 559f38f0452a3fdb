//! The commands that reach a running actuator: over gRPC, or through its ConfigMap.

use std::{collections::BTreeMap, io::Write, path::Path};

use reseat_proto::{
    Printable, Time,
    v1::{self, ClusterStatus, Fate, PodRef, Refusal, actuator_client::ActuatorClient},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Failure, Outcome,
    args::{ApplyArgs, Plain, Target},
    inputs::{self, bad},
    plan::pool,
    report::FORMAT_VERSION,
    warn,
};

/// What `apply` reads of a saved plan. A caller's own may have just `evictions`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedPlan {
    format_version: Option<u32>,
    evictions: Vec<SavedEviction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedEviction {
    namespace: String,
    name: String,
    uid: String,
    #[serde(default)]
    dry_run: bool,
}

fn read_plan(path: &Path) -> Outcome<Vec<PodRef>> {
    let text = std::io::read_to_string(inputs::open(path)?).map_err(|error| bad(path, error))?;
    let unreadable = |error| bad(path, format_args!("{error}: give what `reseat plan -o json` prints"));
    let plan: SavedPlan = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(unreadable)?;
    if let Some(newer) = plan.format_version.filter(|&version| version > FORMAT_VERSION) {
        return Err(bad(
            path,
            format_args!("it has format version {newer}, and this release reads up to {FORMAT_VERSION}"),
        ));
    }
    let (rehearsed, real): (Vec<_>, Vec<_>) = plan.evictions.into_iter().partition(|eviction| eviction.dry_run);
    if !rehearsed.is_empty() {
        warn(format_args!("{} eviction(s) are left out, because their profile is a dry run", rehearsed.len()));
    }
    Ok(real
        .into_iter()
        .map(|SavedEviction { namespace, name, uid, .. }| PodRef { namespace, name, uid, node: String::new() })
        .collect())
}

pub(crate) async fn apply(args: ApplyArgs, out: &mut dyn Write) -> Outcome {
    let proposed = Some(v1::Proposal { profile: args.profile, pods: read_plan(&args.file)? });
    let request = v1::ApplyRequest {
        cluster: args.cluster,
        proposed,
        dry_run: args.dry_run,
        all_or_nothing: args.all_or_nothing,
    };
    let pool = pool("--actuator", &args.actuator, &args.tls)?;
    let mut outcomes =
        pool.call(async |connection| ActuatorClient::new(connection).apply(request.clone()).await).await?.into_inner();

    let (mut fates, mut failure) = (BTreeMap::<String, usize>::new(), None);
    while let Some(outcome) = outcomes.message().await? {
        let (pod, fate) = (outcome.pod.clone().unwrap_or_default(), outcome.fate().label());
        let retry_at = outcome.retry_at.map(|time| Time::from(time).to_string());
        if args.output == Plain::Json {
            let refusal = (outcome.fate() == Fate::Refused).then(|| outcome.refusal().label());
            let cause = outcome.obstacle.as_ref().map(|obstacle| obstacle.cause().label()).or(refusal);
            let PodRef { namespace, name, uid, .. } = &pod;
            let line = json!({"namespace": namespace, "name": name, "uid": uid, "fate": fate, "last": outcome.last, "cause": cause, "message": outcome.message, "retryAt": retry_at});
            writeln!(out, "{line}")?;
        } else {
            let retry = retry_at.map(|time| format!("; retry at {time}")).unwrap_or_default();
            writeln!(out, "{fate:<13}{}: {}{retry}", Printable(&pod.to_string()), Printable(&outcome.message))?;
        }
        out.flush()?;
        *fates.entry(fate).or_default() += usize::from(outcome.last);
        if outcome.fate() == Fate::Unknown || matches!(outcome.refusal(), Refusal::Permission | Refusal::Unreachable) {
            failure = Some(Failure::Run(outcome.message));
        }
    }
    if args.output == Plain::Table {
        let counts: Vec<_> = fates
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(fate, count)| format!("{count} {}", fate.replace('_', " ")))
            .collect();
        writeln!(out, "{}", if counts.is_empty() { "The plan has no evictions.".into() } else { counts.join(", ") })?;
    }
    failure.map_or(Ok(()), Err)
}

pub(crate) async fn set_paused(target: &Target, reason: Option<String>, out: &mut dyn Write) -> Outcome {
    let cluster = target.cluster.clone().unwrap_or_default();
    match (&target.actuator, &reason) {
        (Some(url), Some(reason)) => {
            let (pool, request) =
                (pool("--actuator", url, &target.tls)?, v1::PauseRequest { cluster, reason: reason.clone() });
            if !pool
                .call(async |connection| ActuatorClient::new(connection).pause(request.clone()).await)
                .await?
                .get_ref()
                .durable
            {
                warn("the actuator could not write its ConfigMap, so the pause ends when its process does");
            }
        }
        (Some(url), None) => {
            let (pool, request) = (pool("--actuator", url, &target.tls)?, v1::ResumeRequest { cluster });
            pool.call(async |connection| ActuatorClient::new(connection).resume(request.clone()).await).await?;
        }
        (None, _) => {
            let ((api, _), state) = (inputs::connect(&target.kube).await?, &target.kube.state);
            let is_heeded = state
                .set_paused(&api, reason.as_deref())
                .await
                .map_err(|error| Failure::Run(format!("cannot annotate the ConfigMap {state}: {error}")))?;
            if !is_heeded {
                warn(format_args!(
                    "no actuator has written the ConfigMap {state}. One with another --state, or no right to read this one, is not affected"
                ));
            }
        }
    }
    Ok(writeln!(
        out,
        "{}",
        if reason.is_some() { "Paused. `reseat resume` lets evictions go on." } else { "Resumed." }
    )?)
}

pub(crate) async fn status(target: &Target, output: Plain, out: &mut dyn Write) -> Outcome {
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
    json!({"name": status.name, "paused": status.paused, "problems": status.problems, "inFlight": pods.collect::<Vec<_>>(), "actuator": process})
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
    lines.push(format!("  {} in flight", status.in_flight.len()));
    lines.extend(
        in_flight(status).map(|(pod, state, since)| format!("    {pod} on {}: {state} since {since}", pod.node)),
    );
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_of_version_1_opens() {
        let pods = read_plan(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/plan-v1.json")).unwrap();
        let uids: Vec<_> = pods.iter().map(|pod| pod.uid.as_str()).collect();
        assert_eq!(uids, ["uid-web-5", "uid-api-0", "uid-api-1", "uid-web-3"]);
    }
}

//! `reseat pause` and `resume`: over gRPC, or through the actuator's ConfigMap.

use std::{io::Write, time::Duration};

use reseat_actuator::end_of_pause;
use reseat_proto::v1::{self, actuator_client::ActuatorClient};

use crate::{Failure, Outcome, args::Target, inputs, now, remote::pool, warn};

/// The reason, with the time at which the pause ends by itself.
pub(crate) fn reason(given: String, length: Option<Duration>) -> Outcome<String> {
    // The time is written in whole seconds.
    let reason = length
        .map_or(given.clone(), |length| format!("{given} (until {})", now() + length + Duration::from_millis(999)));
    match end_of_pause(&reason) {
        Some(end) if end <= now() || length == Some(Duration::ZERO) => {
            Err(Failure::Input(format!("the pause would have ended at {end}")))
        }
        _ => Ok(reason),
    }
}

pub(crate) async fn run(target: &Target, reason: Option<String>, out: &mut dyn Write) -> Outcome {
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
            // A dry run stores no state.
            let is_running = async || {
                state.published(&api).await.ok().flatten().is_some_and(|published| published.is_running(now()))
            };
            if !is_heeded && !is_running().await {
                warn(format_args!(
                    "no actuator has written the ConfigMap {state}. One with another --state, or no right to read this one, is not affected"
                ));
            }
        }
    }
    Ok(match reason.as_deref().map(end_of_pause) {
        Some(Some(end)) => writeln!(out, "Paused until {end}. `reseat resume` lets evictions go on sooner."),
        Some(None) => writeln!(out, "Paused. `reseat resume` lets evictions go on."),
        None => writeln!(out, "Resumed."),
    }?)
}

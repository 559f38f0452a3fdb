//! `reseat pause` and `resume`: over gRPC, or through the actuator's ConfigMap.

use std::io::Write;

use reseat_proto::v1::{self, actuator_client::ActuatorClient};

use crate::{Failure, Outcome, args::Target, inputs, remote::pool, warn};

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

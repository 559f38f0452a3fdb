//! Getting a plan's evictions to the API server: the queue, the request, its answer, its event.

mod answer;
mod events;
mod queue;

use std::{num::NonZeroU32, time::Duration};

pub(crate) use answer::Answer;
pub(crate) use events::{Events, Notice};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use k8s_openapi::{
    api::policy::v1::Eviction,
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions},
};
pub(crate) use queue::{Job, Lane, MAX_CONCURRENT, MAX_WAIT, Queue};
use reseat_proto::{Pod, v1::Motive};

use crate::api::{Api, ApiError, object_path};

/// KubeVirt gives a migration a lower priority if it sees exactly this requester.
const REQUESTER: &str = "sigs.k8s.io/descheduler";

/// Upstream's client rate: evictions have it to themselves, and so do events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate(Option<Quota>);

impl Rate {
    /// A negative `qps` is unlimited, and zeros stand for client-go's defaults.
    pub(crate) fn new(qps: f32, burst: u32) -> Self {
        let period = Duration::try_from_secs_f32(1.0 / if qps == 0.0 { 5.0 } else { qps }).ok();
        let burst = NonZeroU32::new(burst).or(NonZeroU32::new(10));
        Self(period.and_then(Quota::with_period).zip(burst).map(|(quota, burst)| quota.allow_burst(burst)))
    }

    pub(crate) fn limiter(self) -> Option<DefaultDirectRateLimiter> {
        self.0.map(RateLimiter::direct)
    }
}

/// Asks once. The UID keeps a pod that has taken the victim's name safe.
pub(crate) async fn send(
    api: &Api,
    pod: &Pod,
    motive: &Motive,
    grace_period_seconds: Option<i64>,
) -> Result<(), ApiError> {
    let reason = format!("triggered by {}/{}: {}", motive.profile, motive.strategy, motive.message);
    let eviction = Eviction {
        metadata: ObjectMeta {
            namespace: Some((*pod.namespace).into()),
            name: Some((*pod.name).into()),
            annotations: Some([("requested-by".into(), REQUESTER.into()), ("reason".into(), reason)].into()),
            ..ObjectMeta::default()
        },
        delete_options: Some(DeleteOptions {
            grace_period_seconds,
            preconditions: Some(Preconditions { uid: Some((*pod.uid).into()), resource_version: None }),
            ..DeleteOptions::default()
        }),
    };
    let path = object_path("/api/v1", "pods", &pod.namespace, &pod.name) + "/eviction";
    api.post_at_once(&path, &eviction).await.map(drop)
}

//! Leader election on upstream's Lease, by client-go's rules, so that the two exclude each other.
//!
//! Clocks are never compared. A Lease has expired when it has not changed for its duration on
//! this process's own clock, and a leader trusts its own only until the renew deadline.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Api, JSON, escaped, object_path};
use crate::{
    core::{Event, LeaderStatus},
    error::ApiError,
};

const ROOT: &str = "/apis/coordination.k8s.io/v1";
/// Upstream's RBAC does not allow a watch, so a deposed leader finds out by reading this often.
const READ_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct Election {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) identity: Arc<str>,
    pub(crate) duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

struct Candidate {
    api: Api,
    election: Election,
    /// The record, and when it was first seen so.
    seen: Option<(LeaseSpec, Instant)>,
    renewed: Option<Instant>,
}

impl Election {
    /// Stands for election until `resign`, and then hands the Lease over.
    pub(crate) async fn run(self, api: Api, events: mpsc::Sender<Event>, resign: CancellationToken) {
        let mut candidate = Candidate { api, election: self, seen: None, renewed: None };
        let campaign = async {
            let mut was_failing = false;
            loop {
                let Election { renew_deadline, retry_period, .. } = candidate.election;
                let stepped = timeout(renew_deadline, candidate.step()).await;
                let error = stepped.unwrap_or_else(|_| Err(ApiError::Lost("the Lease: timed out".into()))).err();
                if let Some(error) = &error
                    && !was_failing
                {
                    tracing::error!(error = error.to_string(), "cannot take part in the election");
                }
                let holder =
                    candidate.seen.as_ref().and_then(|(spec, _)| spec.holder_identity.clone()).unwrap_or_default();
                was_failing = error.is_some();
                let until = candidate.renewed.map(|renewed| renewed.into_std() + renew_deadline);
                // The receiver has gone only if the driver has ended, and is about to resign.
                let _ = events.send(Event::Lease(LeaderStatus { until, holder, error })).await;
                sleep(retry_period.min(READ_PERIOD)).await;
            }
        };
        resign.run_until_cancelled(campaign).await;
        // If this fails, the others wait for the Lease to expire.
        let _ = timeout(Duration::from_secs(2), candidate.release()).await;
    }
}

impl Candidate {
    fn path(&self) -> String {
        object_path(ROOT, "leases", &self.election.namespace, &self.election.name)
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        let (started, lease) = (Instant::now(), self.api.get::<Lease>(&self.path()).await?);
        let spec = lease.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let since = self.seen.as_ref().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |&(_, since)| since);
        self.seen = Some((spec.clone(), since));

        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let is_mine = *holder == *self.election.identity;
        if !is_mine {
            self.renewed = None;
            let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).max(0) as u64);
            if !holder.is_empty() && since.elapsed() < duration {
                return Ok(());
            }
        } else if self.renewed.is_some_and(|renewed| renewed.elapsed() < self.election.retry_period) {
            return Ok(());
        }

        let now = Some(MicroTime(Timestamp::now()));
        let spec = LeaseSpec {
            holder_identity: Some((*self.election.identity).into()),
            lease_duration_seconds: Some(self.election.duration.as_secs_f64().ceil() as i32),
            acquire_time: if is_mine { spec.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(
                spec.lease_transitions.unwrap_or(0).saturating_add((!is_mine && lease.is_some()).into()),
            ),
            ..LeaseSpec::default()
        };
        match self.store(lease.map(|lease| lease.metadata), spec.clone()).await {
            Ok(()) => (self.renewed, self.seen) = (Some(started), Some((spec, Instant::now()))),
            // Someone else was first. The next read says who.
            Err(error) if error.code() == Some(409) => self.renewed = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The metadata's `resourceVersion` makes an update fail if the Lease has changed since it was read.
    async fn store(&self, metadata: Option<ObjectMeta>, spec: LeaseSpec) -> Result<(), ApiError> {
        let (method, path) = match metadata {
            Some(_) => (Method::PUT, self.path()),
            None => (Method::POST, format!("{ROOT}/namespaces/{}/leases", escaped(&self.election.namespace))),
        };
        let metadata =
            metadata.unwrap_or_else(|| ObjectMeta { name: Some(self.election.name.clone()), ..ObjectMeta::default() });
        self.api.write(method, &path, JSON, &Lease { metadata, spec: Some(spec) }).await.map(drop)
    }

    async fn release(&self) -> Result<(), ApiError> {
        let Some(Lease { metadata, spec: Some(spec) }) = self.api.get(&self.path()).await? else { return Ok(()) };
        if spec.holder_identity.as_deref() != Some(&self.election.identity) {
            return Ok(());
        }
        self.store(
            Some(metadata),
            LeaseSpec { holder_identity: Some(String::new()), lease_duration_seconds: Some(1), ..spec },
        )
        .await
    }
}

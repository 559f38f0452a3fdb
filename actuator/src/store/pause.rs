//! Watches the state's ConfigMap for the annotation that pauses evictions.

use std::time::{Duration, Instant};

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{Location, location::Document};
use crate::{
    core::{Event, Update},
    error::ApiError,
    kube::{
        Api,
        watch::{MAX_BACKOFF, Source},
    },
};

/// With the right to read the ConfigMap and none to watch it, the watch loop polls this often.
const POLL_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct PauseWatch {
    location: Location,
    events: mpsc::Sender<Event>,
    /// When the last read began.
    asked: Instant,
    may_read: bool,
}

impl PauseWatch {
    pub(crate) fn new(location: Location, events: mpsc::Sender<Event>) -> Self {
        Self { location, events, asked: Instant::now(), may_read: true }
    }

    async fn send(&self, document: &Document) {
        // The receiver outlives this task, which it aborts.
        let _ = self.events.send(Event::PauseSeen(document.pause(self.asked))).await;
    }
}

impl Source for PauseWatch {
    fn request(&self) -> (String, &'static str) {
        (self.location.selection(), "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
    }

    /// The ConfigMap's own version may be too old to watch from, and reseat has no right to list ConfigMaps. An
    /// empty list of nodes gives a current one.
    async fn list(&mut self, api: &Api, _: &str) -> Result<String, ApiError> {
        self.asked = Instant::now();
        let nothing = api.get::<serde_json::Value>("/api/v1/nodes?fieldSelector=metadata.name%3D-").await;
        let read = self.location.read(api).await;
        self.may_read = !read.as_ref().is_err_and(ApiError::is_denial);
        self.send(&read?).await;
        Ok(nothing?.unwrap_or_default()["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())
    }

    async fn changed(&mut self, object: &[u8], is_deleted: bool) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: ObjectMeta,
        }

        let Partial { mut metadata } = serde_json::from_slice(object)?;
        if is_deleted {
            metadata.annotations = None;
        }
        self.send(&Document::of(ConfigMap { metadata, ..ConfigMap::default() })).await;
        Ok(())
    }

    /// Its health does not matter: each eviction is written down first, and that write sees a pause too.
    async fn tell(&mut self, _: Update) {}

    fn max_backoff(&self) -> Duration {
        if self.may_read { POLL_PERIOD } else { MAX_BACKOFF }
    }
}

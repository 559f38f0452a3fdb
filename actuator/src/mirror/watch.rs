//! Lists and watches one kind, and says whenever the view stops or starts being current.
//!
//! After any fault it lists again: there is no telling how long a broken watch was deaf. A list
//! is passed on in batches as it arrives, so the old and the new view are never both held whole.

use std::time::Duration;

use reseat_proto::{Object, kubernetes::Decoder, v1::Kind};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use crate::api::{Api, ApiError, Lines, Refusal, escaped, parse};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A new watch first replays what was missed. It has caught up once it is this quiet, or this old.
const QUIET: Duration = Duration::from_millis(50);
const CATCH_UP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) enum Update {
    /// A list begins. What it does not repeat is gone.
    Listing,
    Put(Vec<Object>),
    Listed,
    Deleted(Object),
    /// The view is current.
    Live,
    /// The server has ended the watch in good order, and it is being opened again.
    Reopening,
    Broken(ApiError),
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Versioned {
    metadata: Option<Box<Versioned>>,
    resource_version: String,
}

pub(crate) struct Watch {
    api: Api,
    kind: Kind,
    updates: mpsc::Sender<(Kind, Update)>,
    /// The last that was seen. A later list must be at least as new.
    version: String,
}

impl Watch {
    pub(crate) fn new(api: Api, kind: Kind, updates: mpsc::Sender<(Kind, Update)>) -> Self {
        Self { api, kind, updates, version: String::new() }
    }

    pub(crate) async fn run(mut self) {
        let (mut decoder, mut backoff) = (Decoder::default(), FIRST_BACKOFF);
        loop {
            let started = Instant::now();
            let Err(error) = self.follow(&mut decoder).await;
            // A server that was restored from a backup never reaches the old version.
            if error.code() == Some(504) {
                self.version.clear();
            }
            let asked = if let ApiError::Refused(refusal) = &error { refusal.retry_after } else { None };
            self.send(Update::Broken(error)).await;
            if started.elapsed() > MAX_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            sleep(backoff.max(asked.unwrap_or_default()).min(MAX_BACKOFF)).await;
            backoff = backoff.mul_f32(1.5).min(MAX_BACKOFF);
        }
    }

    async fn send(&self, update: Update) {
        // The receiver outlives this task, which it aborts.
        let _ = self.updates.send((self.kind, update)).await;
    }

    async fn follow(&mut self, decoder: &mut Decoder) -> Result<std::convert::Infallible, ApiError> {
        // Both forms are served from the API server's cache, and spare etcd.
        let query = match self.version.as_str() {
            "" => "resourceVersion=0".into(),
            seen => format!("resourceVersion={}&resourceVersionMatch=NotOlderThan", escaped(seen)),
        };
        let mut listing = self.api.list(self.kind, None, &query, decoder).await?;
        self.send(Update::Listing).await;
        while let Some(objects) = listing.batch().await? {
            self.send(Update::Put(objects)).await;
        }
        listing.defects.iter().for_each(|defect| warn_of(defect));
        self.version = listing.resource_version;
        self.send(Update::Listed).await;
        loop {
            let opened = Instant::now();
            let lines = self.api.watch_kind(self.kind, &self.version).await?;
            self.relay(lines, decoder).await?;
            self.send(Update::Reopening).await;
            sleep(FIRST_BACKOFF.saturating_sub(opened.elapsed())).await;
        }
    }

    async fn relay(&mut self, mut lines: Lines, decoder: &mut Decoder) -> Result<(), ApiError> {
        let opened = Instant::now();
        while opened.elapsed() < CATCH_UP {
            let Ok(line) = timeout(QUIET, lines.next()).await else { break };
            let Some(line) = line? else { return Ok(()) };
            self.apply(&line, decoder).await?;
        }
        self.send(Update::Live).await;
        while let Some(line) = lines.next().await? {
            self.apply(&line, decoder).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, line: &[u8], decoder: &mut Decoder) -> Result<(), ApiError> {
        let unreadable = |error| ApiError::Lost(format!("a watch of {}: {error}", self.kind.resource()));
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let event: Event<'_> = serde_json::from_slice(line).map_err(unreadable)?;
        let json = event.object.get().as_bytes();
        if event.r#type == "ERROR" {
            return Err(ApiError::Refused(Box::new(parse::<Refusal>(json, "a watch")?)));
        }
        if let Ok(Versioned { metadata: Some(metadata), .. }) = serde_json::from_slice(json) {
            self.version = metadata.resource_version;
        }
        if event.r#type != "BOOKMARK" {
            let (decoded, _) = decoder.decode(self.kind, json).map_err(unreadable)?;
            decoded.defect.iter().for_each(|defect| warn_of(&defect.to_string()));
            match decoded.object {
                Some(object) if event.r#type == "DELETED" => self.send(Update::Deleted(object)).await,
                object => self.send(Update::Put(Vec::from_iter(object))).await,
            }
        }
        Ok(())
    }
}

fn warn_of(defect: &str) {
    tracing::warn!(defect, "an object could not be read, so what depends on it is left alone");
}

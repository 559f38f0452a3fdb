//! The ConfigMap that holds what must outlive a process, and the annotation that pauses evictions.
//!
//! Writes are guarded by `resourceVersion`, and the ConfigMap is created by server-side apply,
//! so RBAC can limit everything here to its one name.

mod format;
mod keeper;

use std::{fmt, str::FromStr, time::Duration};

pub(crate) use format::{Stored, encode};
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
pub(crate) use keeper::{Keeper, Synced};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::{Api, ApiError, JSON, escaped, object_path, parse};

const KEY: &str = "state.json";
const PAUSED: &str = "reseat.io/paused";
const MERGE_PATCH: &str = "application/merge-patch+json";

/// The namespace and name of the state's ConfigMap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    namespace: String,
    name: String,
}

impl Default for Location {
    fn default() -> Self {
        Self { namespace: "kube-system".into(), name: "reseat-state".into() }
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains('/');
        let (namespace, name) = text
            .split_once('/')
            .filter(|&(namespace, name)| is_name(namespace) && is_name(name))
            .ok_or("expected NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Why the state cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// It could not be read or written.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// It is left as it is.
    #[error("{0}; it is left as it is: run a release that reads it, or delete it to start afresh")]
    Unreadable(String),
    /// What counts against the limits does not fit a ConfigMap.
    #[error("the evictions that still count do not fit in 1 MiB")]
    Full,
}

/// The ConfigMap at one version.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Document {
    /// Empty if it does not exist.
    version: String,
    pub(crate) paused: Option<String>,
    /// `Err` holds the name of a key that another release must have written.
    text: Option<Result<String, String>>,
}

impl Document {
    fn of(map: ConfigMap) -> Self {
        let mut data = map.data.unwrap_or_default();
        let foreign = |data: std::collections::BTreeMap<_, _>| {
            data.into_keys().chain(map.binary_data.unwrap_or_default().into_keys()).next()
        };
        Self {
            version: map.metadata.resource_version.unwrap_or_default(),
            paused: map.metadata.annotations.and_then(|mut annotations| annotations.remove(PAUSED)),
            text: data.remove(KEY).map(Ok).or_else(|| foreign(data).map(Err)),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        !self.version.is_empty()
    }

    pub(crate) fn stored(&self) -> Result<Stored, StateError> {
        match &self.text {
            None => Ok(Stored::default()),
            Some(Ok(text)) => Stored::decode(text),
            Some(Err(key)) => Err(StateError::Unreadable(format!("it has the key {key:?} and no {KEY}"))),
        }
    }

    /// Versions of one object are numbers that only grow.
    fn is_older_than(&self, other: &Self) -> bool {
        self.version
            .parse::<u128>()
            .ok()
            .zip(other.version.parse::<u128>().ok())
            .is_some_and(|(mine, theirs)| mine < theirs)
    }
}

impl Location {
    fn path(&self) -> String {
        object_path("/api/v1", "configmaps", &self.namespace, &self.name)
    }

    pub(crate) async fn read(&self, api: &Api) -> Result<Document, ApiError> {
        Ok(api.get(&self.path()).await?.map(Document::of).unwrap_or_default())
    }

    async fn patch(&self, api: &Api, query: &str, kind: &str, body: &Value) -> Result<Document, ApiError> {
        let path = format!("{}?fieldManager=reseat{query}", self.path());
        Ok(Document::of(parse(&api.write(Method::PATCH, &path, kind, body).await?, &path)?))
    }

    /// The impossible version makes this fail with 409 if the ConfigMap exists.
    async fn create(&self, api: &Api, mut body: Value) -> Result<Document, ApiError> {
        (body["apiVersion"], body["kind"]) = (json!("v1"), json!("ConfigMap"));
        for (key, value) in [("namespace", self.namespace.as_str()), ("name", &self.name), ("resourceVersion", "1")] {
            body["metadata"][key] = json!(value);
        }
        self.patch(api, "&force=true", "application/apply-patch+yaml", &body).await
    }

    /// Writes `text` unless the stored text is no longer `known`'s. Returns the document as it then is.
    async fn write(&self, api: &Api, mut known: Document, text: &str) -> Result<Document, ApiError> {
        let mut tries = 0;
        loop {
            let body = json!({"metadata": {"resourceVersion": known.version}, "data": {KEY: text}});
            let written = if !known.exists() {
                self.create(api, body).await
            } else {
                self.patch(api, "", MERGE_PATCH, &body).await
            };
            tries += 1;
            match written {
                // A pause changes the version too, and so does deleting the ConfigMap.
                Err(error) if matches!(error.code(), Some(404 | 409)) && tries < 4 => {
                    let current = self.read(api).await?;
                    if current.text.is_some() && current.text != known.text {
                        return Ok(current);
                    }
                    known = current;
                }
                written => return written,
            }
        }
    }

    pub(crate) async fn annotate(&self, api: &Api, reason: Option<&str>) -> Result<Document, ApiError> {
        let body = json!({"metadata": {"annotations": {PAUSED: reason}}});
        match self.patch(api, "", MERGE_PATCH, &body).await {
            Err(error) if error.code() == Some(404) && reason.is_none() => Ok(Document::default()),
            Err(error) if error.code() == Some(404) => match self.create(api, body.clone()).await {
                Err(error) if error.code() == Some(409) => self.patch(api, "", MERGE_PATCH, &body).await,
                created => created,
            },
            patched => patched,
        }
    }

    /// Pauses evictions for `reason`, creating the ConfigMap if need be, or with `None` resumes them.
    /// Returns whether an actuator has stored its state here, and so will see the change.
    pub async fn set_paused(&self, api: &Api, reason: Option<&str>) -> Result<bool, ApiError> {
        Ok(self.annotate(api, reason).await?.text.is_some())
    }

    /// Sends the ConfigMap's metadata whenever that changes. Without the right to watch, it polls.
    async fn follow(self, api: Api, documents: mpsc::Sender<Document>) {
        const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        let selector =
            format!("watch=true&allowWatchBookmarks=true&fieldSelector=metadata.name%3D{}", escaped(&self.name));
        let path = format!("/api/v1/namespaces/{}/configmaps?{selector}", escaped(&self.namespace));
        loop {
            let read = self.read(&api).await;
            let pause = Duration::from_secs(if read.as_ref().is_err_and(ApiError::is_denial) { 30 } else { 1 });
            if let Ok(document) = read {
                let from = format!("{path}&resourceVersion={}", escaped(&document.version));
                let _ = documents.send(document).await;
                if let Ok(mut lines) = api.watch(&from, &format!("{METADATA},{JSON}")).await {
                    while let Ok(Some(line)) = lines.next().await {
                        let mut event: Value = serde_json::from_slice(&line).unwrap_or_default();
                        let metadata = serde_json::from_value(event["object"]["metadata"].take()).unwrap_or_default();
                        let document = Document::of(ConfigMap { metadata, ..ConfigMap::default() });
                        let _ = match event["type"].as_str() {
                            Some("ADDED" | "MODIFIED") => documents.send(document).await,
                            Some("DELETED") => documents.send(Document { paused: None, ..document }).await,
                            _ => Ok(()),
                        };
                    }
                }
            }
            tokio::time::sleep(pause).await;
        }
    }
}

//! One cluster's API server. Every request has a deadline and is sent once: an eviction that
//! is retried behind the caller's back may land long after its plan.

mod client;
mod connections;
mod error;
mod stream;

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use client::{Body, Client};
pub use error::ApiError;
pub(crate) use error::{Refusal, root_cause};
use error::{describe, is_connect, is_credentials, lost};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reseat_proto::chain;
use serde::de::DeserializeOwned;
pub(crate) use stream::Lines;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

/// Above the 10 s for which the API server retries an eviction, plus a webhook's own 10 s.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(25);
const URGENT_WITHIN: Duration = Duration::from_secs(1);
pub(crate) const JSON: &str = "application/json";
pub(crate) const USER_AGENT: &str = concat!("reseat/", env!("CARGO_PKG_VERSION"));

/// Where a cluster's address and credentials come from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// The pod's service account.
    InCluster,
    /// A kubeconfig, by default kubectl's, and a context, by default its current one.
    Kubeconfig(Option<PathBuf>, Option<String>),
}

/// Marks a request that is not sent if it has had to wait for credentials. They are ready for the next one.
#[derive(Clone)]
struct Urgent;

/// A client of one API server. Clones share it.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    access: Access,
    compressed: bool,
    /// Built when first needed, and again when its credentials expire.
    client: Mutex<Option<Arc<Client>>>,
}

impl std::fmt::Debug for Api {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.access.fmt(f)
    }
}

impl Api {
    /// Compression saves time on a slow link, and costs both ends CPU on a fast one.
    pub fn new(access: Access, compressed: bool) -> Self {
        Self(Arc::new(Shared { access, compressed, client: Mutex::default() }))
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        self.0.access == Access::InCluster
    }

    /// Reads the configuration, and returns the server's address. It sends nothing.
    pub async fn check_config(&self) -> Result<String, ApiError> {
        Ok(client::address(&self.config().await?))
    }

    async fn client(&self) -> Result<Arc<Client>, ApiError> {
        let mut cached = self.0.client.lock().await;
        if let Some(valid) = cached.as_ref().filter(|client| !client.is_expiring()) {
            return Ok(valid.clone());
        }
        // Boxed, so that every request's future need not have room for it.
        Ok(cached.insert(Box::pin(self.build_client()).await?.into()).clone())
    }

    async fn build_client(&self) -> Result<Client, ApiError> {
        let mut config = self.config().await?;
        config.disable_compression |= !self.0.compressed;
        let built = timeout(REQUEST_TIMEOUT, tokio::task::spawn_blocking(|| Client::new(config))).await;
        let built = built
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| ApiError::Config("the credential plugin did not answer".into()))?;
        built.map_err(|error| ApiError::Config(describe(&*error)))
    }

    async fn config(&self) -> Result<Config, ApiError> {
        let Access::Kubeconfig(path, context) = &self.0.access else {
            let outside = |error| ApiError::Config(format!("not running in a cluster ({error}): give --kubeconfig"));
            return Config::incluster().map_err(outside);
        };
        let name = path.as_ref().map_or("the kubeconfig".into(), |path| format!("kubeconfig {}", path.display()));
        let unusable = |error: kube::config::KubeconfigError| match error {
            // A parser quotes the lines around its error, which may hold a token.
            kube::config::KubeconfigError::Parse(_) => {
                ApiError::Config(format!("{name} is not valid YAML, or not a kubeconfig"))
            }
            error => ApiError::Config(format!("{name} cannot be used: {}", chain(&error))),
        };
        let file = path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions { context: context.clone(), ..Default::default() })
            .await
            .map_err(unusable)
    }

    /// Sends a request, and returns a successful answer with its body unread.
    async fn open(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<(Response<Body>, Arc<str>), ApiError> {
        let request = request.body(body.into()).map_err(|error| ApiError::Config(error.to_string()))?;
        let (started, client) = (Instant::now(), self.client().await?);
        let address = client.address.clone();
        if request.extensions().get::<Urgent>().is_some() && started.elapsed() > URGENT_WITHIN {
            return Err(ApiError::Unreachable(format!("{address}: its credentials were slow to come")));
        }
        let response = match timeout(REQUEST_TIMEOUT, client.send(request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) if is_credentials(&*error) => return Err(ApiError::Config(describe(&*error))),
            Ok(Err(error)) if is_connect(&*error) => {
                return Err(ApiError::Unreachable(format!("{address}: {}", root_cause(&*error))));
            }
            Ok(Err(error)) => return Err(lost(&address, root_cause(&*error))),
            Err(_) => return Err(lost(&address, "timed out")),
        };
        if response.status().is_success() {
            return Ok((response, address));
        }
        let (head, body) = response.into_parts();
        let refusal = Refusal::new(head.status, &head.headers, &whole(body, &address).await?);
        // Reading the kubeconfig again picks up a replaced token. One that was read while its file
        // was being rewritten is empty, and makes the caller anonymous.
        if head.status == StatusCode::UNAUTHORIZED || refusal.message.contains("\"system:anonymous\"") {
            self.0.client.lock().await.take();
        }
        Err(ApiError::Refused(Box::new(refusal)))
    }

    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &impl serde::Serialize,
    ) -> Result<Bytes, ApiError> {
        self.send(Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type), body).await
    }

    /// Posts JSON now or not at all, since what allowed it was checked only just now.
    pub(crate) async fn post_at_once(&self, path: &str, body: &impl serde::Serialize) -> Result<Bytes, ApiError> {
        self.send(Request::post(path).header(header::CONTENT_TYPE, JSON).extension(Urgent), body).await
    }

    async fn send(&self, request: http::request::Builder, body: &impl serde::Serialize) -> Result<Bytes, ApiError> {
        let request = request.header(header::ACCEPT, JSON);
        // Room for an eviction or an event.
        let mut json = Vec::with_capacity(1024);
        serde_json::to_writer(&mut json, body).map_err(|error| ApiError::Config(error.to_string()))?;
        let (response, address) = self.open(request, json).await?;
        whole(response.into_body(), &address).await
    }

    /// `None` for an object that does not exist.
    pub(crate) async fn get_bytes(&self, path: &str) -> Result<Option<Bytes>, ApiError> {
        match self.open(Request::get(path).header(header::ACCEPT, JSON), Vec::new()).await {
            Ok((response, address)) => whole(response.into_body(), &address).await.map(Some),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        self.get_bytes(path).await?.map(|body| parse(&body, path)).transpose()
    }
}

/// serde's message is left out, since it may quote a Secret.
pub(crate) fn parse<T: DeserializeOwned>(body: &[u8], path: &str) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|_| lost(path, "the answer is not the expected JSON"))
}

/// Text as one segment of a path, or one value of a query.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

/// The path of one object of a namespaced resource, such as `pods` under `/api/v1`.
pub(crate) fn object_path(root: &str, resource: &str, namespace: &str, name: &str) -> String {
    format!("{root}/namespaces/{}/{resource}/{}", escaped(namespace), escaped(name))
}

async fn whole(body: Body, address: &str) -> Result<Bytes, ApiError> {
    let read = timeout(REQUEST_TIMEOUT, body.collect()).await.map_err(|_| lost(address, "timed out"))?;
    Ok(read.map_err(|error| lost(address, root_cause(&*error)))?.to_bytes())
}

//! Turns a kubeconfig into something that sends requests, with its credentials and without retries.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header, uri::Scheme};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use kube::{Config, client::ConfigExt};
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{
    USER_AGENT,
    connections::{CONNECT_TIMEOUT, Connections},
};

pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;
type Service = BoxCloneSyncService<Request<Full<Bytes>>, Response<Body>, BoxError>;

pub(super) struct Client {
    pub(super) address: Arc<str>,
    /// When a credential plugin's certificate expires, in seconds.
    expires: Option<i64>,
    service: Service,
}

impl Client {
    /// This may run a credential plugin, which blocks.
    pub(super) fn new(mut config: Config) -> Result<Self, BoxError> {
        crate::install_crypto();
        (config.default_retry, config.connect_timeout) = (false, Some(CONNECT_TIMEOUT));
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let address = address(&config).into();
        if is_direct(&config) {
            return Ok(Self { address, expires: None, service: direct(&config)? });
        }
        let client = kube::Client::try_from(config)?;
        let expires = client.valid_until().map(|until| until.as_second());
        let service = tower::service_fn(move |request: Request<Full<Bytes>>| {
            let client = client.clone();
            async move {
                Ok(client.send(request.map(|body| body.into_inner().unwrap_or_default().into())).await?.map(boxed))
            }
        });
        Ok(Self { address, expires, service: Service::new(service) })
    }

    pub(super) fn is_expiring(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= crate::now().seconds() + 10)
    }

    /// The request names only a path and a query.
    pub(super) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, BoxError> {
        self.service.clone().oneshot(request).await
    }
}

pub(super) fn address(config: &Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').into()
}

/// As it is for a pod's service account. Proxies, plugins and compression take kube's whole client.
fn is_direct(config: &Config) -> bool {
    (config.cluster_url.scheme(), config.cluster_url.path()) == (Some(&Scheme::HTTPS), "/")
        && config.proxy_url.is_none()
        && config.auth_info.exec.is_none()
        && config.disable_compression
}

fn direct(config: &Config) -> Result<Service, BoxError> {
    let connections = Arc::new(Connections::new(config)?);
    let layers = ServiceBuilder::new().option_layer(config.auth_layer()?).layer(config.extra_headers_layer()?);
    Ok(Service::new(layers.service_fn(move |request| {
        let connections = connections.clone();
        async move { Ok::<_, BoxError>(connections.send(request).await?.map(boxed)) }
    })))
}

fn boxed(body: impl hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

//! Turns a kubeconfig into an HTTP client: hyper's, with kube's layers for the credentials.
//!
//! It speaks HTTP/2 where the server does. Pings and TCP keepalive end a connection whose peer has gone,
//! and a connection that has lain idle is not used again, since a NAT or a load balancer may have dropped it.

use std::{sync::Arc, time::Duration};

use ::kube::{Config, client::ConfigExt};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};
use tower_http::decompression::DecompressionLayer;

use super::USER_AGENT;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE: Duration = Duration::from_secs(3);
const PING_PERIOD: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;
type Service = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

pub(super) struct Client {
    pub(super) address: Arc<str>,
    /// When a credential plugin's certificate expires, in seconds.
    expires: Option<i64>,
    service: Service,
}

impl Client {
    /// This may run a credential plugin, which blocks.
    pub(super) fn new(mut config: Config) -> Result<Self, BoxError> {
        super::install_crypto();
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(PING_PERIOD));
        tcp.set_keepalive_interval(Some(PING_TIMEOUT / 2));
        tcp.set_keepalive_retries(Some(3));
        let service = match &config.proxy_url {
            None => service(&config, tcp)?,
            Some(proxy) => match proxy.scheme_str() {
                Some("socks5" | "socks5h") => service(&config, SocksV5::new(proxy.clone(), tcp))?,
                Some("http") => service(&config, tunnel(&config, proxy, tcp))?,
                Some("https") => {
                    service(&config, tunnel(&config, proxy, config.rustls_https_connector_with_connector(tcp)?))?
                }
                _ => return Err("the proxy's address must start with http://, https:// or socks5://".into()),
            },
        };
        let address = address(&config).into();
        // kube refreshes a plugin's token by itself. Only its own client says when a plugin's certificate expires.
        let mut expires = None;
        if config.auth_info.exec.is_some() && config.auth_layer()?.is_none() {
            expires = ::kube::Client::try_from(config)?.valid_until().map(|until| until.as_second());
        }
        Ok(Self { address, expires, service })
    }

    pub(super) fn is_expiring(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= jiff::Timestamp::now().as_second() + 10)
    }

    /// The request names only a path and a query.
    pub(super) fn send(&self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        Box::pin(self.service.clone().oneshot(request))
    }
}

pub(super) fn address(config: &Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').into()
}

fn tunnel<C>(config: &Config, proxy: &Uri, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let parsed = Matcher::builder().all(proxy.to_string()).build().intercept(&config.cluster_url);
    match parsed.as_ref().and_then(|parsed| parsed.basic_auth()) {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

fn service<C>(config: &Config, connector: C) -> Result<Service, BoxError>
where
    C: tower::Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let client = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(MAX_IDLE)
        .http2_keep_alive_interval(PING_PERIOD)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        // A list of pods is hundreds of megabytes, and shares its connection with everything else.
        .http2_initial_connection_window_size(16 << 20)
        .http2_max_frame_size(256 << 10)
        .build(tls.enable_all_versions().wrap_connector(connector));
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from);
    Ok(Service::new(layers.service(client).map_response(|response| response.map(BodyExt::boxed_unsync))))
}

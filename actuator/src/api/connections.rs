//! Open connections straight to an API server, each of which carries one request at a time.
//!
//! A large plan is tens of thousands of small requests and one list of hundreds of megabytes. A
//! general client's layers cost more CPU than those do, and it has no place for a buffer under TLS.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use kube::{Config, client::ConfigExt};
use rustls::pki_types::ServerName;
use tokio::{
    io::BufReader,
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_millis(100);
/// Below the API server's 90 s, so that no request crosses with its hanging up.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// rustls asks the socket for 4 KiB at a time.
const READ_BUFFER: usize = 32 << 10;

type Sender = SendRequest<Full<Bytes>>;

/// Nothing of the request was written.
#[derive(Debug, thiserror::Error)]
#[error("no connection")]
pub(super) struct Unsent(#[source] BoxError);

pub(super) struct Connections {
    server: Uri,
    host: HeaderValue,
    name: ServerName<'static>,
    tls: TlsConnector,
    /// With the time of its last answer, oldest first. One may still be delivering that answer's body.
    open: Mutex<VecDeque<(Sender, Instant)>>,
}

impl Connections {
    pub(super) fn new(config: &Config) -> Result<Self, BoxError> {
        let server = config.cluster_url.clone();
        let authority = server.authority().ok_or("the server's address has no host")?;
        let name = config.tls_server_name.as_deref().unwrap_or(authority.host().trim_matches(['[', ']']));
        Ok(Self {
            host: authority.as_str().rsplit('@').next().unwrap_or_default().try_into()?,
            name: name.to_owned().try_into()?,
            tls: Arc::new(config.rustls_client_config()?).into(),
            open: Mutex::default(),
            server,
        })
    }

    /// Writes the request at most once.
    pub(super) async fn send(
        self: Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, BoxError> {
        request.headers_mut().insert(header::HOST, self.host.clone());
        loop {
            let (mut sender, is_new) = match self.take_idle() {
                Some(sender) => (sender, false),
                // Boxed, so that every request's future need not have room for it.
                None => Box::pin(self.clone().next_free()).await.map_err(Unsent)?,
            };
            match sender.try_send_request(request).await {
                Ok(response) => {
                    self.keep(sender);
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(_) if is_new => return Err(Unsent(error.into_error().into()).into()),
                    Some(unwritten) => request = unwritten,
                    None => return Err(error.into_error().into()),
                },
            }
        }
    }

    fn open(&self) -> MutexGuard<'_, VecDeque<(Sender, Instant)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, sender: Sender) {
        self.open().push_back((sender, Instant::now()));
    }

    /// A new connection, or else one that falls idle while that stalls, and whether it is the new one.
    async fn next_free(self: Arc<Self>) -> Result<(Sender, bool), BoxError> {
        let mut connecting = Box::pin(self.clone().connect());
        loop {
            if let Ok(connected) = timeout(STALL, &mut connecting).await {
                return Ok((connected?, true));
            }
            if let Some(idle) = self.take_idle() {
                tokio::spawn(async move { connecting.await.map(|late| self.keep(late)) });
                return Ok((idle, false));
            }
        }
    }

    fn take_idle(&self) -> Option<Sender> {
        let mut open = self.open();
        while open.pop_front_if(|(_, used)| used.elapsed() > MAX_IDLE).is_some() {}
        let idle = open.iter().rposition(|(sender, _)| sender.is_ready());
        if idle.is_none() {
            open.retain(|(sender, _)| !sender.is_closed());
        }
        Some(open.remove(idle?)?.0)
    }

    async fn connect(self: Arc<Self>) -> Result<Sender, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connecting = async {
            let socket = BufReader::with_capacity(READ_BUFFER, tcp.oneshot(self.server.clone()).await?.into_inner());
            let (sender, connection) =
                handshake(TokioIo::new(self.tls.connect(self.name.clone(), socket).await?)).await?;
            // It ends once its sender and the last answer's body are dropped.
            tokio::spawn(connection);
            Ok(sender)
        };
        timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| "timed out")?
    }
}

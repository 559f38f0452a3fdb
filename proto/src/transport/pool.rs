//! Spreads calls over every address behind a name, and retries them elsewhere.
//!
//! The name is resolved for each call: calls are seconds apart, and a headless Service's
//! replicas come and go in between.

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use http::Uri;
use tokio::{
    net::lookup_host,
    time::{Instant, sleep, timeout},
};
use tonic::{
    Code, Request, Status,
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;

use super::{SetupError, TlsFiles, tls::Pems, trace};
use crate::chain;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How often every address is tried before an unreachable service fails the call.
const PASSES: u32 = 3;
/// How long a service that says it is busy is waited for.
const PATIENCE: Duration = Duration::from_secs(20);

/// A connection that carries the current trace.
pub type Connection = InterceptedService<Channel, fn(Request<()>) -> Result<Request<()>, Status>>;

/// The replicas of one service.
pub struct Pool {
    uri: Uri,
    tls: Option<TlsFiles>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    channels: BTreeMap<SocketAddr, Channel>,
    pems: Option<Pems>,
    turn: usize,
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({})", self.uri)
    }
}

impl Pool {
    /// For `HOST:PORT`, with or without a scheme. TLS is used exactly if `tls` is given.
    pub fn new(url: &str, tls: Option<TlsFiles>) -> Result<Self, SetupError> {
        let (scheme, address) = url.split_once("://").unwrap_or(("", url));
        if scheme == "https" && tls.is_none() {
            return Err(SetupError(format!("{url} needs --grpc-cert, --grpc-key and --grpc-ca")));
        }
        let uri =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, address.trim_matches('/')).parse::<Uri>();
        let uri = uri.ok().filter(|uri| uri.port().is_some() && uri.path() == "/");
        let uri = uri.ok_or_else(|| SetupError(format!("{url:?} is not an address like http://HOST:PORT")))?;
        Ok(Self { uri, tls, state: Mutex::default() })
    }

    /// Calls the next replica, and the others if that one is unreachable, busy or dies midway.
    /// `call` must be safe to repeat.
    pub async fn call<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (started, mut failed_passes) = (Instant::now(), 0);
        loop {
            let (channels, mut last) = match self.channels().await {
                Ok(channels) => (channels, Status::unavailable("the name has no address")),
                Err(status) => (Vec::new(), status),
            };
            let mut busy = None;
            for channel in channels {
                match call(InterceptedService::new(channel, trace::inject)).await {
                    Err(status) if is_retryable(&status) => {
                        busy = busy.or(status.get_details_retry_info().and_then(|info| info.retry_delay));
                        last = status;
                    }
                    answer => return answer,
                }
            }
            failed_passes += u32::from(busy.is_none());
            let pause = busy.unwrap_or(Duration::from_millis(200) * failed_passes);
            if failed_passes == PASSES || started.elapsed().saturating_add(pause) > PATIENCE {
                let cause = std::error::Error::source(&last).map_or_else(|| last.message().into(), chain);
                return Err(Status::unavailable(format!("{}: {cause}", self.uri)));
            }
            sleep(pause).await;
        }
    }

    /// A channel to each address that the name has now, starting with the one whose turn it is.
    async fn channels(&self) -> Result<Vec<Channel>, Status> {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let resolved = timeout(CONNECT_TIMEOUT, lookup_host((host, self.uri.port_u16().unwrap_or_default()))).await;
        let pems = self.tls.as_ref().map(TlsFiles::read).transpose().map_err(|e| Status::unavailable(e.to_string()))?;

        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if pems != state.pems && pems.as_ref().is_some_and(|pems| pems.server_config().is_ok()) {
            *state = State { pems, ..State::default() };
        }
        match resolved.map_err(std::io::Error::from).flatten() {
            Ok(addresses) => {
                let mut known = std::mem::take(&mut state.channels);
                for address in addresses {
                    let channel = known.remove(&address).map_or_else(|| self.connect(address, host, &state.pems), Ok);
                    state.channels.insert(address, channel.map_err(|error| Status::unavailable(chain(&error)))?);
                }
            }
            Err(error) if state.channels.is_empty() => return Err(Status::unavailable(error.to_string())),
            // While DNS is down, the last addresses are the best guess.
            Err(_) => {}
        }
        state.turn = state.turn.wrapping_add(1);
        let mut channels: Vec<_> = state.channels.values().cloned().collect();
        let first = state.turn % channels.len().max(1);
        channels.rotate_left(first);
        Ok(channels)
    }

    fn connect(
        &self,
        address: SocketAddr,
        host: &str,
        pems: &Option<Pems>,
    ) -> Result<Channel, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(format!("{}://{address}", self.uri.scheme_str().unwrap_or_default()))?
            .origin(self.uri.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_adaptive_window(true)
            .http2_keep_alive_interval(Duration::from_secs(5))
            .keep_alive_timeout(Duration::from_secs(5));
        if let Some(pems) = pems {
            endpoint = endpoint.tls_config(pems.client_config(host))?;
        }
        Ok(endpoint.connect_lazy())
    }
}

/// A status with a source was made on this side, from a broken connection.
fn is_retryable(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}

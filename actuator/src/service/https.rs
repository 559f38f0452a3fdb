//! Upstream's HTTPS port: `/metrics`, `/healthz` and `/readyz`, without authentication.

use std::{error::Error, sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use futures::future::join_all;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use reseat_proto::{Printable, transport::crypto};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{driver::Command, flags::HttpsFlags, members::Members, report::metrics};

const MAX_CONNECTIONS: usize = 256;
/// A connection serves one request, within this time.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Https {
    flags: HttpsFlags,
    config: Arc<ServerConfig>,
    routes: Router,
}

pub(crate) fn prepare(flags: &HttpsFlags, clusters: Members) -> Result<Https, String> {
    let mut routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness));
    if !flags.disable_metrics {
        routes = routes.route("/metrics", get(scrape));
    }
    let config = config(flags).map_err(|error| format!("--tls-cert-file and --tls-private-key-file: {error}"))?;
    Ok(Https { flags: flags.clone(), config, routes: routes.with_state(clusters) })
}

async fn scrape(State(clusters): State<Members>) -> impl axum::response::IntoResponse {
    let members = clusters.all();
    // Asking brings each cluster's gauges up to date.
    join_all(members.values().map(|member| member.handle.ask(Command::Status))).await;
    (
        [(http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        metrics::page(members.values().map(|member| &member.handle.metrics)),
    )
}

async fn readiness(State(clusters): State<Members>) -> (StatusCode, String) {
    let (members, mut problems) = (clusters.all(), String::new());
    for status in
        join_all(members.values().map(|member| member.handle.ask(Command::Status))).await.into_iter().flatten()
    {
        let cluster = if status.name.is_empty() { String::new() } else { format!("cluster {}: ", status.name) };
        problems
            .extend(status.problems.iter().map(|problem| format!("{}{}\n", Printable(&cluster), Printable(problem))));
    }
    match problems.is_empty() {
        true if members.is_empty() => (StatusCode::SERVICE_UNAVAILABLE, "no cluster is running\n".into()),
        true => (StatusCode::OK, "ok".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, problems),
    }
}

fn config(flags: &HttpsFlags) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
    let (chain, key) = match flags.tls_cert_file.as_ref().zip(flags.tls_private_key_file.as_ref()) {
        Some((chain, key)) => {
            // A PEM error quotes the line at fault, which may be a key's.
            let unusable = |path: &std::path::Path| format!("{} cannot be read as PEM", path.display());
            let certificates =
                CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(|_| unusable(chain))?;
            (certificates, PrivateKeyDer::from_pem_file(key).map_err(|_| unusable(key))?)
        }
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
            (vec![made.cert.der().clone()], made.signing_key.serialize_der().try_into()?)
        }
    };
    let versions = if flags.tls_min_version.as_deref() == Some("VersionTLS13") {
        &[&rustls::version::TLS13][..]
    } else {
        rustls::ALL_VERSIONS
    };
    Ok(Arc::new(
        ServerConfig::builder_with_provider(crypto())
            .with_protocol_versions(versions)?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    ))
}

impl Https {
    pub(crate) async fn run(mut self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = listener.accept().await;
            while connections.try_join_next().is_some() {}
            let socket = match accepted {
                Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => socket,
                _ => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            // A rotated certificate takes effect at once; a half-written one is passed over.
            if self.flags.tls_cert_file.is_some()
                && let Ok(rotated) = config(&self.flags)
            {
                self.config = rotated;
            }
            let (acceptor, service) =
                (TlsAcceptor::from(self.config.clone()), TowerToHyperService::new(self.routes.clone()));
            connections.spawn(timeout(CONNECTION_TIMEOUT, async move {
                let stream = TokioIo::new(acceptor.accept(socket).await.ok()?);
                hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(stream, service)
                    .await
                    .ok()
            }));
        }
    }
}

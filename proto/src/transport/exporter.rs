//! Sends spans to an OTLP collector, over gRPC or HTTP, and logs when that fails.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use tonic::transport::{Certificate, ClientTlsConfig};
use tower::BoxError;

use super::{SetupError, crypto};
use crate::chain;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Exporter {
    inner: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

/// A standard variable, in its form for traces or else in its general one.
fn setting(name: &str) -> Option<String> {
    let read = |prefix: &str| env::var(format!("{prefix}{name}")).ok().filter(|value| !value.is_empty());
    read("OTEL_EXPORTER_OTLP_TRACES_").or_else(|| read("OTEL_EXPORTER_OTLP_"))
}

impl Exporter {
    /// The flags take precedence over the variables. `None` if no collector is named, or traces are switched off.
    pub(super) fn new(endpoint: Option<&str>, ca_file: Option<&Path>) -> Result<Option<Self>, SetupError> {
        let says = |name, value| env::var(name).is_ok_and(|set| set.eq_ignore_ascii_case(value));
        let endpoint = endpoint.filter(|endpoint| !endpoint.is_empty());
        if says("OTEL_SDK_DISABLED", "true")
            || says("OTEL_TRACES_EXPORTER", "none")
            || endpoint.is_none() && setting("ENDPOINT").is_none()
        {
            return Ok(None);
        }
        let read = |path: PathBuf| {
            fs::read(&path).map_err(|error| SetupError(format!("the collector's CA {}: {error}", path.display())))
        };
        let ca =
            ca_file.map(PathBuf::from).or_else(|| setting("CERTIFICATE").map(PathBuf::from)).map(read).transpose()?;
        let scheme = if ca.is_some() { "https://" } else { "http://" };
        let url = endpoint
            .map(|endpoint| if endpoint.contains("://") { endpoint.into() } else { format!("{scheme}{endpoint}") });
        let built = match setting("PROTOCOL").as_deref() {
            None | Some("grpc") => over_grpc(url, ca),
            Some("http/protobuf") => over_http(url, ca),
            Some(other) => Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}: write grpc or http/protobuf").into()),
        };
        let inner =
            built.map_err(|error| SetupError(format!("cannot send traces to the collector: {}", chain(&*error))))?;
        Ok(Some(Self { inner, is_failing: AtomicBool::new(false) }))
    }
}

fn over_grpc(url: Option<String>, ca: Option<Vec<u8>>) -> Result<opentelemetry_otlp::SpanExporter, BoxError> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    if let Some(pem) = ca {
        builder = builder.with_tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
    } else if url.clone().or_else(|| setting("ENDPOINT")).is_some_and(|url| !url.starts_with("http://")) {
        builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    if let Some(url) = url {
        builder = builder.with_endpoint(url);
    }
    Ok(builder.build()?)
}

fn over_http(url: Option<String>, ca: Option<Vec<u8>>) -> Result<opentelemetry_otlp::SpanExporter, BoxError> {
    // reqwest takes its cryptography from the process. One that has some already keeps it.
    let _ = rustls::crypto::CryptoProvider::clone(&crypto()).install_default();
    let roots = reqwest::Certificate::from_pem_bundle(&ca.unwrap_or_default())?;
    // A blocking client cannot be made on a thread of the runtime.
    let client = std::thread::spawn(|| {
        reqwest::blocking::Client::builder().timeout(HTTP_TIMEOUT).tls_certs_merge(roots).build()
    });
    let client = client.join().map_err(|_| "no HTTP client")??;
    let mut builder = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_http_client(client);
    if let Some(url) = url {
        builder =
            builder.with_endpoint(format!("{}/v1/traces", url.trim_end_matches('/').trim_end_matches("/v1/traces")));
    }
    Ok(builder.build()?)
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.inner.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(error = error.to_string(), "cannot export traces, so they are lost"),
            (Ok(()), true) => tracing::info!("traces are exported again"),
            _ => {}
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

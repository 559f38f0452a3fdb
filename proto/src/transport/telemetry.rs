//! Logs and traces, set up from upstream's flags and the standard `OTEL_*` variables.

use std::{env, fs, io, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, builder::BoolishValueParser};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider},
};
use tonic::transport::{Certificate, ClientTlsConfig};
use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::SetupError;
use crate::chain;

/// How long an exiting process waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes a switch of `arg` that also takes `=true` and `=false`, as Go's do.
pub fn go_bool(arg: Arg) -> Arg {
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    arg.value_parser(BoolishValueParser::new())
        .default_missing_value("true")
        .default_value("false")
        .hide_default_value(true)
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Upstream's logging and tracing flags.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logs and traces", mut_arg("otel_fallback_no_op_on_error", go_bool))]
pub struct TelemetryFlags {
    /// Verbosity. From 4 on, every kept pod is logged with its reason
    #[arg(short, long, default_value_t = 0, value_name = "LEVEL")]
    v: u32,
    /// The format of the log, which goes to standard error
    #[arg(long, value_enum, default_value = "text")]
    logging_format: LogFormat,
    /// Send traces over OTLP/gRPC to this collector [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "HOST:PORT")]
    otel_collector_endpoint: Option<String>,
    /// Reach the collector over TLS, trusting this CA
    #[arg(long, value_name = "FILE")]
    otel_transport_ca_cert: Option<PathBuf>,
    /// The traces' service.name [default: $OTEL_SERVICE_NAME]
    #[arg(long, value_name = "NAME")]
    otel_service_name: Option<String>,
    /// The traces' service.namespace
    #[arg(long, value_name = "NAME")]
    otel_trace_namespace: Option<String>,
    /// The share of traces to keep, from 0 to 1 [default: $OTEL_TRACES_SAMPLER, or 1]
    #[arg(long, value_name = "RATE")]
    otel_sample_rate: Option<f64>,
    /// Run without traces if they cannot be set up
    #[arg(long)]
    otel_fallback_no_op_on_error: bool,
}

/// The process's logs and traces.
#[derive(Debug)]
pub struct Telemetry(SdkTracerProvider);

impl TelemetryFlags {
    /// Whether debug messages are logged.
    pub fn is_verbose(&self) -> bool {
        self.v >= 4
    }

    /// Installs the subscriber. Call it once, inside the runtime.
    pub fn install(&self, default_service: &str) -> Result<Telemetry, SetupError> {
        let exporter = self.exporter();
        let mut provider = SdkTracerProvider::builder().with_resource(self.resource(default_service));
        if let Some(rate) = self.otel_sample_rate {
            provider = provider.with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(rate))));
        }
        let (mut failure, is_exporting) = (None, matches!(exporter, Ok(Some(_))));
        match exporter {
            Ok(Some(exporter)) => {
                let mut batches = BatchConfigBuilder::default();
                if env::var_os("OTEL_BSP_SCHEDULE_DELAY").is_none() {
                    batches = batches.with_scheduled_delay(Duration::from_secs(1));
                }
                let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
                provider = provider.with_span_processor(processor.build());
            }
            // Spans still get ids, which tie a cycle's log lines together.
            Ok(None) => provider = provider.with_sampler(Sampler::AlwaysOff),
            Err(error) if self.otel_fallback_no_op_on_error => failure = Some(error),
            Err(error) => return Err(error),
        }
        let provider = provider.build();

        // Libraries stay silent: their logs can hold whole requests, credentials included.
        let ours = |level| Targets::new().with_target("reseat", level);
        let log = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let log = match self.logging_format {
            LogFormat::Text => log.boxed(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let traces = tracing_opentelemetry::layer().with_tracer(provider.tracer("reseat"));
        // Debug spans and the log's lines come by the thousand, and only a collector has a use for them here.
        let is_traced = filter_fn(move |what| match *what.level() <= Level::INFO {
            true => what.is_span() || is_exporting,
            false => what.is_span() && is_exporting,
        });
        tracing_subscriber::registry()
            .with(log.with_filter(ours(if self.is_verbose() { Level::DEBUG } else { Level::INFO })))
            .with(traces.with_location(false).with_threads(false).with_filter(ours(Level::DEBUG).and(is_traced)))
            .init();
        if let Some(error) = failure {
            tracing::warn!(%error, "running without traces");
        }
        Ok(Telemetry(provider))
    }

    fn resource(&self, default_service: &str) -> Resource {
        let mut resource = Resource::builder();
        let default = env::var_os("OTEL_SERVICE_NAME").is_none().then(|| default_service.into());
        if let Some(name) = self.otel_service_name.clone().or(default) {
            resource = resource.with_service_name(name);
        }
        let namespace = self.otel_trace_namespace.clone().map(|name| KeyValue::new("service.namespace", name));
        resource.with_attributes(namespace).build()
    }

    fn exporter(&self) -> Result<Option<SpanExporter>, SetupError> {
        let endpoint = self.otel_collector_endpoint.as_deref().filter(|endpoint| !endpoint.is_empty());
        let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
        let from_env = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"].iter().any(is_set);
        let says = |name, value| env::var(name).is_ok_and(|set| set.eq_ignore_ascii_case(value));
        if says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none") || endpoint.is_none() && !from_env
        {
            return Ok(None);
        }
        let mut builder = SpanExporter::builder().with_tonic();
        if let Some(path) = &self.otel_transport_ca_cert {
            let pem =
                fs::read(path).map_err(|e| SetupError(format!("--otel-transport-ca-cert {}: {e}", path.display())))?;
            builder = builder.with_tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
        }
        if let Some(endpoint) = endpoint {
            let scheme = if self.otel_transport_ca_cert.is_some() { "https://" } else { "http://" };
            builder =
                builder.with_endpoint(format!("{}{endpoint}", if endpoint.contains("://") { "" } else { scheme }));
        }
        builder.build().map(Some).map_err(|error| SetupError(format!("--otel-collector-endpoint: {}", chain(&error))))
    }
}

impl Telemetry {
    /// Sends the spans that are left, waiting at most a second for the collector.
    pub async fn flush(self) {
        // A collector that does not answer is no reason to fail.
        let _ = tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

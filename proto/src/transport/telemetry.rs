//! Logs and traces, set up from upstream's flags and the standard `OTEL_*` variables.

use std::{env, io, path::PathBuf, time::Duration};

use clap::{Arg, ArgAction, builder::BoolishValueParser};
use opentelemetry::{KeyValue, trace::TracerProvider};

use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider},
};

use tracing::Level;
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{SetupError, exporter::Exporter};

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
    /// Send traces over OTLP to this collector [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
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
        let exporter = Exporter::new(self.otel_collector_endpoint.as_deref(), self.otel_transport_ca_cert.as_deref());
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
}

impl Telemetry {
    /// Sends the spans that are left, waiting at most a second for the collector.
    pub async fn flush(self) {
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH_TIMEOUT)).await {
            tracing::warn!(error = error.to_string(), "cannot export the last traces, so they are lost");
        }
    }
}

//! Carries the W3C trace context over gRPC.

use opentelemetry::{
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::TraceContextExt,
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::{
    Request, Status,
    metadata::{MetadataKey, MetadataMap},
};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

struct Outgoing<'a>(&'a mut MetadataMap);

impl Injector for Outgoing<'_> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value)) = (MetadataKey::from_bytes(key.as_bytes()), value.parse()) {
            self.0.insert(key, value);
        }
    }
}

struct Incoming<'a>(&'a http::HeaderMap);

impl Extractor for Incoming<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}

/// Makes the current span the parent of the server's.
pub(super) fn inject(mut request: Request<()>) -> Result<Request<()>, Status> {
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut Outgoing(request.metadata_mut()));
    Ok(request)
}

/// The span of one call, under the caller's if it sent one. Probes get none.
pub(super) fn server_span(request: &http::Request<()>) -> Span {
    let Some(method) = request.uri().path().strip_prefix('/').filter(|path| path.starts_with("reseat.")) else {
        return Span::none();
    };
    let span = tracing::info_span!("call", otel.name = method, otel.kind = "server", rpc.system = "grpc");
    // This fails only where no tracing layer is installed.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&Incoming(request.headers())));
    span
}

/// The id of the trace that a span belongs to.
pub fn trace_id(span: &Span) -> String {
    span.context().span().span_context().trace_id().to_string()
}

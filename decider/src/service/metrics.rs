//! What a decider exports: enough for an autoscaler to see how busy it is.

use axum::{Router, http::StatusCode, routing::get};
use prometheus::{
    Counter, HistogramTimer, HistogramVec, IntCounter, IntCounterVec, IntGauge, Registry, TextEncoder, histogram_opts,
    opts, register_counter_with_registry, register_histogram_vec_with_registry, register_int_counter_vec_with_registry,
    register_int_counter_with_registry, register_int_gauge_with_registry,
};
use tokio_util::sync::CancellationToken;

#[derive(Debug, Clone)]
pub(super) struct Metrics {
    registry: Registry,
    pub(super) calls: IntCounterVec,
    pub(super) shed: IntCounter,
    pub(super) busy: Counter,
    in_flight: IntGauge,
    durations: HistogramVec,
}

/// Counts a call as in flight until it is dropped.
pub(super) struct Call(IntGauge, #[expect(dead_code, reason = "it observes when dropped")] HistogramTimer);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn new(concurrency: usize) -> Self {
        Self::register(Registry::new(), concurrency).expect("the names are valid and distinct")
    }

    fn register(registry: Registry, concurrency: usize) -> prometheus::Result<Self> {
        register_int_gauge_with_registry!(
            "reseat_decider_concurrency_limit",
            "Calls that it takes at a time.",
            registry
        )?
        .set(concurrency as i64);
        let durations = histogram_opts!("reseat_decider_call_duration_seconds", "How long calls take.");
        Ok(Self {
            calls: register_int_counter_vec_with_registry!(
                opts!("reseat_decider_calls_total", "Calls, by status."),
                &["method", "code"],
                registry
            )?,
            shed: register_int_counter_with_registry!(
                "reseat_decider_shed_total",
                "Calls refused at the concurrency limit.",
                registry
            )?,
            busy: register_counter_with_registry!(
                "reseat_decider_busy_seconds_total",
                "Time spent planning, over all threads.",
                registry
            )?,
            in_flight: register_int_gauge_with_registry!(
                "reseat_decider_calls_in_flight",
                "Calls being served.",
                registry
            )?,
            durations: register_histogram_vec_with_registry!(durations, &["method"], registry)?,
            registry,
        })
    }

    pub(super) fn track(&self, method: &str) -> Call {
        self.in_flight.inc();
        Call(self.in_flight.clone(), self.durations.with_label_values(&[method]).start_timer())
    }

    pub(super) fn routes(&self, stop: CancellationToken) -> Router {
        let registry = self.registry.clone();
        let ready = move || {
            if stop.is_cancelled() { (StatusCode::SERVICE_UNAVAILABLE, "stopping") } else { (StatusCode::OK, "ok") }
        };
        Router::new()
            .route(
                "/metrics",
                get(async move || TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()),
            )
            .route("/healthz", get(async || "ok"))
            .route("/readyz", get(async move || ready()))
    }
}

//! The layer in front of every call: it sheds load, enforces the deadline, and counts.
//!
//! A call is shed before its message is read, and one that is let in reserves memory as it grows.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::{BodyExt, StreamBody};
use reseat_proto::transport::{MemoryBudget, unavailable};
use tokio::{sync::Semaphore, time::timeout};
use tokio_stream::StreamExt;
use tonic::{Code, Status, body::Body, codegen::BoxFuture};
use tower::{Layer, Service};

use super::Metrics;

const RETRY_AFTER: Duration = Duration::from_millis(250);
const METHODS: [&str; 3] = ["Plan", "Explain", "ValidatePolicy"];

#[derive(Clone)]
pub(super) struct Admission {
    slots: Arc<Semaphore>,
    memory: MemoryBudget,
    timeout: Duration,
    metrics: Metrics,
}

impl Admission {
    pub(super) fn new(concurrency: usize, memory: MemoryBudget, timeout: Duration, metrics: Metrics) -> Self {
        METHODS.iter().for_each(|method| metrics.calls.with_label_values(&[method, "Ok"]).reset());
        Self { slots: Arc::new(Semaphore::new(concurrency)), memory, timeout, metrics }
    }
}

impl<S> Layer<S> for Admission {
    type Service = Admitted<S>;

    fn layer(&self, inner: S) -> Admitted<S> {
        Admitted { inner, admission: self.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Admitted<S> {
    inner: S,
    admission: Admission,
}

impl<S> Service<http::Request<Body>> for Admitted<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<S::Response, Infallible>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Admission { slots, memory, timeout: limit, metrics } = self.admission.clone();
        let method = METHODS
            .into_iter()
            .find(|method| request.uri().path().rsplit('/').next() == Some(method))
            .unwrap_or("unknown");
        let (reservation, reading) = (memory.reservation(), memory.reservation());
        // The bytes as they arrive are counted apart, since they are freed once the message is decoded.
        let request = request.map(|body| {
            let counted = http_body_util::BodyStream::new(body).map(move |frame| {
                let frame = frame?;
                reading.grow(frame.data_ref().map_or(0, |data| data.len())).map(|()| frame)
            });
            Body::new(StreamBody::new(counted).boxed_unsync())
        });
        let admitted =
            slots.try_acquire_owned().ok().map(|slot| (slot, reservation.covering(self.inner.call(request))));
        Box::pin(async move {
            let response = match admitted {
                Some((_slot, call)) => {
                    let _call = metrics.track(method);
                    let late =
                        || Status::deadline_exceeded(format!("no answer within the server's limit of {limit:?}"));
                    timeout(limit, call).await.unwrap_or_else(|_| Ok(late().into_http()))?
                }
                None => {
                    metrics.shed.inc();
                    unavailable("this decider is at its concurrency limit", RETRY_AFTER).into_http()
                }
            };
            let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
            metrics.calls.with_label_values(&[method, &format!("{code:?}")]).inc();
            Ok(response)
        })
    }
}

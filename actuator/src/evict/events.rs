//! Kubernetes events, written off the path of evictions: a slow or refused one delays none.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::StreamExt;
use http::Method;
use prometheus::IntCounter;
use reseat_proto::{Pod, Time, v1::Owner};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{REQUESTER, Rate};
use crate::api::{Api, JSON, escaped};

const CAPACITY: usize = 50_000;
/// Fewer than evictions get, so that a busy server serves those first.
const CONCURRENT: usize = 8;
/// Upstream's, so that whatever filters on it goes on working.
const CONTROLLER: &str = "sigs.k8s.io.descheduler";

#[derive(Debug)]
pub(crate) enum Notice {
    Evicted {
        strategy: String,
        why: String,
    },
    Failed {
        why: String,
    },
    /// For the pod's owner.
    Owner {
        pods: usize,
    },
}

/// Dropping it drops what is unwritten.
#[derive(Debug)]
pub(crate) struct Events {
    queue: mpsc::Sender<(Arc<Pod>, Notice, Time)>,
    writer: AbortOnDropHandle<()>,
    dropped: IntCounter,
}

impl Events {
    pub(crate) fn start(api: Api, rate: Rate, hostname: &str, dropped: IntCounter) -> Self {
        let (queue, queued) = mpsc::channel::<(Arc<Pod>, Notice, Time)>(CAPACITY);
        let (limiter, has_warned, failed) = (rate.limiter(), AtomicBool::new(false), dropped.clone());
        let instance = format!("{CONTROLLER}-{hostname}");
        let writer = async move {
            let (api, limiter, instance, has_warned, failed) = (&api, &limiter, &*instance, &has_warned, &failed);
            let write = |(pod, notice, time): (Arc<Pod>, Notice, Time)| async move {
                if let Some(limiter) = limiter {
                    limiter.until_ready().await;
                }
                let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", escaped(&pod.namespace));
                let written = api.write(Method::POST, &path, JSON, &event(&pod, notice, time, instance)).await;
                failed.inc_by(written.is_err().into());
                let was_failing = has_warned.swap(written.is_err(), Ordering::Relaxed);
                if let Some(error) = written.err().filter(|_| !was_failing) {
                    tracing::warn!(error = error.to_string(), "cannot write events");
                }
            };
            ReceiverStream::new(queued).for_each_concurrent(CONCURRENT, write).await;
        };
        Self { queue, writer: AbortOnDropHandle::new(tokio::spawn(writer.in_current_span())), dropped }
    }

    pub(crate) fn publish(&self, pod: Arc<Pod>, notice: Notice) {
        if self.queue.try_send((pod, notice, crate::now())).is_err() {
            self.dropped.inc();
        }
    }

    /// Waits until every event is written.
    pub(crate) async fn flush(self) {
        drop(self.queue);
        let _ = self.writer.await;
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Name<'a>,
    event_time: String,
    r#type: &'a str,
    action: &'a str,
    reason: String,
    note: String,
    regarding: Reference<'a>,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
}

#[derive(Serialize)]
struct Name<'a> {
    namespace: &'a str,
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

/// The API server refuses an event that is too long anywhere.
fn cut(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}

fn event<'a>(pod: &'a Pod, notice: Notice, time: Time, instance: &'a str) -> Event<'a> {
    let (namespace, node) = (&*pod.namespace, &pod.node);
    let regarding = match pod.controller().filter(|_| matches!(notice, Notice::Owner { .. })) {
        Some(Owner { api_version, kind, name, uid, .. }) => Reference { api_version, kind, namespace, name, uid },
        None => Reference { api_version: "v1", kind: "Pod", namespace, name: &pod.name, uid: &pod.uid },
    };
    let (r#type, reason, note) = match notice {
        Notice::Evicted { strategy, why } => {
            ("Normal", strategy, format!("pod eviction from {node} node by {REQUESTER}: {why}"))
        }
        Notice::Failed { why } => {
            ("Warning", "EvictionFailed".into(), format!("pod eviction from {node} node by {REQUESTER} failed: {why}"))
        }
        Notice::Owner { pods } => (
            "Normal",
            "PodsEvicted".into(),
            format!("{pods} pod(s) evicted by {REQUESTER}, {} among them; their own events say why", pod.name),
        ),
    };
    let subject = cut(regarding.name, 200).trim_end_matches(['-', '.']);
    Event {
        api_version: "events.k8s.io/v1",
        kind: "Event",
        metadata: Name { namespace, name: format!("{subject}.{:x}", fastrand::u64(..)) },
        event_time: format!("{:.6}", jiff::Timestamp::from(time)),
        r#type,
        action: "Descheduled",
        reason: cut(&reason, 128).into(),
        note: cut(&note, 1024).into(),
        regarding,
        reporting_controller: CONTROLLER,
        reporting_instance: cut(instance, 128),
    }
}

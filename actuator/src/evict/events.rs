//! Kubernetes events, written off the path of evictions: a slow or refused one delays none.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::StreamExt;
use http::Method;
use prometheus::IntCounter;
use reseat_proto::{Pod, Time};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{REQUESTER, Rate};
use crate::api::{Api, JSON, escaped};

const CAPACITY: usize = 50_000;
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
    pub(crate) fn start(api: Api, rate: Rate, instance: Arc<str>, dropped: IntCounter) -> Self {
        let (queue, queued) = mpsc::channel::<(Arc<Pod>, Notice, Time)>(CAPACITY);
        let (limiter, has_warned, failed) = (rate.limiter(), AtomicBool::new(false), dropped.clone());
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

fn event(pod: &Pod, notice: Notice, time: Time, instance: &str) -> Value {
    let mut regarding =
        json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid});
    let eviction = format!("pod eviction from {} node by {REQUESTER}", pod.node);
    let (kind, reason, note) = match notice {
        Notice::Evicted { strategy, why } => ("Normal", strategy, format!("{eviction}: {why}")),
        Notice::Failed { why } => ("Warning", "EvictionFailed".into(), format!("{eviction} failed: {why}")),
        Notice::Owner { pods } => {
            if let Some(owner) = pod.controller() {
                regarding = json!({"apiVersion": owner.api_version, "kind": owner.kind, "namespace": pod.namespace, "name": owner.name, "uid": owner.uid});
            }
            (
                "Normal",
                "PodsEvicted".into(),
                format!("{pods} pod(s) evicted by {REQUESTER}, {} among them; their own events say why", pod.name),
            )
        }
    };
    // The API server refuses an event that is too long anywhere.
    let cut = |text: &str, most: usize| text[..text.floor_char_boundary(most)].to_owned();
    let subject = cut(regarding["name"].as_str().unwrap_or_default(), 200);
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"namespace": pod.namespace, "name": format!("{}.{:x}", subject.trim_end_matches(['-', '.']), uuid::Uuid::new_v4().as_u64_pair().1)},
        "eventTime": format!("{:.6}", jiff::Timestamp::from(time)),
        "type": kind,
        "action": "Descheduled",
        "reason": cut(&reason, 128),
        "note": cut(&note, 1024),
        "regarding": regarding,
        "reportingController": CONTROLLER,
        "reportingInstance": cut(&format!("{CONTROLLER}-{instance}"), 128),
    })
}

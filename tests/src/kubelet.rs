//! Stands in for every kubelet: a bound pod runs at once, and a deleted one stops at once,
//! unless an annotation says otherwise.

use std::{
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Client,
    objects::{MANUAL, SLOW, name, now},
};

/// The thread ends once this is dropped and its watch has ended.
pub(crate) struct Kubelet(#[expect(dead_code, reason = "the thread looks whether it is held")] Arc<()>);

impl Kubelet {
    pub(crate) fn start(client: Client) -> Self {
        let alive = Arc::new(());
        let held: Weak<()> = Arc::downgrade(&alive);
        thread::spawn(move || {
            while held.strong_count() > 0 {
                for pod in client.follow("/api/v1/pods") {
                    match pod["metadata"]["annotations"][SLOW].as_str().and_then(|millis| millis.parse().ok()) {
                        None => sync(&client, &pod),
                        Some(millis) => {
                            let client = client.clone();
                            thread::spawn(move || {
                                thread::sleep(Duration::from_millis(millis));
                                sync(&client, &pod);
                            });
                        }
                    }
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        Self(alive)
    }
}

/// A request fails only if the pod or the API server has gone meanwhile.
fn sync(client: &Client, pod: &Value) {
    let metadata = &pod["metadata"];
    let path = format!("/api/v1/namespaces/{}/pods/{}", metadata["namespace"].as_str().unwrap_or_default(), name(pod));
    if pod["spec"]["nodeName"].is_null() || metadata["annotations"][MANUAL].is_string() {
        return;
    }
    if metadata["deletionTimestamp"].is_string() {
        let _ = client.call(
            Method::DELETE,
            &path,
            &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}),
        );
    } else if pod["status"]["phase"] == "Pending" && !is_stalled(client, pod) {
        let conditions =
            ["PodScheduled", "Ready"].map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now()}));
        let status = json!({"phase": "Running", "startTime": now(), "conditions": conditions});
        let _ = client.call(
            Method::PATCH,
            &format!("{path}/status"),
            &json!({"metadata": {"uid": metadata["uid"]}, "status": status}),
        );
    }
}

/// A slow pod never starts on a node that is annotated [`MANUAL`].
fn is_stalled(client: &Client, pod: &Value) -> bool {
    let node = || client.get(&format!("/api/v1/nodes/{}", pod["spec"]["nodeName"].as_str()?));
    pod["metadata"]["annotations"][SLOW].is_string()
        && node().is_some_and(|node| node["metadata"]["annotations"][MANUAL].is_string())
}

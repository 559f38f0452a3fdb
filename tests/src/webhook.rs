//! A real admission webhook on evictions, which the API server calls over TLS.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Plane,
    http_server::{self, Server},
    objects::pod_path,
    wait_until,
};

const PROBE: &str = "webhook-probe";

pub enum Ruling {
    AllowAfter(Duration),
    Deny(u16, &'static str),
}

impl Ruling {
    pub const ALLOW: Self = Self::AllowAfter(Duration::ZERO);
    /// What KubeVirt answers when it starts a live migration.
    pub const EVACUATE: Self = Self::Deny(429, r#"Eviction triggered evacuation of VMI "shop/vm""#);
}

pub struct Webhook {
    evictions: Arc<Mutex<Vec<Value>>>,
    _server: Server,
}

impl Webhook {
    /// `rule` gets the pod's name. Returns once the API server consults it.
    pub fn start(plane: &Plane, rule: impl Fn(&str) -> Ruling + Send + Sync + 'static) -> Self {
        let (evictions, rule) = (Arc::<Mutex<Vec<Value>>>::default(), Arc::new(rule));
        let seen = evictions.clone();
        let server = Server::start(Some(plane.authority.issue("127.0.0.1").server_config()), move |call| {
            let mut request = serde_json::from_slice::<Value>(call.body()).unwrap()["request"].take();
            let ruling = if request["name"] == PROBE {
                Ruling::Deny(400, PROBE)
            } else {
                seen.lock().unwrap().push(request["object"].take());
                rule(request["name"].as_str().unwrap())
            };
            async move {
                let response = match ruling {
                    Ruling::AllowAfter(delay) => {
                        tokio::time::sleep(delay).await;
                        json!({"uid": request["uid"], "allowed": true})
                    }
                    Ruling::Deny(code, message) => {
                        json!({"uid": request["uid"], "allowed": false, "status": {"code": code, "message": message}})
                    }
                };
                Ok(http_server::json(
                    200,
                    &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
                ))
            }
        });
        plane.admin.create(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "evictions"},
            "webhooks": [{
                "name": "virt-launcher-eviction-interceptor.kubevirt.io", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "timeoutSeconds": 30,
                "clientConfig": {"url": format!("https://{}", server.address), "caBundle": BASE64_STANDARD.encode(plane.authority.pem())},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
            }],
        }));
        let probe = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE}});
        wait_until("the webhook", || {
            plane
                .admin
                .call(Method::POST, &(pod_path(PROBE) + "/eviction"), &probe)
                .is_err_and(|error| error.contains("denied the request"))
        });
        Self { evictions, _server: server }
    }

    /// Each Eviction that has reached the API server, in order.
    pub fn evictions(&self) -> Vec<Value> {
        self.evictions.lock().unwrap().clone()
    }

    /// Their pods' names.
    pub fn asked(&self) -> Vec<String> {
        self.evictions().iter().map(|eviction| crate::objects::name(eviction).into()).collect()
    }
}

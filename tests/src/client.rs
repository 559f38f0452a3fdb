//! A small blocking client of the API server, which speaks plain JSON.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use reqwest::{Method, blocking};
use serde_json::{Value, json};

use crate::objects::{NAMESPACE, name};

pub fn install_crypto() {
    let _ = rustls::crypto::CryptoProvider::clone(&reseat_proto::transport::crypto()).install_default();
}

/// For servers on loopback, whose certificates are throwaway ones.
pub fn http_client() -> blocking::Client {
    install_crypto();
    blocking::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .timeout(Duration::from_secs(600))
        .build()
        .unwrap()
}

#[derive(Debug, Clone)]
pub struct Client {
    pub url: String,
    pub token: String,
    http: blocking::Client,
}

impl Client {
    pub fn new(url: String, token: String) -> Self {
        Self { url, token, http: http_client() }
    }

    pub fn request(&self, method: Method, path: &str) -> blocking::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// The error holds the status and the body.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request = self.request(method, path).timeout(Duration::from_secs(30));
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let response = request.send().map_err(|error| error.to_string())?;
        let (status, text) = (response.status(), response.text().map_err(|error| error.to_string())?);
        if status.is_success() {
            Ok(text.parse().unwrap_or(Value::String(text)))
        } else {
            Err(format!("{path}: {status} {text}"))
        }
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.call(Method::GET, path, &Value::Null).ok()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call(Method::GET, path, &Value::Null).unwrap()["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.call(Method::PATCH, path, &patch).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, &json!({"gracePeriodSeconds": 0})).unwrap();
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, String> {
        self.call(Method::POST, &collection(object), object)
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        self.try_create(&object).unwrap()
    }

    /// Fails on a field that the API server does not know.
    #[track_caller]
    pub fn create_strictly(&self, object: &Value) {
        self.call(Method::POST, &format!("{}?fieldValidation=Strict", collection(object)), object).unwrap();
    }

    /// The pods of the tests' namespace that are not being deleted.
    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        let mut pods = self.items(&format!("/api/v1/namespaces/{NAMESPACE}/pods"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    #[track_caller]
    pub fn pods_on(&self, node: &str) -> Vec<String> {
        self.pods().iter().filter(|pod| pod["spec"]["nodeName"] == node).map(|pod| name(pod).into()).collect()
    }

    /// Each object that is there, and then each that is added or changed, until the watch ends.
    pub fn follow(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let response = self.request(Method::GET, &format!("{path}?watch=true&resourceVersion=0")).send();
        let lines = response.into_iter().flat_map(|response| BufReader::new(response).lines().map_while(Result::ok));
        let events = lines.filter_map(|line| line.parse::<Value>().ok());
        events
            .filter(|event| event["type"] == "ADDED" || event["type"] == "MODIFIED")
            .map(|mut event| event["object"].take())
    }
}

fn collection(object: &Value) -> String {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
    let plural = match kind.strip_suffix("metrics").unwrap_or(&kind) {
        kind if kind.ends_with('s') => format!("{kind}es"),
        kind => kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies")),
    };
    let within = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{}/{version}{within}/{plural}", if version == "v1" { "api" } else { "apis" })
}

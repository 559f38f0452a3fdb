//! Writes a generated cluster straight into etcd, which is far quicker than the API. The API
//! server reads JSON there as well as protobuf.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use reseat_tests::{Plane, Value, generator::Generator, http_client, json, objects::name, wait_within};

fn post(plane: &Plane, call: &str, body: &Value) {
    http_client()
        .post(format!("{}/v3/kv/{call}", plane.etcd_url))
        .json(body)
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
}

/// Returns once the API server's cache has it all.
pub(crate) fn load(plane: &Plane, generator: &Generator) {
    let (client, url) = (http_client(), format!("{}/v3/kv/txn", plane.etcd_url));
    let commit = |puts: &mut Vec<Value>| {
        drop(
            client
                .post(&url)
                .json(&json!({"success": std::mem::take(puts)}))
                .send()
                .unwrap()
                .error_for_status()
                .unwrap(),
        )
    };
    let (mut puts, mut last) = (Vec::new(), String::new());
    generator.generate(|object| {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let key = match object["kind"].as_str() {
            Some("Node") => format!("/registry/minions/{}", name(&object)),
            kind => format!("/registry/{}s/{namespace}/{}", kind.unwrap().to_lowercase(), name(&object)),
        };
        last = format!("/api/v1/namespaces/{namespace}/pods/{}?resourceVersion=0", name(&object));
        puts.push(json!({"request_put": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(object.to_string())}}));
        if puts.len() == 100 {
            commit(&mut puts);
        }
    });
    commit(&mut puts);
    wait_within(Duration::from_secs(900), "the API server's cache", || plane.admin.get(&last));
}

pub(crate) fn remove_workloads(plane: &Plane) {
    for resource in ["pods", "poddisruptionbudgets"] {
        // `0` is the character after `/`.
        let [key, range_end] = ["/", "0"].map(|end| BASE64_STANDARD.encode(format!("/registry/{resource}{end}")));
        post(plane, "deleterange", &json!({"key": key, "range_end": range_end}));
    }
}

//! The least that any descheduler must do: fetch the lists, skip over their JSON, and send as
//! many evictions and events.

use futures::{StreamExt, stream};
use reseat_proto::kubernetes::ListReader;
use serde::de::IgnoredAny;

#[derive(clap::Args)]
pub(crate) struct Options {
    url: String,
    token: String,
    evictions: usize,
    events: usize,
}

fn skip(json: &[u8]) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next().transpose().map(|_| values.byte_offset())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Options { url, token, evictions, events }: &Options) {
    reseat_tests::install_crypto();
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
    let list = async |path: &str| {
        let (mut response, mut reader) = (
            client.get(format!("{url}{path}?resourceVersion=0")).bearer_auth(token).send().await.unwrap(),
            ListReader::default(),
        );
        while let Some(chunk) = response.chunk().await.unwrap() {
            reader.feed(&chunk, skip).unwrap();
        }
        reader.finish(skip).unwrap();
    };
    stream::iter(["/api/v1/nodes", "/api/v1/pods", "/apis/policy/v1/poddisruptionbudgets"])
        .for_each_concurrent(None, &list)
        .await;

    // The bodies are about as long as real ones.
    let post = async |(path, length): (&str, usize)| {
        client
            .post(format!("{url}{path}"))
            .bearer_auth(token)
            .body(vec![b' '; length])
            .send()
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap();
    };
    let (eviction, event) =
        (("/api/v1/namespaces/a/pods/b/eviction", 350), ("/apis/events.k8s.io/v1/namespaces/a/events", 600));
    stream::iter(std::iter::repeat_n(eviction, *evictions).chain(std::iter::repeat_n(event, *events)))
        .for_each_concurrent(32, &post)
        .await;
}

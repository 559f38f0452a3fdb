//! A proxy in front of the API server that injects faults.

use std::{
    io,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use crate::{
    Plane,
    http_server::{self, Body, Server},
};

#[derive(Debug, Clone)]
pub struct Seen {
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: Bytes,
    pub at: std::time::Instant,
}

impl Seen {
    /// The pod's name, if this is an eviction.
    pub fn evicts(&self) -> Option<&str> {
        self.path.split('?').next()?.strip_suffix("/eviction")?.rsplit('/').next()
    }

    pub fn writes_state(&self) -> bool {
        self.method == "PATCH" && self.path.contains("/configmaps/") && !self.path.contains("-status")
    }

    /// Whether it lists or watches all objects of this resource.
    pub fn reads(&self, resource: &str) -> bool {
        self.path.contains(&format!("/v1/{resource}?"))
    }
}

pub enum Fault {
    None,
    /// Answers in the API server's place, with a `Retry-After` if the last is not 0.
    Answer(u16, Value, u32),
    /// Answers a watch with this one event.
    Event(Value),
    /// Cuts the connection, and passes nothing on.
    Drop,
    /// Passes the request on, and cuts the connection in place of the answer.
    LoseAnswer,
    /// Passes the request on, and runs this before the answer.
    Then(Box<dyn FnOnce() + Send>),
    /// Runs this before it passes the request on.
    First(Box<dyn FnOnce() + Send>),
}

type Rule = Box<dyn FnMut(&Seen) -> Fault + Send>;

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
    /// Ends every open watch: with this last line, or else by cutting it.
    enders: broadcast::Sender<Option<Bytes>>,
}

pub struct Proxy {
    pub url: String,
    /// The administrator's, through the proxy.
    pub kubeconfig: String,
    shared: Arc<Shared>,
    server: Server,
}

impl Proxy {
    pub fn start(plane: &Plane) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let rule: Rule = Box::new(|_| Fault::None);
        let shared = Arc::new(Shared {
            upstream: plane.admin.url.clone(),
            client,
            rule: rule.into(),
            seen: Mutex::default(),
            enders: broadcast::channel(4).0,
        });
        let state = shared.clone();
        let server = Server::start(Some(plane.authority.issue("127.0.0.1").server_config()), move |request| {
            handle(state.clone(), request)
        });
        let url = format!("https://{}", server.address);
        let kubeconfig = plane.kubeconfig_for(&url, json!({"token": plane.admin.token}));
        Self { url, kubeconfig, shared, server }
    }

    pub fn rule(&self, rule: impl FnMut(&Seen) -> Fault + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn heal(&self) {
        self.rule(|_| Fault::None);
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// The pods whose eviction has reached the proxy, in order.
    pub fn asked(&self) -> Vec<String> {
        self.seen().iter().filter_map(|seen| seen.evicts().map(Into::into)).collect()
    }

    /// Connections that are open go on working.
    pub fn stall_new_connections(&self) {
        self.server.accepting.abort();
    }

    /// The connections that are open stay open, and carry nothing more.
    pub fn forget_connections(&self) {
        self.server.forget.send_replace(());
    }

    pub fn cut_watches(&self) {
        self.shared.enders.send(None).unwrap();
    }

    pub fn expire_watches(&self) {
        let gone = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}});
        self.shared.enders.send(Some(format!("{gone}\n").into())).unwrap();
    }
}

async fn handle(shared: Arc<Shared>, request: Request<Bytes>) -> io::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    // Only the type of an answer is passed on, so it must not be compressed.
    head.headers.remove(http::header::ACCEPT_ENCODING);
    let seen = Seen {
        method: head.method.to_string(),
        path: head.uri.to_string(),
        body: body.clone(),
        at: std::time::Instant::now(),
    };
    shared.seen.lock().unwrap().push(seen.clone());
    let mut fault = (shared.rule.lock().unwrap())(&seen);
    match fault {
        Fault::Drop => return Err(io::Error::other("dropped")),
        Fault::Answer(code, body, retry_after) => {
            let mut response = http_server::json(code, &body);
            if retry_after > 0 {
                response.headers_mut().insert(http::header::RETRY_AFTER, retry_after.into());
            }
            return Ok(response);
        }
        Fault::Event(event) => {
            return Ok(Response::new(Full::from(format!("{event}\n")).map_err(io::Error::other).boxed_unsync()));
        }
        Fault::First(action) => fault = tokio::task::spawn_blocking(action).await.map(|()| Fault::None)?,
        _ => {}
    }

    let mut ender = shared.enders.subscribe();
    let answer = shared
        .client
        .request(head.method, format!("{}{}", shared.upstream, seen.path))
        .headers(head.headers)
        .body(body)
        .send();
    let answer = answer.await.map_err(io::Error::other)?;
    match fault {
        Fault::LoseAnswer => return Err(io::Error::other("lost")),
        Fault::Then(action) => tokio::task::spawn_blocking(action).await?,
        _ => {}
    }
    let content_type = answer.headers().get(CONTENT_TYPE).cloned();
    let (status, mut chunks) = (answer.status(), answer.bytes_stream().map_err(io::Error::other).boxed());
    if seen.path.contains("watch=") {
        let ending =
            stream::once(async move { ender.recv().await.ok().flatten().ok_or_else(|| io::Error::other("cut")) });
        let ended = chunks.map(Some).chain(stream::once(async { None }));
        chunks = stream::select(ended, ending.map(Some))
            .take_while(|chunk| std::future::ready(chunk.is_some()))
            .filter_map(std::future::ready)
            .boxed();
    }
    let body = StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync();
    let mut response = Response::builder().status(status).body(body).unwrap();
    response.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, value)));
    Ok(response)
}

//! An HTTP/1.1 server on loopback, with a runtime of its own. A handler's error cuts the connection.

use std::{io, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, runtime::Runtime, sync::watch, task::AbortHandle};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) fn json(status: u16, body: &serde_json::Value) -> Response<Body> {
    let body = Full::new(body.to_string().into()).map_err(|never| match never {}).boxed_unsync();
    Response::builder().status(status).header("content-type", "application/json").body(body).unwrap()
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) accepting: AbortHandle,
    /// Each change makes the connections that are open go deaf, as a NAT that forgets them does.
    pub(crate) forget: watch::Sender<()>,
    /// Kept, so that connections wait in its backlog once nothing accepts them.
    _listener: Arc<TcpListener>,
    _runtime: Runtime,
}

impl Server {
    pub(crate) fn start<F>(
        tls: Option<Arc<rustls::ServerConfig>>,
        handle: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Response<Body>>> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = Arc::new(runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let (address, _listener) = (listener.local_addr().unwrap(), listener.clone());
        let (forget, _) = watch::channel(());
        let forgetting = forget.clone();
        let accepting = runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, handle, mut forgotten) = (tls.clone(), handle.clone(), forgetting.subscribe());
                tokio::spawn(async move {
                    socket.set_nodelay(true)?;
                    let stream = match tls {
                        Some(config) => Either::Left(TlsAcceptor::from(config).accept(socket).await?),
                        None => Either::Right(socket),
                    };
                    let service = service_fn(|request: Request<Incoming>| async {
                        let (head, body) = request.into_parts();
                        handle(Request::from_parts(head, body.collect().await.map_err(io::Error::other)?.to_bytes()))
                            .await
                    });
                    let mut serving =
                        std::pin::pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                    tokio::select! {
                    served = &mut serving => served.map_err(io::Error::other),
                    _ = forgotten.changed() => std::future::pending().await,
                    }
                });
            }
        });
        Self { address, accepting: accepting.abort_handle(), forget, _listener, _runtime: runtime }
    }
}

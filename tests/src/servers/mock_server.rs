//! Runs an HTTP or gRPC server on loopback whose responses a test supplies.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

/// A server that runs on a thread of its own. It stops serving when it is dropped.
pub struct MockServer {
    pub url: String,
    _running: oneshot::Sender<()>,
}

impl MockServer {
    /// Serves HTTP. `answer` gives the status and the body for each request.
    pub fn start(answer: impl Fn(Request<Bytes>) -> (u16, Vec<u8>) + Clone + Send + Sync + 'static) -> MockServer {
        let handler = async move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let (status, body) =
                answer(Request::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.unwrap()));
            (StatusCode::from_u16(status).unwrap(), body)
        };
        MockServer::run(async |listener| axum::serve(listener, axum::Router::new().fallback(handler)).await.unwrap())
    }

    /// Serves a gRPC service.
    pub fn grpc<S>(service: S) -> MockServer
    where
        S: tower::Service<Request<tonic::body::Body>, Response = Response<tonic::body::Body>, Error = Infallible>,
        S: Clone + Send + 'static,
        S::Future: Send,
    {
        MockServer::run(async |listener| {
            let incoming = tonic::transport::server::TcpIncoming::from(listener);
            tonic::transport::Server::builder().serve_with_incoming(service, incoming).await.unwrap();
        })
    }

    fn run(serve: impl AsyncFnOnce(TcpListener) + Send + 'static) -> MockServer {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (running, stopped) = oneshot::channel();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! { () = serve(listener) => {}, _ = stopped => {} }
            })
        });
        MockServer { url, _running: running }
    }
}

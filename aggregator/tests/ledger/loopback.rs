//! An HTTP server on loopback whose responses a test supplies.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::Request;
use axum::response::Response;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

/// A running server, which stops when this is dropped.
pub struct Loopback {
    pub url: String,
    _running: oneshot::Sender<()>,
}

impl Loopback {
    pub fn start(answer: impl Fn(Request<Bytes>) -> Response + Send + Sync + 'static) -> Loopback {
        let answer = Arc::new(answer);
        let handler = async move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            answer(Request::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.unwrap()))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (running, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            runtime.block_on(async {
                let serving = axum::serve(listener, axum::Router::new().fallback(handler)).into_future();
                tokio::select! { _ = serving => {}, _ = stopped => {} }
            })
        });
        Loopback { url, _running: running }
    }
}

/// Parses the fields of a query string or a form.
pub fn fields(encoded: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(encoded).into_owned().collect()
}

pub fn response(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let mut builder = Response::builder();
    for &(name, value) in headers {
        builder = builder.header(name, value);
    }
    builder.status(status).body(body.into()).unwrap()
}

//! Runs a receiver of alerts that records what it is sent.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::Request;
use serde_json::Value;

use crate::{MockServer, Rig, eventually};

/// An HTTP server that the rig's configuration names as a `[[receiver]]`.
pub struct AlertReceiver {
    pub server: MockServer,
    status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<AlertRequest>>>,
}

/// One request that a receiver got.
#[derive(Clone)]
pub struct AlertRequest {
    pub request: Request<Bytes>,
    pub body: Value,
    /// The status with which the receiver answered.
    pub status: u16,
}

impl AlertRequest {
    pub fn header(&self, name: &str) -> &str {
        self.request.headers()[name].to_str().unwrap()
    }
}

impl AlertReceiver {
    /// The secret with which webhooks to this receiver are signed.
    pub const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

    /// Starts a receiver of the type `kind`, and adds it to the configuration with `settings` as further lines.
    pub fn start(rig: &Rig, name: &str, kind: &str, settings: &str) -> AlertReceiver {
        let status = Arc::new(AtomicU16::new(200));
        let calls = Arc::<Mutex<Vec<AlertRequest>>>::default();
        let shared_status = status.clone();
        let shared_calls = calls.clone();
        let server = MockServer::start(move |request| {
            let status = shared_status.load(Ordering::SeqCst);
            let body = serde_json::from_slice(request.body()).unwrap();
            shared_calls.lock().unwrap().push(AlertRequest { request, body, status });
            (status, Vec::new())
        });

        std::fs::write(rig.path("secret"), format!("\u{feff}{}\r\n", AlertReceiver::SECRET)).unwrap();
        let secret = if kind == "webhook" { format!("secret_file = {:?}", rig.path("secret")) } else { String::new() };
        rig.append_config(&format!(
            "[[receiver]]\nname = '{name}'\ntype = '{kind}'\nurl = '{}'\n{secret}\n{settings}",
            server.url
        ));
        AlertReceiver { server, status, calls }
    }

    /// Sets the status with which further requests are answered.
    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// Returns the requests so far, oldest first.
    pub fn calls(&self) -> Vec<AlertRequest> {
        self.calls.lock().unwrap().clone()
    }

    /// Waits for a request that is `wanted`, and returns the first.
    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&AlertRequest) -> bool) -> AlertRequest {
        eventually(what, || self.calls().into_iter().find(&wanted))
    }
}

//! A receiver of alerts, which keeps what it is sent.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::Request;
use serde_json::Value;

use crate::{Rig, Server, eventually};

pub struct Hook {
    pub server: Server,
    status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<Call>>>,
}

#[derive(Clone)]
pub struct Call {
    pub request: Request<Bytes>,
    pub body: Value,
    /// What it was answered.
    pub status: u16,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.request.headers()[name].to_str().unwrap()
    }
}

impl Hook {
    pub const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

    /// Adds it to the configuration as a receiver of that type, with `more` lines.
    pub fn start(rig: &Rig, name: &str, kind: &str, more: &str) -> Hook {
        let (status, calls) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<Call>>>::default());
        let (answer, kept) = (status.clone(), calls.clone());
        let server = Server::start(move |request| {
            let (status, body) = (answer.load(Ordering::SeqCst), serde_json::from_slice(request.body()).unwrap());
            kept.lock().unwrap().push(Call { request, body, status });
            (status, Vec::new())
        });
        std::fs::write(rig.path("secret"), format!("\u{feff}{}\r\n", Hook::SECRET)).unwrap();
        let secret = if kind == "webhook" { format!("secret_file = {:?}", rig.path("secret")) } else { String::new() };
        rig.append(&format!(
            "[[receiver]]\nname = '{name}'\ntype = '{kind}'\nurl = '{}'\n{secret}\n{more}",
            server.url
        ));
        Hook { server, status, calls }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Call) -> bool) -> Call {
        eventually(what, || self.calls().into_iter().find(&wanted))
    }
}

//! The routes, served on loopback from a ledger that is written by hand.

mod access;
mod changes;
mod limits;
mod opencost;
mod pages;
mod usage;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpuledger::access::{Grant, Role, Secret, TokenOrder};
use gpuledger::ingest::Committer;
use gpuledger::ledger::Ledger;
use gpuledger::metrics::Metrics;
use gpuledger::server::api::{Api, Parts};
use gpuledger_model::config::Config;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_service::http::web_config::LiveWebConfig;
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use crate::support::*;

pub struct Served {
    store: Arc<Ledger>,
    address: String,
    committer: Committer,
    _running: tokio::sync::oneshot::Sender<()>,
}

#[derive(Debug)]
pub struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    #[track_caller]
    fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    fn refused(self, status: u16, words: &str) {
        assert!(self.status == status && self.text.contains(words), "expected {status} {words:?} in {self:?}");
    }
}

impl Served {
    fn start(store: Ledger, config: &str) -> Served {
        let (store, metrics) = (Arc::new(store), Arc::new(Metrics::default()));
        let config = LiveConfig::fixed(ConfigFile { config: Config::parse(config).unwrap(), text: config.to_owned() });
        let committer = Committer::start(store.clone(), metrics.ingest.clone(), || ()).unwrap().0;
        let kept = committer.clone();
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(metrics.clone()));
        let api = Api::new(Parts {
            store: store.clone(),
            folder: Default::default(),
            config,
            committer,
            metrics,
            registry,
            pod_tokens: None,
            is_public_demo: false,
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, web) = (listener.local_addr().unwrap().to_string(), LiveWebConfig::load(None).unwrap());
        let (running, stopped) = tokio::sync::oneshot::channel();
        let server = gpuledger_service::http::server::serve(listener, api.router(), web, async { drop(stopped.await) });
        std::thread::spawn(move || runtime.block_on(server));
        Served { store, address, committer: kept, _running: running }
    }

    fn token(&self, grant: Grant) -> String {
        let secret = Secret::random().unwrap();
        let order = TokenOrder { grant, sha256: secret.sha256(), expires: None, replace: false };
        self.store.issue_token(&order, SystemTime::now().into()).unwrap();
        secret.reveal()
    }

    fn tenant_token(&self, tenant: &str) -> String {
        self.token(Grant { tenant: Some(tenant.into()), ..Grant::of(Role::Tenant) })
    }

    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, own| request.header(own.0, own.1));
        let agent = gpuledger_service::http::client::agent(false, Duration::from_secs(120));
        let response = match body {
            [] if method != "POST" && method != "PUT" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        let text = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned();
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// An empty `token` is none.
    fn order(&self, token: &str, method: &str, path: &str, body: Value) -> Answer {
        let (bearer, body) = (format!("Bearer {token}"), if body.is_null() { String::new() } else { body.to_string() });
        self.send(
            method,
            path,
            &[("authorization", bearer.as_str())][..usize::from(!token.is_empty())],
            body.as_bytes(),
        )
    }

    fn get(&self, token: &str, path: &str) -> Answer {
        self.order(token, "GET", path, Value::Null)
    }
}

#[test]
fn the_openapi_file_is_what_the_routes_declare_and_refers_only_to_what_it_has() {
    let (document, path) =
        (gpuledger::server::api::openapi::document(), concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json"));
    let text = serde_json::to_string_pretty(&document).unwrap() + "\n";
    if std::env::var_os("GPULEDGER_REWRITE").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "run this test with GPULEDGER_REWRITE=1");
    let references: Vec<&str> = text.split("\"$ref\": \"#").skip(1).map(|own| own.split('"').next().unwrap()).collect();
    assert!(references.len() > 50);
    references.iter().for_each(|own| assert!(document.pointer(own).is_some(), "{own}"));
}

//! A server on loopback, and a client for it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gpuledger::access::{Grant, IssueTokenCommand, Role, Secret};
use gpuledger::ingest::Committer;
use gpuledger::ledger::Ledger;
use gpuledger::metrics::Metrics;
use gpuledger::server::{ServerParts, ServerState};
use gpuledger_model::config::Config;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_service::http::web_config::LiveWebConfig;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

/// The token of a request that sends none.
pub const NO_TOKEN: &str = "";

/// A running server, which stops when this is dropped.
pub struct TestServer {
    pub ledger: Arc<Ledger>,
    pub address: String,
    pub committer: Committer,
    _stop: tokio::sync::oneshot::Sender<()>,
}

/// A response that has been read in full.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Response {
    /// Asserts that the request succeeded, and parses the body.
    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn assert_error(self, status: u16, words: &str) {
        assert!(self.status == status && self.text.contains(words), "expected {status} {words:?} in {self:?}");
    }
}

impl TestServer {
    pub fn start(ledger: Ledger, config: &str) -> TestServer {
        let ledger = Arc::new(ledger);
        let metrics = Arc::new(Metrics::default());
        let config = LiveConfig::fixed(ConfigFile { config: Config::parse(config).unwrap(), text: config.to_owned() });
        let (committer, _thread) = Committer::start(ledger.clone(), metrics.ingest.clone(), || ()).unwrap();

        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(metrics.clone()));
        let state = ServerState::new(ServerParts {
            ledger: ledger.clone(),
            folder: Default::default(),
            config,
            committer: committer.clone(),
            metrics,
            registry,
            pod_tokens: None,
            is_public_demo: false,
        });

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let web_config = LiveWebConfig::load(None).unwrap();
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let serving =
            gpuledger_service::http::server::serve(listener, state.router(), web_config, async { drop(stopped.await) });
        std::thread::spawn(move || runtime.block_on(serving));

        TestServer { ledger, address, committer, _stop: stop }
    }

    /// Issues a token, and returns its secret.
    pub fn token(&self, grant: Grant) -> String {
        let secret = Secret::random().unwrap();
        let command = IssueTokenCommand { grant, sha256: secret.sha256(), expires: None, replace: false };
        self.ledger.issue_token(&command, SystemTime::now().into()).unwrap();
        secret.reveal()
    }

    pub fn role_token(&self, role: Role) -> String {
        self.token(Grant::new(role))
    }

    pub fn tenant_token(&self, tenant: &str) -> String {
        self.token(Grant { tenant: Some(tenant.into()), ..Grant::new(Role::Tenant) })
    }

    pub fn token_id(&self, secret: &str) -> String {
        self.ledger.tokens().find_by_secret(secret).unwrap().id.clone()
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        let mut request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        for &(name, value) in headers {
            request = request.header(name, value);
        }

        let agent = gpuledger_service::http::client::agent(false, Duration::from_secs(120));
        let response = match body {
            [] if method != "POST" && method != "PUT" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };

        let (head, mut body) = response.unwrap().into_parts();
        let text = String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned();
        Response { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// Sends a request with a bearer token. A `body` of null stands for an empty body.
    pub fn send_json(&self, token: &str, method: &str, path: &str, body: Value) -> Response {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        if token == NO_TOKEN {
            return self.send(method, path, &[], body.as_bytes());
        }
        self.send(method, path, &[("authorization", &format!("Bearer {token}"))], body.as_bytes())
    }

    pub fn get(&self, token: &str, path: &str) -> Response {
        self.send_json(token, "GET", path, Value::Null)
    }
}

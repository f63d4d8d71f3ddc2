//! One request to one receiver. A URL can be a secret, so no error names it.

use std::time::{Duration, SystemTime};

use gpuledger_model::config::{Config, Protocol, Receiver, Secret, is_url};
use gpuledger_model::finding::{Finding, Kind, Place, Severity};
use gpuledger_model::text::{self, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::client;

use super::{Message, format};

const PATIENCE: Duration = Duration::from_secs(15);
const ALERTS_PATH: &str = "/api/v2/alerts";
/// A firing alert outlasts this many repeats that fail.
const REPEATS_TO_LAPSE: i64 = 4;

#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    /// The receiver will never take this message.
    pub is_final: bool,
    /// It has asked to be sent nothing more.
    pub is_gone: bool,
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Failure { cause, is_final: false, is_gone: false, retry_after: None }
    }
}

/// Read at each use, so that a renewed one needs no reload.
fn reveal(secret: &Secret) -> Result<String, String> {
    let (value, place) = match secret {
        Secret::Written(text) => return Ok(text.clone()),
        Secret::Variable(name) => (std::env::var(name).map_err(|_| "it is not set".to_owned()), format!("${name}")),
        Secret::File(path) => {
            let bytes = std::fs::read(path).map_err(|error| error.to_string());
            let text =
                bytes.and_then(|bytes| Ok(text::decode(&bytes).map_err(|error| error.to_string())?.text.into_owned()));
            (text, path.display().to_string())
        }
    };
    let value =
        value.and_then(|own| Some(own.trim().to_owned()).filter(|own| !own.is_empty()).ok_or("it is empty".into()));
    value.map_err(|cause| format!("cannot read {place}: {cause}"))
}

pub(super) struct Sender {
    agent: ureq::Agent,
}

impl Sender {
    pub fn new() -> Sender {
        Sender { agent: client::agent(true, PATIENCE) }
    }

    /// Only an Alertmanager takes several at once.
    pub fn send(&self, receiver: &Receiver, messages: &[Message], config: &Config) -> Result<(), Failure> {
        let (mut url, secret) = (reveal(&receiver.url)?, receiver.secret.as_ref().map(reveal).transpose()?);
        let (now, mut headers) = (Timestamp::from(SystemTime::now()), Vec::new());
        let Some(first) = messages.first() else { return Ok(()) };
        if !is_url(&url, &["http", "https"]) {
            return Err("its URL is not one such as https://example.com/hook".to_owned().into());
        }
        let body = match receiver.protocol {
            Protocol::Alertmanager => {
                url = format!("{}{ALERTS_PATH}", url.trim_end_matches('/').trim_end_matches(ALERTS_PATH));
                headers.extend(secret.map(|token| ("authorization", format!("Bearer {token}"))));
                let lapses = now + (REPEATS_TO_LAPSE * config.alerts.repeat.as_millis() as i64).max(60_000);
                format::alertmanager(messages.iter().map(|own| &own.finding), now, lapses).to_string()
            }
            Protocol::Webhook => {
                let (body, seconds) = (format::webhook(first).to_string(), now.0 / 1_000);
                let signature = format::signature(&secret.unwrap_or_default(), &first.id, seconds, &body)?;
                headers.extend([
                    ("webhook-id", first.id.clone()),
                    ("webhook-timestamp", seconds.to_string()),
                    ("webhook-signature", signature),
                ]);
                body
            }
            Protocol::Slack => format::slack(&first.finding).to_string(),
        };
        let request = self.agent.post(&url).content_type("application/json");
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.send(body).map_err(|error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => "its URL or its token cannot be sent".to_owned(),
            other => printable(&other.to_string()),
        })?;
        // Read, so that the connection can be used again.
        let _ = response.body_mut().with_config().limit(64 << 10).read_to_vec();
        let (status, wait) = (response.status(), response.headers().get("retry-after"));
        if status.is_success() {
            return Ok(());
        }
        Err(Failure {
            cause: format!("it answered {status}"),
            is_final: [400, 410, 413, 422].contains(&status.as_u16()),
            is_gone: status == 410,
            retry_after: wait.and_then(|own| own.to_str().ok()?.parse().ok()).map(Duration::from_secs),
        })
    }
}

/// Sends a made-up finding, firing and then resolved, whatever the receiver's routes.
pub fn send_test(receiver: &Receiver, config: &Config) -> Result<(), String> {
    let (now, sender) = (SystemTime::now().into(), Sender::new());
    let summary = "This is a test alert from gpuledger.".to_owned();
    let finding = Finding {
        kind: "test".to_owned(),
        severity: Severity::Low,
        advice: "Nothing needs doing.".to_owned(),
        tenants: receiver.owner.iter().cloned().collect(),
        ..Finding::new(Kind::Contention, Place::default(), &uuid::Uuid::new_v4().to_string(), summary, now)
    };
    // Alertmanager tells nobody of an alert that ends within its `group_wait`, so there it is left to lapse.
    let resolved = (receiver.protocol != Protocol::Alertmanager).then(|| Finding { end: Some(now), ..finding.clone() });
    let mut all = [finding].into_iter().chain(resolved);
    all.try_for_each(|own| sender.send(receiver, &[Message::new(own, now)], config)).map_err(|failure| failure.cause)
}

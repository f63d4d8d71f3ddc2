//! Makes one request to one receiver. A URL can be a secret, so no error names it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use gpuledger_model::config::{Config, Protocol, Receiver, Secret, is_url};
use gpuledger_model::finding::{Finding, FindingLocation, Kind, Severity};
use gpuledger_model::text::{self, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::client;

use super::{Message, format};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const ALERTS_PATH: &str = "/api/v2/alerts";
/// A firing alert expires in Alertmanager after this many repeats have failed.
const REPEATS_UNTIL_EXPIRY: i64 = 4;
const MIN_EXPIRY_MS: i64 = 60_000;

/// The reason why a request failed, and what that means for further attempts.
#[derive(Debug)]
pub struct SendError {
    pub cause: String,
    /// The receiver will never accept this message.
    pub is_permanent: bool,
    /// The receiver has asked to be sent nothing more.
    pub is_gone: bool,
    pub retry_after: Option<Duration>,
}

impl From<String> for SendError {
    fn from(cause: String) -> Self {
        SendError { cause, is_permanent: false, is_gone: false, retry_after: None }
    }
}

/// Reads a secret. That is done at each use, so that a renewed secret needs no reload.
pub(crate) fn read_secret(secret: &Secret) -> Result<String, String> {
    let (value, source) = match secret {
        Secret::Inline(text) => return Ok(text.clone()),
        Secret::Variable(name) => (std::env::var(name).map_err(|_| "it is not set".to_owned()), format!("${name}")),
        Secret::File(path) => (read_text(path), path.display().to_string()),
    };
    match value.as_deref().map(str::trim) {
        Ok("") => Err(format!("cannot read {source}: it is empty")),
        Ok(text) => Ok(text.to_owned()),
        Err(cause) => Err(format!("cannot read {source}: {cause}")),
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    Ok(text::decode(&bytes).map_err(|error| error.to_string())?.text.into_owned())
}

/// The HTTP client that alerts are sent with.
pub(super) struct Sender {
    agent: ureq::Agent,
}

impl Sender {
    pub fn new() -> Sender {
        Sender { agent: client::agent(true, TIMEOUT) }
    }

    /// Sends messages in one request. Only Alertmanager takes several at once, and other receivers get the first.
    pub fn send(&self, receiver: &Receiver, messages: &[Message], config: &Config) -> Result<(), SendError> {
        let mut url = read_secret(&receiver.url)?;
        let secret = receiver.secret.as_ref().map(read_secret).transpose()?;
        let Some(first) = messages.first() else { return Ok(()) };
        if !is_url(&url, &["http", "https"]) {
            return Err("its URL is not one such as https://example.com/hook".to_owned().into());
        }

        let now = Timestamp::from(SystemTime::now());
        let mut headers = Vec::new();
        let body = match receiver.protocol {
            Protocol::Alertmanager => {
                url = format!("{}{ALERTS_PATH}", url.trim_end_matches('/').trim_end_matches(ALERTS_PATH));
                if let Some(token) = secret {
                    headers.push(("authorization", format!("Bearer {token}")));
                }
                let expires = now + (REPEATS_UNTIL_EXPIRY * config.alerts.repeat.as_millis() as i64).max(MIN_EXPIRY_MS);
                format::alertmanager(messages.iter().map(|message| &message.finding), now, expires).to_string()
            }
            Protocol::Webhook => {
                let body = format::webhook(first).to_string();
                let seconds = now.0 / 1_000;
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
        self.post(&url, headers, body)
    }

    fn post(&self, url: &str, headers: Vec<(&str, String)>, body: String) -> Result<(), SendError> {
        let mut request = self.agent.post(url).content_type("application/json");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let mut response = request.send(body).map_err(|error| match error {
            // These errors could quote the URL or the token.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => "its URL or its token cannot be sent".to_owned(),
            other => printable(&other.to_string()),
        })?;
        // The body is read only so that the connection can be used again.
        let _ = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();

        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after_seconds =
            response.headers().get("retry-after").and_then(|header| header.to_str().ok()?.parse().ok());
        Err(SendError {
            cause: format!("it answered {status}"),
            is_permanent: [400, 410, 413, 422].contains(&status.as_u16()),
            is_gone: status == 410,
            retry_after: retry_after_seconds.map(Duration::from_secs),
        })
    }
}

/// Sends a made-up finding as firing and then as resolved, whatever the receiver's routes are.
pub fn send_test(receiver: &Receiver, config: &Config) -> Result<(), String> {
    let now = SystemTime::now().into();
    let summary = "This is a test alert from gpuledger.".to_owned();
    let finding = Finding {
        kind: "test".to_owned(),
        severity: Severity::Low,
        advice: "Nothing needs doing.".to_owned(),
        tenants: receiver.owner.iter().cloned().collect(),
        ..Finding::new(Kind::Contention, FindingLocation::default(), &uuid::Uuid::new_v4().to_string(), summary, now)
    };

    let sender = Sender::new();
    let send = |finding| sender.send(receiver, &[Message::new(finding, now)], config).map_err(|error| error.cause);
    send(finding.clone())?;
    // Alertmanager tells nobody of an alert that ends within its `group_wait`, so there the alert is left to expire.
    if receiver.protocol != Protocol::Alertmanager {
        send(Finding { end: Some(now), ..finding })?;
    }
    Ok(())
}

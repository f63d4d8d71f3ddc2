//! Makes one request to one receiver. A URL can be a secret, so no error names it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gpuledger_model::config::{Alerts, Config, Protocol, Receiver, Secret, is_url};
use gpuledger_model::finding::{Finding, FindingLocation, Kind, Severity};
use gpuledger_model::text::{self, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_service::backoff::Backoff;
use gpuledger_service::http::client;

use super::{MailSession, Message, format};
use crate::store::Attempt;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const ALERTS_PATH: &str = "/api/v2/alerts";
/// A firing alert expires in Alertmanager after this many repeats have failed.
const REPEATS_UNTIL_EXPIRY: i64 = 4;
const MIN_EXPIRY_MS: i64 = 60_000;
/// The back-off between attempts grows up to this.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(300);
/// No wait is longer than this, even if a receiver asks for more with `Retry-After`.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(3_600);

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

impl SendError {
    pub fn permanent(cause: String) -> SendError {
        SendError { is_permanent: true, ..cause.into() }
    }

    /// Decides whether and when the message is tried again.
    pub fn into_attempt(self, earlier_attempts: u32, settings: &Alerts, now: Timestamp) -> Attempt {
        if self.is_permanent {
            return Attempt::GivenUp(self.cause);
        }
        let backoff = Backoff { first: settings.retry, max: MAX_RETRY_INTERVAL, jitter: 0.25 };
        let wait = backoff.delay(earlier_attempts).max(self.retry_after.unwrap_or_default()).min(MAX_WAIT);
        Attempt::Failed(self.cause, now + wait.as_millis() as i64)
    }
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

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    Ok(text::decode(&bytes).map_err(|error| error.to_string())?.text.into_owned())
}

/// The client that messages are sent with.
pub(crate) struct Sender {
    agent: ureq::Agent,
    /// The id of the message that was last mailed, and what each address has finally said to it. Another attempt at that
    /// message leaves those addresses out.
    mailed: (String, BTreeMap<String, Result<(), String>>),
}

impl Sender {
    pub fn new() -> Sender {
        Sender { agent: client::agent(true, TIMEOUT), mailed: Default::default() }
    }

    /// Sends messages in one request. Only Alertmanager takes several at once, and other receivers get the first.
    pub fn send(&mut self, receiver: &Receiver, messages: &[Message], config: &Config) -> Result<(), SendError> {
        let Some(first) = messages.first() else { return Ok(()) };
        let body = match receiver.protocol {
            Protocol::Mail => return self.mail(receiver, first, config),
            Protocol::Alertmanager => {
                let now = Timestamp::from(SystemTime::now());
                let expires = now + (REPEATS_UNTIL_EXPIRY * config.alerts.repeat.as_millis() as i64).max(MIN_EXPIRY_MS);
                format::alertmanager(messages.iter().map(|message| &message.finding), now, expires)
            }
            Protocol::Webhook => format::webhook(first),
            Protocol::Slack => format::slack(&first.finding),
        };
        self.post_json(receiver, &first.id, body.to_string())
    }

    /// Posts the message `id` to a receiver that has a URL, with the token or the signature that its type needs.
    pub fn post_json(&self, receiver: &Receiver, id: &str, body: String) -> Result<(), SendError> {
        let url = receiver.url.as_ref().map(read_secret).transpose()?;
        let secret = receiver.secret.as_ref().map(read_secret).transpose()?;
        let Some(mut url) = url.filter(|url| is_url(url, &["http", "https"])) else {
            return Err("its URL is not one such as https://example.com/hook".to_owned().into());
        };

        let mut headers = Vec::new();
        match receiver.protocol {
            Protocol::Alertmanager => {
                url = format!("{}{ALERTS_PATH}", url.trim_end_matches('/').trim_end_matches(ALERTS_PATH));
                if let Some(token) = secret {
                    headers.push(("authorization", format!("Bearer {token}")));
                }
            }
            Protocol::Webhook => {
                let seconds = Timestamp::from(SystemTime::now()).0 / 1_000;
                let signature = format::signature(&secret.unwrap_or_default(), id, seconds, &body)?;
                headers.extend([
                    ("webhook-id", id.to_owned()),
                    ("webhook-timestamp", seconds.to_string()),
                    ("webhook-signature", signature),
                ]);
            }
            Protocol::Slack | Protocol::Mail => {}
        }
        self.post(&url, headers, body)
    }

    /// Mails a message to each of the receiver's addresses. It has failed for good only once none is left to try.
    fn mail(&mut self, receiver: &Receiver, message: &Message, config: &Config) -> Result<(), SendError> {
        let settings = config.mail.as_ref().ok_or_else(|| "the configuration has no [mail] table".to_owned())?;
        if self.mailed.0 != message.id {
            self.mailed = (message.id.clone(), BTreeMap::new());
        }
        let (_, answers) = &mut self.mailed;
        let content = format::mail(&message.finding);

        let mut temporary_failure = None;
        for address in &receiver.to {
            if answers.contains_key(address) {
                continue;
            }
            let describe = |error: SendError| format!("{address}: {}", error.cause);
            match MailSession::open(settings)?.send(&message.id, address, &content) {
                Err(error) if !error.is_permanent => temporary_failure = Some(describe(error)),
                answer => drop(answers.insert(address.clone(), answer.map_err(describe))),
            }
        }
        match temporary_failure {
            Some(cause) => Err(cause.into()),
            None => answers.values().try_for_each(|answer| answer.clone().map_err(SendError::permanent)),
        }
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

    let mut sender = Sender::new();
    let mut send = |finding| sender.send(receiver, &[Message::new(finding, now)], config).map_err(|error| error.cause);
    send(finding.clone())?;
    // Alertmanager tells nobody of an alert that ends within its `group_wait`, so there the alert is left to expire.
    if receiver.protocol != Protocol::Alertmanager {
        send(Finding { end: Some(now), ..finding })?;
    }
    Ok(())
}

//! Asks a Prometheus, or whatever has its query API, for one bounded answer at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use serde::Deserialize;
use ureq::http::{HeaderMap, StatusCode, Uri, header};

const MAX_ANSWER_BYTES: u64 = 32 << 20;
const MAX_QUOTED_CHARS: usize = 300;
/// Prometheus, Thanos, Mimir and VictoriaMetrics use these words for a query that passes one of their limits.
const LIMIT_WORDS: [&str; 5] = ["too many samples", "timed out", "timeout", "exceed", "limit"];

pub struct Server {
    agent: ureq::Agent,
    url: String,
    name: String,
    headers: Vec<(String, String)>,
    /// Until it has, a server that cannot be reached is taken for a wrong address.
    has_answered: Cell<bool>,
}

#[derive(Deserialize)]
pub(super) struct Series {
    pub metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, Value)>,
}

#[derive(Deserialize)]
#[serde(from = "Option<String>")]
struct Value(f64);

impl From<Option<String>> for Value {
    fn from(text: Option<String>) -> Self {
        Value(text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN))
    }
}

impl Series {
    /// VictoriaMetrics also returns the marker that ends a series, as NaN. That is no sample.
    pub fn samples(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        let samples = self.values.iter().filter(|(_, value)| !value.0.is_nan());
        samples.map(|(seconds, value)| (Timestamp((seconds * 1e3).round() as i64), value.0))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    status: String,
    error: String,
    /// Thanos, Mimir and Prometheus list here the stores that did not answer.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets this when a storage node did not answer.
    is_partial: bool,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    result: Option<Vec<Series>>,
}

pub(super) struct Failure {
    pub kind: FailureKind,
    pub cause: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The query passed a stated limit, and one for a shorter time may not.
    TooLarge,
    /// We or a proxy gave up waiting.
    Timeout,
    /// The server is away, overloaded or short of a store.
    Unavailable,
    Permanent,
}

impl FailureKind {
    fn because(self, cause: String) -> Failure {
        Failure { kind: self, cause, retry_after: None }
    }
}

impl Server {
    pub fn new(url: &str, headers: Vec<(String, String)>, timeout: Duration) -> Result<Server, String> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
        let uri = uri.ok_or("give the Prometheus as a URL, such as http://localhost:9090")?;
        // A password in the URL reaches neither a message nor the ledger.
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let name = format!("{}://{host}{}", uri.scheme_str().unwrap_or_default(), uri.path().trim_end_matches('/'));

        let agent = gpuledger_service::http::client::agent(uri.scheme_str() == Some("https"), timeout);
        let url = format!("{}/api/v1/query", url.trim_end_matches('/'));
        Ok(Server { agent, url, name, headers, has_answered: Cell::new(false) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn query(&self, query: &str, at: Timestamp) -> Result<Vec<Series>, Failure> {
        let request =
            self.headers.iter().fold(self.agent.post(&self.url), |request, (name, value)| request.header(name, value));
        let response = request.send_form([("query", query), ("time", &at.to_string())]);
        let (head, mut body) = response.map_err(|error| self.transport_failure(error))?.into_parts();
        self.has_answered.set(true);
        let body = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let body = body.map_err(|error| self.transport_failure(error))?;
        decode(head.status, &body).map_err(|failure| Failure { retry_after: retry_after(&head.headers), ..failure })
    }

    fn transport_failure(&self, error: ureq::Error) -> Failure {
        use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
        let was_dropped =
            |kind| matches!(kind, ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe);
        let kind = match &error {
            BodyExceedsLimit(_) => {
                return FailureKind::TooLarge.because(format!("the answer is over {} MiB", MAX_ANSWER_BYTES >> 20));
            }
            Timeout(ureq::Timeout::Connect | ureq::Timeout::Resolve) if !self.has_answered.get() => {
                FailureKind::Permanent
            }
            Timeout(_) => return FailureKind::Timeout.because("it did not answer within --timeout".to_owned()),
            Io(cause) if was_dropped(cause.kind()) => FailureKind::Unavailable,
            Io(_) | ConnectionFailed | HostNotFound | Protocol(_) if self.has_answered.get() => {
                FailureKind::Unavailable
            }
            _ => FailureKind::Permanent,
        };
        kind.because(error.to_string())
    }
}

fn decode(status: StatusCode, body: &[u8]) -> Result<Vec<Series>, Failure> {
    let quoted = |text: &str| printable(&text.chars().take(MAX_QUOTED_CHARS).collect::<String>());
    let incomplete = |why: &str| Err(FailureKind::Unavailable.because(format!("its answer is incomplete: {why}")));
    let answer = match serde_json::from_slice::<Answer>(body) {
        Ok(answer) => answer,
        // A server that streams its answer has sent the status before it fails.
        Err(_) if status.is_success() && (body.is_empty() || body.starts_with(b"{")) => {
            return incomplete("the JSON breaks off");
        }
        Err(_) => Answer::default(),
    };
    if let (true, "success", Some(data)) = (status.is_success(), answer.status.as_str(), answer.data) {
        return match answer.warnings.unwrap_or_default().as_slice() {
            [] if answer.is_partial => incomplete("it is marked isPartial"),
            [] => Ok(data.result.unwrap_or_default()),
            warnings => incomplete(&quoted(&warnings.join("; "))),
        };
    }

    let kind = match status.as_u16() {
        429 => FailureKind::Unavailable,
        413 => FailureKind::TooLarge,
        // 524 is Cloudflare's.
        408 | 504 | 524 => FailureKind::Timeout,
        _ if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => FailureKind::Unavailable,
        _ if LIMIT_WORDS.iter().any(|word| answer.error.contains(word)) => FailureKind::TooLarge,
        _ => FailureKind::Permanent,
    };
    Err(kind.because(match (kind, answer.error.as_str()) {
        (FailureKind::Permanent, "") => format!("it answered {status}, and not as Prometheus's query API does"),
        (FailureKind::Permanent, error) => format!("it refused the query: {}", quoted(error)),
        (_, "") => format!("it answered {status}"),
        (_, error) => format!("it answered {status}: {}", quoted(error)),
    }))
}

/// The header has either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

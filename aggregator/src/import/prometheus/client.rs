//! Sends one query at a time to a Prometheus, or to any server with its query API, and classifies each failure.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use serde::Deserialize;
use ureq::http::{HeaderMap, StatusCode, Uri, header};

const MAX_RESPONSE_BYTES: u64 = 32 << 20;
const MAX_QUOTED_CHARS: usize = 300;
/// Prometheus, Thanos, Mimir and VictoriaMetrics use these words for a query that exceeds one of their limits.
const LIMIT_WORDS: [&str; 5] = ["too many samples", "timed out", "timeout", "exceed", "limit"];

/// A client of one Prometheus.
pub struct Server {
    agent: ureq::Agent,
    /// The URL of the query endpoint.
    url: String,
    /// The server's URL without its credentials, for messages and for the ledger.
    name: String,
    headers: Vec<(String, String)>,
    /// Until the server has answered once, a failure to reach it is treated as a wrong address and is not retried.
    has_answered: Cell<bool>,
}

/// One time series of a response.
#[derive(Deserialize)]
pub(super) struct Series {
    /// The series' labels, which include its name.
    pub metric: BTreeMap<String, String>,
    /// Each sample's time in seconds, and its value.
    #[serde(default)]
    values: Vec<(f64, SampleValue)>,
}

/// A sample's value, which the API writes as a string. It is NaN if it is missing or cannot be read.
#[derive(Deserialize)]
#[serde(from = "Option<String>")]
struct SampleValue(f64);

impl From<Option<String>> for SampleValue {
    fn from(text: Option<String>) -> Self {
        SampleValue(text.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN))
    }
}

impl Series {
    /// Returns each sample's time and value. VictoriaMetrics also sends the marker that ends a series, as NaN, and that
    /// is left out.
    pub fn samples(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        let samples = self.values.iter().filter(|(_, SampleValue(value))| !value.is_nan());
        samples.map(|(seconds, SampleValue(value))| (Timestamp((seconds * 1e3).round() as i64), *value))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResponseBody {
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

/// A query that failed.
pub(super) struct Failure {
    pub kind: FailureKind,
    pub cause: String,
    /// The wait that the server asked for with `Retry-After`.
    pub retry_after: Option<Duration>,
}

/// The class of a failure, which decides whether and how the query is tried again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The query exceeded a stated limit, so one for a shorter period may succeed.
    TooLarge,
    /// This client or a proxy gave up waiting.
    Timeout,
    /// The server is down or overloaded, or one of its stores did not answer.
    Unavailable,
    /// Another attempt would not help.
    Permanent,
}

impl FailureKind {
    fn because(self, cause: String) -> Failure {
        Failure { kind: self, cause, retry_after: None }
    }
}

impl Server {
    /// Creates a client that sends `headers` with every query. It does not connect yet.
    pub fn new(url: &str, headers: Vec<(String, String)>, timeout: Duration) -> Result<Server, String> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
        let uri = uri.ok_or("give the Prometheus as a URL, such as http://localhost:9090")?;
        // A password in the URL must reach neither a message nor the ledger.
        let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let name = format!("{}://{host}{}", uri.scheme_str().unwrap_or_default(), uri.path().trim_end_matches('/'));

        let agent = gpuledger_service::http::client::agent(uri.scheme_str() == Some("https"), timeout);
        let url = format!("{}/api/v1/query", url.trim_end_matches('/'));
        Ok(Server { agent, url, name, headers, has_answered: Cell::new(false) })
    }

    /// Returns the server's URL without its credentials.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs an instant query at the time `at`.
    pub(super) fn query(&self, query: &str, at: Timestamp) -> Result<Vec<Series>, Failure> {
        let mut request = self.agent.post(&self.url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = request.send_form([("query", query), ("time", &at.to_string())]);
        let (head, mut body) = response.map_err(|error| self.transport_failure(error))?.into_parts();
        self.has_answered.set(true);
        let body = body.with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let body = body.map_err(|error| self.transport_failure(error))?;
        decode(head.status, &body).map_err(|failure| Failure { retry_after: retry_after(&head.headers), ..failure })
    }

    fn transport_failure(&self, error: ureq::Error) -> Failure {
        use ureq::Error::{BodyExceedsLimit, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
        let was_dropped =
            |kind| matches!(kind, ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe);
        let kind = match &error {
            BodyExceedsLimit(_) => {
                return FailureKind::TooLarge.because(format!("the answer is over {} MiB", MAX_RESPONSE_BYTES >> 20));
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

/// Returns the series of a complete and successful response. A partial response is a failure, since it would bill too
/// little.
fn decode(status: StatusCode, body: &[u8]) -> Result<Vec<Series>, Failure> {
    let quoted = |text: &str| printable(&text.chars().take(MAX_QUOTED_CHARS).collect::<String>());
    let incomplete = |why: &str| Err(FailureKind::Unavailable.because(format!("its answer is incomplete: {why}")));
    let answer = match serde_json::from_slice::<ResponseBody>(body) {
        Ok(answer) => answer,
        // A server that streams its answer has sent the status before it fails.
        Err(_) if status.is_success() && (body.is_empty() || body.starts_with(b"{")) => {
            return incomplete("the JSON breaks off");
        }
        Err(_) => ResponseBody::default(),
    };
    if status.is_success()
        && answer.status == "success"
        && let Some(data) = answer.data
    {
        return match answer.warnings.unwrap_or_default().as_slice() {
            [] if answer.is_partial => incomplete("it is marked isPartial"),
            [] => Ok(data.result.unwrap_or_default()),
            warnings => incomplete(&quoted(&warnings.join("; "))),
        };
    }

    let kind = match status.as_u16() {
        429 => FailureKind::Unavailable,
        413 => FailureKind::TooLarge,
        // Cloudflare answers 524 when the server behind it times out.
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

/// Reads `Retry-After`, which has either a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?);
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

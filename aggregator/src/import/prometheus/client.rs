//! Asks a Prometheus, or whatever has its query API, for one bounded answer at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use ureq::http::Uri;

const MOST_BYTES: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(150);

pub struct Server {
    agent: ureq::Agent,
    url: String,
    name: String,
    headers: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub(super) struct Series {
    pub metric: BTreeMap<String, String>,
    /// Only when a sample was taken matters.
    #[serde(default)]
    pub values: Vec<(f64, IgnoredAny)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    status: String,
    error: String,
    warnings: Vec<String>,
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    result: Vec<Series>,
}

pub(super) enum Failure {
    /// A shorter time may do.
    TooLarge(String),
    Other(String),
}

impl Server {
    pub fn new(url: &str, headers: Vec<(String, String)>) -> Result<Server, String> {
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
        let uri = uri.ok_or("give the Prometheus as a URL, such as http://localhost:9090")?;
        // A password in the URL reaches neither a message nor the ledger.
        let host = uri.authority().and_then(|own| own.as_str().rsplit('@').next()).unwrap_or_default();
        let name = format!("{}://{host}{}", uri.scheme_str().unwrap_or_default(), uri.path().trim_end_matches('/'));

        let agent = gpuledger_http::client::agent(uri.scheme_str() == Some("https"), PATIENCE);
        Ok(Server { agent, url: format!("{}/api/v1/query", url.trim_end_matches('/')), name, headers })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn query(&self, query: &str, at: Timestamp) -> Result<Vec<Series>, Failure> {
        let failed = |error: ureq::Error| match error {
            ureq::Error::BodyExceedsLimit(_) => {
                Failure::TooLarge(format!("the answer is over {} MiB", MOST_BYTES >> 20))
            }
            other => Failure::Other(other.to_string()),
        };
        let request =
            self.headers.iter().fold(self.agent.post(&self.url), |request, (name, value)| request.header(name, value));
        let mut response = request.send_form([("query", query), ("time", &at.to_string())]).map_err(failed)?;
        let (status, body) =
            (response.status(), response.body_mut().with_config().limit(MOST_BYTES).read_to_vec().map_err(failed)?);
        let answer: Answer = serde_json::from_slice(&body).unwrap_or_default();
        let said = |text: &str| printable(&text.chars().take(300).collect::<String>());
        match answer.status.as_str() {
            "success" if answer.warnings.is_empty() => Ok(answer.data.result),
            "success" => {
                Err(Failure::Other(format!("its answer may be incomplete: {}", said(&answer.warnings.join("; ")))))
            }
            "error"
                if ["too many samples", "timed out", "exceed", "limit"]
                    .iter()
                    .any(|own| answer.error.contains(own)) =>
            {
                Err(Failure::TooLarge(said(&answer.error)))
            }
            "error" => Err(Failure::Other(format!("it refused the query: {}", said(&answer.error)))),
            _ => Err(Failure::Other(format!("it answered {status}, and not as Prometheus's query API does"))),
        }
    }
}

//! Prometheus's web config file: TLS, client certificates, basic authentication, headers and a rate limit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rustls::ServerConfig;
use serde::Deserialize;

use super::rate::Limiter;
use super::users::{BASIC_CHALLENGE, Credential, Users};
use super::watched::{FileError, Files, Watched};
use super::{Refusal, tls};

const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

#[derive(clap::Args)]
pub struct WebConfigArg {
    /// TLS, client certificates and basic authentication, in Prometheus's web config format
    #[arg(long, alias = "web.config.file", value_name = "FILE", env = "GPULEDGER_WEB_CONFIG_FILE")]
    pub web_config_file: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Text {
    tls_server_config: Option<tls::Section>,
    http_server_config: Option<Http>,
    basic_auth_users: Option<BTreeMap<String, String>>,
    rate_limit: Option<Rate>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Http {
    /// It only permits HTTP/2, and every client falls back on 1.1.
    #[serde(rename = "http2")]
    _http2: Option<bool>,
    headers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rate {
    interval: Option<String>,
    burst: Option<u32>,
}

#[derive(Default)]
pub struct WebConfig {
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) headers: HeaderMap,
    pub users: Users,
    rate: Option<Limiter<()>>,
}

/// The parser's own words may quote a key or a password, so only those that name a setting are passed on.
fn in_words(error: &serde_saphyr::Error) -> String {
    let place = error.location().map(|own| format!("line {}: ", own.line())).unwrap_or_default();
    let said = error.without_snippet().to_string();
    let expected = said.split_once("expected one of").and_then(|own| own.1.split(" at line").next());
    match expected {
        Some(names) if said.contains("unknown field") => format!("{place}an unknown key; expected one of{names}"),
        Some(names) => format!("{place}an unknown value; expected one of{names}"),
        None if said.contains("duplicate") => format!("{place}this key is there twice"),
        None => format!("{place}this is not YAML, or not of the type that its key takes"),
    }
}

impl WebConfig {
    fn read(files: &mut Files, path: &Path) -> Result<WebConfig, FileError> {
        let wrong = |cause: String| FileError::new(path, cause);
        let text = serde_saphyr::from_str::<Option<Text>>(&files.text(path)?).map_err(|own| wrong(in_words(&own)))?;
        let text = text.unwrap_or_default();
        let mut headers = HeaderMap::new();
        for (name, value) in text.http_server_config.and_then(|own| own.headers).unwrap_or_default() {
            let known = HeaderName::try_from(&name).ok();
            let known = known.filter(|name| HEADERS.iter().any(|own| own.eq_ignore_ascii_case(name.as_str())));
            let (name, value) = known.zip(value.parse().ok()).ok_or_else(|| {
                wrong(format!("headers: {name:?} must be one of {}, with a value of one line", HEADERS.join(", ")))
            })?;
            headers.insert::<HeaderName>(name, value);
        }
        let rate = text.rate_limit.and_then(|own| Some((own.interval?, own.burst.unwrap_or(0))));
        let rate = match rate.map(|(interval, burst)| (gpuledger_model::time::parse_duration(&interval), burst)) {
            None | Some((Ok(Duration::ZERO), _)) => None,
            Some((Ok(interval), burst @ 1..)) if interval.as_secs() <= 86_400 => Some(Limiter::new(interval, burst)),
            Some(_) => {
                return Err(wrong("rate_limit needs an interval such as 100ms, and a burst of 1 or more".into()));
            }
        };
        let users = Users::new(text.basic_auth_users.unwrap_or_default()).map_err(wrong)?;
        Ok(WebConfig { tls: text.tls_server_config.unwrap_or_default().build(files, path)?, headers, users, rate })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Counts a request against `rate_limit`.
    pub fn admit(&self) -> Result<(), Refusal> {
        if self.rate.as_ref().is_none_or(|rate| rate.admits((), Instant::now())) {
            return Ok(());
        }
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "more requests than the web config's rate_limit allows"))
    }
}

/// Follows the file, and those that it names.
pub struct LiveWebConfig(Watched<WebConfig>);

impl LiveWebConfig {
    /// With no file it is plain HTTP, open to all.
    pub fn load(path: Option<PathBuf>) -> Result<LiveWebConfig, FileError> {
        let path = path.filter(|own| !own.as_os_str().is_empty());
        let watched = Watched::new(move |files, last: Option<&WebConfig>| {
            let Some(path) = &path else { return Ok(WebConfig::default()) };
            let fresh = WebConfig::read(files, path)?;
            // A file that is half written reads as one that asks for less.
            let opens = |last: &WebConfig| fresh.users.is_empty() && !last.users.is_empty();
            if last.is_some_and(|last| last.has_tls() != fresh.has_tls() || opens(last)) {
                return Err(FileError::new(path, "turning TLS on or off, or removing the last user, takes a restart"));
            }
            if !fresh.has_tls() && fresh.users.is_empty() {
                tracing::warn!("{} asks for neither TLS nor a password", path.display());
            }
            Ok(fresh)
        });
        watched.map(LiveWebConfig)
    }

    pub fn get(&self) -> Arc<WebConfig> {
        self.0.get()
    }

    pub fn scheme(&self) -> &'static str {
        if self.get().has_tls() { "https" } else { "http" }
    }
}

/// A layer for a server that has no other notion of who may ask.
pub async fn guard(Extension(config): Extension<Arc<WebConfig>>, request: Request, next: Next) -> Response {
    let user = match Credential::of(request.headers()) {
        _ if config.users.is_empty() => Ok(true),
        Some(Credential::Basic(pair)) => config.users.check(&pair).await.map(|own| own.is_some()),
        _ => Ok(false),
    };
    // Only users count against the limit, or anyone could lock them out.
    match user.and_then(|known| if known { config.admit().map(|()| true) } else { Ok(false) }) {
        Ok(true) => next.run(request).await,
        Ok(false) => {
            let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "this needs a user's name and password");
            ([(header::WWW_AUTHENTICATE, BASIC_CHALLENGE)], refusal).into_response()
        }
        Err(refusal) => refusal.into_response(),
    }
}

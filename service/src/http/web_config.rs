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

use super::rate::RateLimiter;
use super::users::{BASIC_CHALLENGE, Credential, Users};
use super::watched::{FileError, Files, Watched};
use super::{ApiError, tls};

/// The response headers that a web config may set.
const ALLOWED_HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

// The `--web-config-file` flag of both programs. A doc comment here would become the help of the commands that have it.
#[derive(clap::Args)]
pub struct WebConfigArg {
    /// Read TLS, client certificate and basic authentication settings from this file, in Prometheus's web config format
    #[arg(long, alias = "web.config.file", value_name = "FILE", env = "GPULEDGER_WEB_CONFIG_FILE")]
    pub web_config_file: Option<PathBuf>,
}

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    tls_server_config: Option<tls::Section>,
    http_server_config: Option<HttpSection>,
    basic_auth_users: Option<BTreeMap<String, String>>,
    rate_limit: Option<RateSection>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpSection {
    /// This key is ignored. It only permits HTTP/2, and every client falls back on HTTP/1.1.
    #[serde(rename = "http2")]
    _http2: Option<bool>,
    headers: Option<BTreeMap<String, String>>,
}

impl HttpSection {
    fn headers(self) -> Result<HeaderMap, String> {
        let is_allowed =
            |name: &HeaderName| ALLOWED_HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name.as_str()));
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.unwrap_or_default() {
            match (HeaderName::try_from(&name), value.parse()) {
                (Ok(name), Ok(value)) if is_allowed(&name) => headers.insert(name, value),
                _ => {
                    let allowed = ALLOWED_HEADERS.join(", ");
                    return Err(format!("headers: {name:?} must be one of {allowed}, with a value of one line"));
                }
            };
        }
        Ok(headers)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RateSection {
    interval: Option<String>,
    burst: Option<u32>,
}

impl RateSection {
    /// Returns `None` if the interval is absent or zero, which means no limit.
    fn limiter(self) -> Result<Option<RateLimiter<()>>, String> {
        let Some(interval) = self.interval else { return Ok(None) };
        let burst = self.burst.unwrap_or(0);
        match gpuledger_model::time::parse_duration(&interval) {
            Ok(Duration::ZERO) => Ok(None),
            Ok(interval) if burst >= 1 && interval.as_secs() <= 86_400 => Ok(Some(RateLimiter::new(interval, burst))),
            _ => Err("rate_limit needs an interval such as 100ms, and a burst of 1 or more".into()),
        }
    }
}

/// The checked settings of a web config. The default is plain HTTP that is open to all.
#[derive(Default)]
pub struct WebConfig {
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) headers: HeaderMap,
    pub users: Users,
    rate: Option<RateLimiter<()>>,
}

/// Describes a YAML error. The parser's message may quote a key or a password, so only the names of settings are
/// taken from it.
fn describe_error(error: &serde_saphyr::Error) -> String {
    let line = error.location().map(|location| format!("line {}: ", location.line())).unwrap_or_default();
    let message = error.without_snippet().to_string();
    let expected = message.split_once("expected one of").and_then(|(_, rest)| rest.split(" at line").next());
    match expected {
        Some(names) if message.contains("unknown field") => format!("{line}an unknown key; expected one of{names}"),
        Some(names) => format!("{line}an unknown value; expected one of{names}"),
        None if message.contains("duplicate") => format!("{line}this key is there twice"),
        None => format!("{line}this is not YAML, or not of the type that its key takes"),
    }
}

impl WebConfig {
    fn read(files: &mut Files, path: &Path) -> Result<WebConfig, FileError> {
        let invalid = |cause: String| FileError::new(path, cause);
        let file = serde_saphyr::from_str::<Option<File>>(&files.text(path)?)
            .map_err(|error| invalid(describe_error(&error)))?
            .unwrap_or_default();
        Ok(WebConfig {
            headers: file.http_server_config.unwrap_or_default().headers().map_err(invalid)?,
            rate: file.rate_limit.unwrap_or_default().limiter().map_err(invalid)?,
            users: Users::new(file.basic_auth_users.unwrap_or_default()).map_err(invalid)?,
            tls: file.tls_server_config.unwrap_or_default().build(files, path)?,
        })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Counts a request against `rate_limit`.
    pub fn admit(&self) -> Result<(), ApiError> {
        if self.rate.as_ref().is_none_or(|rate| rate.admits((), Instant::now())) {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "there are more requests than the web config's rate_limit allows",
        ))
    }
}

/// A web config that is read again when its file, or a file that it names, changes.
pub struct LiveWebConfig(Watched<WebConfig>);

impl LiveWebConfig {
    /// Loads the file at `path`. Without a file, the server speaks plain HTTP and is open to all.
    pub fn load(path: Option<PathBuf>) -> Result<LiveWebConfig, FileError> {
        let path = path.filter(|path| !path.as_os_str().is_empty());
        let watched = Watched::new(move |files, last: Option<&WebConfig>| {
            let Some(path) = &path else { return Ok(WebConfig::default()) };
            let fresh = WebConfig::read(files, path)?;
            // A half-written file looks like one with fewer protections, so a reload may not remove them.
            let removes_last_user = |last: &WebConfig| fresh.users.is_empty() && !last.users.is_empty();
            if last.is_some_and(|last| last.has_tls() != fresh.has_tls() || removes_last_user(last)) {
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

/// Whether the request has a user's name and password, or the web config has no users.
async fn is_authenticated(config: &WebConfig, headers: &HeaderMap) -> Result<bool, ApiError> {
    if config.users.is_empty() {
        return Ok(true);
    }
    match Credential::from_headers(headers) {
        Some(Credential::Basic(pair)) => Ok(config.users.check(&pair).await?.is_some()),
        _ => Ok(false),
    }
}

/// A middleware that enforces the web config's users and rate limit, for a server with no other authentication.
pub async fn guard(Extension(config): Extension<Arc<WebConfig>>, request: Request, next: Next) -> Response {
    match is_authenticated(&config, request.headers()).await {
        Ok(true) => {}
        Ok(false) => {
            let error = ApiError::new(StatusCode::UNAUTHORIZED, "this needs a user's name and password");
            return ([(header::WWW_AUTHENTICATE, BASIC_CHALLENGE)], error).into_response();
        }
        Err(error) => return error.into_response(),
    }
    // Only authenticated requests count against the limit, or anyone could lock the users out.
    if let Err(error) = config.admit() {
        return error.into_response();
    }
    next.run(request).await
}

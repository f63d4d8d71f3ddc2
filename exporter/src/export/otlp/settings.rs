//! The `OTEL_*` variables. They are read here because the SDK passes over a bad one in silence, takes an empty one
//! for set, and quotes an endpoint with its password.

use std::time::Duration;

use opentelemetry_otlp::Protocol;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue, Uri};

pub(super) struct Settings {
    pub protocol: Protocol,
    /// In full, with its path.
    pub endpoint: String,
    pub headers: HeaderMap,
    pub interval: Duration,
    /// For one request, and for one push with all its retries.
    pub timeout: Duration,
    pub patience: Duration,
    /// PEM, like the certificate and the key of `identity`.
    pub authority: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub resource: Vec<(String, String)>,
}

struct Variable {
    name: String,
    value: String,
}

/// An empty variable is an unset one.
fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
}

/// The setting for metrics, or else that for all signals.
fn setting(name: &str) -> Option<Variable> {
    variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(variable: Option<Variable>) -> bool {
    variable.is_some_and(|own| own.value.eq_ignore_ascii_case("true"))
}

fn milliseconds(variable: Option<Variable>, default: u64) -> Result<Duration, String> {
    let Some(Variable { name, value }) = variable else { return Ok(Duration::from_millis(default)) };
    let parsed = value.parse::<u32>().ok().filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.into()));
    parsed.ok_or_else(|| format!("{name} is {value:?}, which is no number of milliseconds above 0"))
}

/// The values may be secrets, so an error does not quote them.
fn pairs<T>(variable: Option<Variable>, make: impl Fn(&str, &str) -> Option<T>) -> Result<Vec<T>, String> {
    let Some(Variable { name, value }) = variable else { return Ok(Vec::new()) };
    let pair = |(number, entry): (usize, &str)| {
        let made = entry
            .split_once('=')
            .and_then(|(key, value)| make(key.trim(), &percent_decode_str(value.trim()).decode_utf8().ok()?));
        made.ok_or_else(|| format!("entry {number} of {name} is no valid NAME=VALUE"))
    };
    (1..).zip(value.split(',')).filter(|(_, entry)| !entry.trim().is_empty()).map(pair).collect()
}

fn pem(name: &str) -> Result<Option<Vec<u8>>, String> {
    let Some(Variable { name, value: path }) = setting(name) else { return Ok(None) };
    let bytes = std::fs::read(&path).map_err(|cause| format!("{name} names {path}: {cause}"))?;
    let usable = !name.ends_with("CERTIFICATE") || CertificateDer::from_pem_slice(&bytes).is_ok();
    usable.then_some(Some(bytes)).ok_or_else(|| format!("{name} names {path}, which has no PEM certificate"))
}

fn endpoint(grpc: bool) -> Result<String, String> {
    let Some(Variable { name, mut value }) = setting("ENDPOINT") else {
        return Ok(if grpc { "http://localhost:4317" } else { "http://localhost:4318/v1/metrics" }.to_owned());
    };
    if grpc && !value.contains("://") {
        value.insert_str(0, if is_true(setting("INSECURE")) { "http://" } else { "https://" });
    } else if !grpc && !name.contains("METRICS") {
        value = format!("{}/v1/metrics", value.trim_end_matches('/'));
    }
    match value.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
        Some(url) if url.authority().is_some_and(|own| own.as_str().contains('@')) => {
            Err(format!("{name} has a user in it; put credentials in OTEL_EXPORTER_OTLP_HEADERS"))
        }
        Some(url) => Ok(url.to_string()),
        None => Err(format!("{name} is no URL that begins with http:// or https://")),
    }
}

impl Settings {
    /// `None` unless an endpoint is set, or `OTEL_METRICS_EXPORTER` has `otlp`.
    pub fn from_environment() -> Result<Option<Settings>, String> {
        let has_otlp = |all: Variable| all.value.split(',').any(|own| own.trim().eq_ignore_ascii_case("otlp"));
        if is_true(variable("OTEL_SDK_DISABLED"))
            || !variable("OTEL_METRICS_EXPORTER").map_or(setting("ENDPOINT").is_some(), has_otlp)
        {
            return Ok(None);
        }
        let protocol =
            setting("PROTOCOL").map_or(Ok(Protocol::HttpBinary), |Variable { name, value }| {
                match &*value.to_lowercase() {
                    "http/protobuf" => Ok(Protocol::HttpBinary),
                    "http/json" => Ok(Protocol::HttpJson),
                    "grpc" => Ok(Protocol::Grpc),
                    _ => Err(format!("{name} is {value:?}; write grpc, http/protobuf or http/json")),
                }
            })?;
        let identity = match (pem("CLIENT_CERTIFICATE")?, pem("CLIENT_KEY")?) {
            (Some(_), None) | (None, Some(_)) => return Err("a client certificate and its key must both be set".into()),
            (certificate, key) => certificate.zip(key),
        };
        let header = |name: &str, value: &str| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let mut resource =
            pairs(variable("OTEL_RESOURCE_ATTRIBUTES"), |key, value| Some((key.to_owned(), value.to_owned())))?;
        resource.extend(variable("OTEL_SERVICE_NAME").map(|own| ("service.name".to_owned(), own.value)));
        Ok(Some(Settings {
            protocol,
            endpoint: endpoint(protocol == Protocol::Grpc)?,
            headers: pairs(setting("HEADERS"), header)?.into_iter().collect(),
            interval: milliseconds(variable("OTEL_METRIC_EXPORT_INTERVAL"), 60_000)?,
            timeout: milliseconds(setting("TIMEOUT"), 10_000)?,
            patience: milliseconds(variable("OTEL_METRIC_EXPORT_TIMEOUT"), 30_000)?,
            authority: pem("CERTIFICATE")?,
            identity,
            resource,
        }))
    }
}

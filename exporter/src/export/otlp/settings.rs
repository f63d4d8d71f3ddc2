//! Reads the `OTEL_*` variables. The SDK's own reader is not used, because it silently ignores a bad value, treats an
//! empty variable as set, and quotes an endpoint with its password.

use std::time::Duration;

use opentelemetry_otlp::Protocol;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue, Uri};

/// Where and how metrics are pushed over OTLP.
pub(super) struct Settings {
    pub protocol: Protocol,
    /// The full URL, with its path.
    pub endpoint: String,
    pub headers: HeaderMap,
    pub interval: Duration,
    /// The time limit of one request.
    pub timeout: Duration,
    /// The time limit of one push, with all its retries.
    pub push_timeout: Duration,
    /// The certificates to trust, in PEM.
    pub ca_certificates: Option<Vec<u8>>,
    /// The client's certificate and key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub resource: Vec<(String, String)>,
}

struct Variable {
    name: String,
    value: String,
}

/// Reads a variable. An empty one counts as unset.
fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
}

/// Reads the exporter's setting for metrics, or else the one for all signals.
fn setting(name: &str) -> Option<Variable> {
    variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(variable: Option<Variable>) -> bool {
    variable.is_some_and(|variable| variable.value.eq_ignore_ascii_case("true"))
}

fn milliseconds(variable: Option<Variable>, default: u64) -> Result<Duration, String> {
    let Some(Variable { name, value }) = variable else { return Ok(Duration::from_millis(default)) };
    let parsed = value.parse::<u32>().ok().filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.into()));
    parsed.ok_or_else(|| format!("{name} is {value:?}, which is not a number of milliseconds above 0"))
}

/// Parses a list of `NAME=VALUE` pairs. The values may be secrets, so an error does not quote them.
fn pairs<T>(variable: Option<Variable>, make: impl Fn(&str, &str) -> Option<T>) -> Result<Vec<T>, String> {
    let Some(Variable { name, value }) = variable else { return Ok(Vec::new()) };
    let pair = |(number, entry): (usize, &str)| {
        let made = entry
            .split_once('=')
            .and_then(|(key, value)| make(key.trim(), &percent_decode_str(value.trim()).decode_utf8().ok()?));
        made.ok_or_else(|| format!("entry {number} of {name} is not a valid NAME=VALUE"))
    };
    (1..).zip(value.split(',')).filter(|(_, entry)| !entry.trim().is_empty()).map(pair).collect()
}

fn pem(name: &str) -> Result<Option<Vec<u8>>, String> {
    let Some(Variable { name, value: path }) = setting(name) else { return Ok(None) };
    let bytes = std::fs::read(&path).map_err(|cause| format!("{name} names {path}: {cause}"))?;
    let usable = !name.ends_with("CERTIFICATE") || CertificateDer::from_pem_slice(&bytes).is_ok();
    if usable { Ok(Some(bytes)) } else { Err(format!("{name} names {path}, which has no PEM certificate")) }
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
        Some(url) if url.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            Err(format!("{name} has a user in it; put credentials in OTEL_EXPORTER_OTLP_HEADERS"))
        }
        Some(url) => Ok(url.to_string()),
        None => Err(format!("{name} is not a URL that begins with http:// or https://")),
    }
}

fn protocol() -> Result<Protocol, String> {
    let Some(Variable { name, value }) = setting("PROTOCOL") else { return Ok(Protocol::HttpBinary) };
    match &*value.to_lowercase() {
        "http/protobuf" => Ok(Protocol::HttpBinary),
        "http/json" => Ok(Protocol::HttpJson),
        "grpc" => Ok(Protocol::Grpc),
        _ => Err(format!("{name} is {value:?}; write grpc, http/protobuf or http/json")),
    }
}

fn is_enabled() -> bool {
    if is_true(variable("OTEL_SDK_DISABLED")) {
        return false;
    }
    match variable("OTEL_METRICS_EXPORTER") {
        Some(exporters) => exporters.value.split(',').any(|exporter| exporter.trim().eq_ignore_ascii_case("otlp")),
        None => setting("ENDPOINT").is_some(),
    }
}

impl Settings {
    /// Returns `None` unless an endpoint is set or `OTEL_METRICS_EXPORTER` includes `otlp`.
    pub fn from_environment() -> Result<Option<Settings>, String> {
        if !is_enabled() {
            return Ok(None);
        }
        let protocol = protocol()?;
        let identity = match (pem("CLIENT_CERTIFICATE")?, pem("CLIENT_KEY")?) {
            (Some(_), None) | (None, Some(_)) => return Err("a client certificate and its key must both be set".into()),
            (certificate, key) => certificate.zip(key),
        };
        let header = |name: &str, value: &str| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let mut resource =
            pairs(variable("OTEL_RESOURCE_ATTRIBUTES"), |key, value| Some((key.to_owned(), value.to_owned())))?;
        if let Some(service_name) = variable("OTEL_SERVICE_NAME") {
            resource.push(("service.name".to_owned(), service_name.value));
        }
        Ok(Some(Settings {
            protocol,
            endpoint: endpoint(protocol == Protocol::Grpc)?,
            headers: pairs(setting("HEADERS"), header)?.into_iter().collect(),
            interval: milliseconds(variable("OTEL_METRIC_EXPORT_INTERVAL"), 60_000)?,
            timeout: milliseconds(setting("TIMEOUT"), 10_000)?,
            push_timeout: milliseconds(variable("OTEL_METRIC_EXPORT_TIMEOUT"), 30_000)?,
            ca_certificates: pem("CERTIFICATE")?,
            identity,
            resource,
        }))
    }
}

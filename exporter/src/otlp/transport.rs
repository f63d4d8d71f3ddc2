//! The way to the collector: gRPC or HTTP, with or without TLS, and an account of each push.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{MetricExporter, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::{setting, variable};
use crate::metrics::Metrics;
use crate::workload::health::with_causes;

const SOURCE: &str = "otlp_collector";

pub(super) struct Transport {
    exporter: MetricExporter,
    /// The SDK's thread has none, and both clients need one. It is taken only to be dropped.
    runtime: Option<Runtime>,
    /// For one push with all its retries.
    patience: Duration,
    metrics: Arc<Metrics>,
}

/// The PEM files that the variables name.
struct Tls {
    authority: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

fn milliseconds(name: &str, value: Option<String>, default: u64) -> Result<Duration, String> {
    let Some(value) = value else { return Ok(Duration::from_millis(default)) };
    let parsed = value.parse().ok().filter(|&ms| ms > 0).map(Duration::from_millis);
    parsed.ok_or_else(|| format!("{name} is {value:?}, which is no number of milliseconds above 0"))
}

impl Tls {
    fn from_environment() -> Result<Tls, String> {
        let read = |name: &str| {
            let failed = |path: &str, cause| format!("OTEL_EXPORTER_OTLP_{name} names {path}: {cause}");
            setting(name).map(|path| std::fs::read(&path).map_err(|cause| failed(&path, cause))).transpose()
        };
        match (read("CLIENT_CERTIFICATE")?, read("CLIENT_KEY")?) {
            (Some(_), None) | (None, Some(_)) => Err("a client certificate and its key must both be set".into()),
            (certificate, key) => Ok(Tls { authority: read("CERTIFICATE")?, identity: certificate.zip(key) }),
        }
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let config = match self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.identity
            .into_iter()
            .fold(config, |config, (certificate, key)| config.identity(Identity::from_pem(certificate, key)))
    }

    fn for_http(self, secure: bool) -> Result<rustls::ClientConfig, Box<dyn std::error::Error>> {
        let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(pem) => certificates(pem)?,
            None if secure => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        });
        if secure && roots.is_empty() {
            return Err("no certificate authority is known; name one in OTEL_EXPORTER_OTLP_CERTIFICATE".into());
        }
        #[allow(deprecated, reason = "the other provider would be a second one beside kube's, and needs a C build")]
        let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
        Ok(match self.identity {
            Some((chain, key)) => {
                builder.with_client_auth_cert(certificates(&chain)?, PrivateKeyDer::from_pem_slice(&key)?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}

fn exporter() -> Result<MetricExporter, String> {
    let (endpoint, tls) = (setting("ENDPOINT").unwrap_or_default(), Tls::from_environment()?);
    let timeout = milliseconds("OTEL_EXPORTER_OTLP_TIMEOUT", setting("TIMEOUT"), 10_000)?;
    let has_scheme = |scheme: &str| endpoint.to_lowercase().starts_with(scheme);
    let protocol = match setting("PROTOCOL").map(|own| own.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some("grpc") => Protocol::Grpc,
        Some(other) => {
            return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; write grpc, http/protobuf or http/json"));
        }
    };
    let built = if protocol == Protocol::Grpc {
        let insecure = setting("INSECURE").is_some_and(|own| own.eq_ignore_ascii_case("true"));
        let secure = has_scheme("https://") || !(endpoint.is_empty() || has_scheme("http://") || insecure);
        let builder = MetricExporter::builder().with_tonic().with_protocol(protocol);
        if secure { builder.with_tls_config(tls.for_grpc()).build() } else { builder.build() }
    } else if endpoint.is_empty() || has_scheme("http://") || has_scheme("https://") {
        let config = tls.for_http(has_scheme("https://")).map_err(|error| format!("its certificates: {error}"))?;
        let connector =
            hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1().build();
        MetricExporter::builder()
            .with_http()
            .with_protocol(protocol)
            .with_http_client(HyperClient::new(connector, timeout, None))
            .build()
    } else {
        return Err("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://".into());
    };
    built.map_err(|error| with_causes(&error))
}

impl Transport {
    pub fn new(metrics: Arc<Metrics>) -> Result<Transport, String> {
        let [interval, patience] = [("OTEL_METRIC_EXPORT_INTERVAL", 60_000), ("OTEL_METRIC_EXPORT_TIMEOUT", 30_000)]
            .map(|(name, default)| milliseconds(name, variable(name), default));
        // The SDK reads the interval itself, and passes over a bad one in silence.
        let patience = interval.and(patience)?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let built = {
            let _inside = runtime.enter();
            exporter()
        };
        match built {
            Ok(exporter) => Ok(Transport { exporter, runtime: Some(runtime), patience, metrics }),
            Err(cause) => {
                runtime.shutdown_background();
                Err(cause)
            }
        }
    }
}

/// It may be dropped inside another runtime, where waiting is forbidden.
impl Drop for Transport {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl PushMetricExporter for Transport {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let runtime = self.runtime.as_ref().ok_or(OTelSdkError::AlreadyShutdown)?;
        let pushed =
            runtime.block_on(async { tokio::time::timeout(self.patience, self.exporter.export(metrics)).await });
        let outcome = pushed.unwrap_or(Err(OTelSdkError::Timeout(self.patience)));
        match &outcome {
            Ok(()) => self.metrics.health.answered(SOURCE),
            Err(error) => self.metrics.health.failed(SOURCE, &error.to_string()),
        }
        self.metrics.count_otlp_export(if outcome.is_ok() { "sent" } else { "failed" });
        outcome
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}

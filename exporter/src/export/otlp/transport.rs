//! Sends each push to the collector, by gRPC or HTTP and with or without TLS, and publishes what came of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuledger_service::errors::with_causes;
use gpuledger_service::threads::lock;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{MetricExporter, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::runtime::Runtime;
use tonic::codegen::http::HeaderMap;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::settings::Settings;
use crate::export::prometheus::OtlpStatus;
use crate::system::health::Health;
use crate::system::published::Published;

const SOURCE: &str = "otlp_collector";

/// Why the last HTTP request had no answer. The OTLP crate only says "network error".
type Cause = Arc<Mutex<Option<String>>>;

/// The OTLP crate's exporter, with a time limit on each push and a count of the outcomes.
pub(super) struct Transport {
    exporter: MetricExporter,
    /// Both clients need a runtime, and the SDK's thread has none. This is `None` only while it is dropped.
    runtime: Option<Runtime>,
    /// The time limit of one push, with its retries.
    push_timeout: Duration,
    cause: Cause,
    status: Published<OtlpStatus>,
    health: Arc<Health>,
}

/// An HTTP client that adds the configured headers, and remembers why a request failed.
#[derive(Debug)]
struct Client<C> {
    inner: C,
    headers: HeaderMap,
    cause: Cause,
}

#[tonic::async_trait]
impl<C: HttpClient> HttpClient for Client<C> {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.clone());
        let answer = self.inner.send_bytes(request).await;
        *lock(&self.cause) = answer.as_ref().err().map(|error| with_causes(&**error));
        answer
    }
}

fn grpc_tls(settings: &Settings) -> ClientTlsConfig {
    let config = match &settings.ca_certificates {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match &settings.identity {
        Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
        None => config,
    }
}

fn http_tls(settings: &Settings, secure: bool) -> Result<rustls::ClientConfig, Box<dyn std::error::Error>> {
    let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_certificates {
        Some(pem) => certificates(pem)?,
        None if secure => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    });
    if secure && roots.is_empty() {
        return Err("no certificate authority is known; name one in OTEL_EXPORTER_OTLP_CERTIFICATE".into());
    }
    #[allow(deprecated, reason = "the other provider would be a second one beside kube's, and needs a C build")]
    let builder = rustls::ClientConfig::builder().with_root_certificates(roots);
    Ok(match &settings.identity {
        Some((chain, key)) => {
            builder.with_client_auth_cert(certificates(chain)?, PrivateKeyDer::from_pem_slice(key)?)?
        }
        None => builder.with_no_client_auth(),
    })
}

fn exporter(settings: &Settings, cause: Cause) -> Result<MetricExporter, String> {
    let Settings { protocol, endpoint, headers, timeout, .. } = settings;
    let secure = endpoint.starts_with("https://");
    let built = if *protocol == Protocol::Grpc {
        let builder = MetricExporter::builder().with_tonic().with_metadata(MetadataMap::from_headers(headers.clone()));
        let builder = builder.with_protocol(*protocol).with_endpoint(endpoint).with_timeout(*timeout);
        if secure { builder.with_tls_config(grpc_tls(settings)).build() } else { builder.build() }
    } else {
        let tls = http_tls(settings, secure).map_err(|error| format!("its certificates: {error}"))?;
        let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let client =
            Client { inner: HyperClient::new(connector.build(), *timeout, None), headers: headers.clone(), cause };
        let builder = MetricExporter::builder().with_http().with_http_client(client);
        builder.with_protocol(*protocol).with_endpoint(endpoint).with_timeout(*timeout).build()
    };
    built.map_err(|error| with_causes(&error))
}

impl Transport {
    pub fn new(settings: &Settings, status: Published<OtlpStatus>, health: Arc<Health>) -> Result<Transport, String> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let cause = Cause::default();
        let built = {
            let _inside = runtime.enter();
            exporter(settings, cause.clone())
        };
        match built {
            Ok(exporter) => Ok(Transport {
                exporter,
                runtime: Some(runtime),
                push_timeout: settings.push_timeout,
                cause,
                status,
                health,
            }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }
}

/// It may be dropped inside another runtime, where waiting is forbidden.
impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl PushMetricExporter for Transport {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let runtime = self.runtime.as_ref().ok_or(OTelSdkError::AlreadyShutdown)?;
        let pushed =
            runtime.block_on(async { tokio::time::timeout(self.push_timeout, self.exporter.export(metrics)).await });
        let outcome = pushed.unwrap_or(Err(OTelSdkError::Timeout(self.push_timeout)));
        match &outcome {
            Ok(()) => self.health.answered(SOURCE),
            Err(error) => self.health.failed(SOURCE, &lock(&self.cause).take().unwrap_or_else(|| error.to_string())),
        }
        let label = if outcome.is_ok() { "sent" } else { "failed" };
        *self.status.lock().exports.entry(label).or_default() += 1;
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

//! The settings of object_store's HTTP client, reqwest.
//!
//! object_store's `ClientOptions` cannot turn off redirects or the environment's proxies, and either could take the
//! ledger or a session token to a server that the operator never named. So the client is built here.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::read_text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The time for one request, which carries at most one part of a file.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Gives object_store one client for all of its requests. That client uses plain HTTP only for a URL that says so.
#[derive(Debug)]
pub(super) struct Connector(reqwest::Client);

impl Connector {
    /// The certificates in `ca_file` are trusted in place of the system's.
    pub fn new(ca_file: Option<&Path>) -> Result<Connector, String> {
        let certificates = match ca_file {
            Some(path) => read_certificates(path).map_err(|cause| format!("{}: {cause}", path.display()))?,
            // reqwest's own choice fails on a machine with no certificates, even for a server that has no TLS.
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let tls = ClientConfig::builder_with_provider(Arc::new(gpuledger_service::http::provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();

        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .user_agent(concat!("gpuledger/", env!("CARGO_PKG_VERSION")))
            .build();
        client.map(Connector).map_err(|error| error.to_string())
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = read_text(path)?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("expected certificates in PEM".to_owned()),
    }
}

//! The aggregator's HTTP client: it follows no redirect, uses no proxy, and trusts the system's certificates.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub fn agent(with_tls: bool, patience: Duration) -> ureq::Agent {
    let roots = if with_tls { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
    let roots: Vec<_> = roots.iter().map(|own| Certificate::from_der(own).to_owned()).collect();
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots));
    #[allow(deprecated, reason = "the other provider would be a second one beside the exporter's, and needs a C build")]
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider())).build();
    let config = ureq::Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false).tls_config(tls);
    config.timeout_global(Some(patience)).build().into()
}

//! Checks clients' certificates according to `client_auth_type` and `client_allowed_sans`.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

/// The check that a client's certificate must pass.
#[derive(Debug)]
pub(crate) struct Verifier {
    pub mandatory: bool,
    /// The check of who issued the certificate. Without one, any issuer is accepted.
    pub authority: Option<Arc<dyn ClientCertVerifier>>,
    /// If this is not empty, the certificate must have one of these names.
    pub names: Vec<String>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

fn has_name(certificate: &webpki::EndEntityCert, name: &str) -> bool {
    match name.parse::<IpAddr>() {
        Ok(address) => certificate.verify_is_valid_for_subject_name(&ServerName::from(address)).is_ok(),
        // Names are compared as text, so that a wildcard in a certificate does not stand for an allowed name.
        Err(_) => certificate.valid_dns_names().chain(certificate.valid_uri_names()).any(|listed| listed == name),
    }
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authority.as_ref().map_or(&[], |authority| authority.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(authority) = &self.authority {
            authority.verify_client_cert(certificate, chain, now)?;
        }
        let is_named =
            |name: &String| webpki::EndEntityCert::try_from(certificate).is_ok_and(|parsed| has_name(&parsed, name));
        if self.names.is_empty() || self.names.iter().any(is_named) {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

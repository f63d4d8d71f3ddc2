//! The HTTP client. It follows no redirect and uses no proxy, so a token goes only where it was meant to.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::HeaderValue;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::pem::Pem;
use super::tls::provider;
use super::watched::{FileError, Files, Watched};

const CONNECT_TIME: Duration = Duration::from_secs(5);

fn build(roots: &[Certificate<'static>], own: Option<ClientCert>, connect: Duration, all: Duration) -> ureq::Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(roots)).client_cert(own);
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(provider())).build();
    let config = ureq::Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false).tls_config(tls);
    config.timeout_connect(Some(connect)).timeout_global(Some(all)).build().into()
}

fn owned(certificates: &[rustls::pki_types::CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|own| Certificate::from_der(own).to_owned()).collect()
}

fn system_roots(with_tls: bool) -> Vec<Certificate<'static>> {
    if with_tls { owned(&rustls_native_certs::load_native_certs().certs) } else { Vec::new() }
}

/// One that trusts the system's certificates.
pub fn agent(with_tls: bool, patience: Duration) -> ureq::Agent {
    build(&system_roots(with_tls), None, patience, patience)
}

/// What a client trusts, and what it shows.
#[derive(Clone, Default)]
pub struct Credentials {
    /// In place of the system's certificates.
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub token_file: Option<PathBuf>,
    /// It counts only where there is no file.
    pub token: Option<String>,
}

pub struct Session {
    pub agent: ureq::Agent,
    pub authorization: Option<HeaderValue>,
}

/// Follows the files of its credentials.
pub struct Client(Watched<Session>);

/// A secret as it is kept in a file, less the white space around it.
pub fn read_secret(path: &Path) -> Result<String, FileError> {
    secret(&Files::default().text(path)?, path)
}

fn secret(text: &str, place: &Path) -> Result<String, FileError> {
    match text.trim() {
        "" => Err(FileError::new(place, "it is empty, and should hold a token")),
        own if own.bytes().all(|own| own.is_ascii_graphic()) => Ok(own.to_owned()),
        _ => Err(FileError::new(place, "expected a token alone: one word of ASCII")),
    }
}

impl Client {
    pub fn new(credentials: Credentials, with_tls: bool, patience: Duration) -> Result<Client, FileError> {
        let watched = Watched::new(move |files, _| {
            let Credentials { ca_file, identity, token_file, token } = &credentials;
            let roots = match ca_file {
                Some(path) => owned(&Pem::read(files, path)?.certificates()?),
                None => system_roots(with_tls),
            };
            let identity = identity.as_ref().map(|(chain, key)| client_certificate(files, chain, key)).transpose()?;
            let token = match token_file {
                Some(path) => Some(secret(&files.text(path)?, path)?),
                None => token.as_ref().map(|own| secret(own, Path::new("GPULEDGER_TOKEN"))).transpose()?,
            };
            let mut authorization = token.and_then(|own| HeaderValue::try_from(format!("Bearer {own}")).ok());
            authorization.iter_mut().for_each(|own| own.set_sensitive(true));
            Ok(Session { agent: build(&roots, identity, CONNECT_TIME, patience), authorization })
        });
        watched.map(Client)
    }

    pub fn session(&self) -> Arc<Session> {
        self.0.get()
    }
}

fn client_certificate(files: &mut Files, chain: &Path, key: &Path) -> Result<ClientCert, FileError> {
    let (chain, key) = (Pem::read(files, chain)?.certificates()?, Pem::read(files, key)?);
    // ureq would find a mismatch only when it connects.
    rustls::sign::CertifiedKey::from_der(chain.clone(), key.key()?, &provider()).map_err(|own| key.unfit(own))?;
    let private = PrivateKey::from_pem(key.text.as_bytes()).map_err(|_| FileError::new(&key.path, "expected a key"))?;
    Ok(ClientCert::new_with_certs(&owned(&chain), private))
}

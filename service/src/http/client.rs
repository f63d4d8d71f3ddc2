//! The HTTP client. It follows no redirect and uses no proxy, so a token goes only to the server that it is meant for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::HeaderValue;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::pem::Pem;
use super::tls::provider;
use super::watched::{FileError, Files, Watched};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

fn build_agent(
    roots: &[Certificate<'static>],
    identity: Option<ClientCert>,
    connect_timeout: Duration,
    total_timeout: Duration,
) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(roots))
        .client_cert(identity)
        .unversioned_rustls_crypto_provider(Arc::new(provider()))
        .build();
    ureq::Agent::config_builder()
        .max_redirects(0)
        .proxy(None)
        .http_status_as_error(false)
        .tls_config(tls)
        .timeout_connect(Some(connect_timeout))
        .timeout_global(Some(total_timeout))
        .build()
        .into()
}

fn to_ureq(certificates: &[rustls::pki_types::CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect()
}

fn system_roots(with_tls: bool) -> Vec<Certificate<'static>> {
    if with_tls { to_ureq(&rustls_native_certs::load_native_certs().certs) } else { Vec::new() }
}

/// Returns a client with no credentials that trusts the system's certificates. `timeout` limits each whole request.
pub fn agent(with_tls: bool, timeout: Duration) -> ureq::Agent {
    build_agent(&system_roots(with_tls), None, timeout, timeout)
}

/// Which servers a client trusts, and how it proves who it is.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The files of a client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub token_file: Option<PathBuf>,
    /// A bearer token, which is used only if there is no `token_file`.
    pub token: Option<String>,
}

/// What a request needs, as built from the credentials' files at one time.
pub struct Session {
    pub agent: ureq::Agent,
    pub authorization: Option<HeaderValue>,
}

/// An HTTP client that reads the files of its credentials again when they change.
pub struct Client(Watched<Session>);

/// Reads a secret from a file, without the white space around it.
pub fn read_secret(path: &Path) -> Result<String, FileError> {
    parse_secret(&Files::default().text(path)?, path)
}

/// `source` is what an error names as the origin of the text.
fn parse_secret(text: &str, source: &Path) -> Result<String, FileError> {
    match text.trim() {
        "" => Err(FileError::new(source, "it is empty, and should hold a token")),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.to_owned()),
        _ => Err(FileError::new(source, "expected a token alone: one word of ASCII")),
    }
}

fn bearer_header(token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

impl Client {
    /// Reads the credentials, and fails if they cannot be used. `timeout` limits each whole request.
    pub fn new(credentials: Credentials, with_tls: bool, timeout: Duration) -> Result<Client, FileError> {
        let watched = Watched::new(move |files, _| {
            let Credentials { ca_file, identity, token_file, token } = &credentials;
            let roots = match ca_file {
                Some(path) => to_ureq(&Pem::read(files, path)?.certificates()?),
                None => system_roots(with_tls),
            };
            let identity = identity.as_ref().map(|(chain, key)| client_certificate(files, chain, key)).transpose()?;
            let token = match (token_file, token) {
                (Some(path), _) => Some(parse_secret(&files.text(path)?, path)?),
                (None, Some(token)) => Some(parse_secret(token, Path::new("GPULEDGER_TOKEN"))?),
                (None, None) => None,
            };
            Ok(Session {
                agent: build_agent(&roots, identity, CONNECT_TIMEOUT, timeout),
                authorization: token.as_deref().and_then(bearer_header),
            })
        });
        watched.map(Client)
    }

    /// Returns the session for the files as they are now.
    pub fn session(&self) -> Arc<Session> {
        self.0.get()
    }
}

fn client_certificate(files: &mut Files, chain: &Path, key: &Path) -> Result<ClientCert, FileError> {
    let chain = Pem::read(files, chain)?.certificates()?;
    let key = Pem::read(files, key)?;
    // ureq would find a mismatch only when it connects.
    rustls::sign::CertifiedKey::from_der(chain.clone(), key.key()?, &provider())
        .map_err(|cause| key.key_error(cause))?;
    let private = PrivateKey::from_pem(key.text.as_bytes()).map_err(|_| FileError::new(&key.path, "expected a key"))?;
    Ok(ClientCert::new_with_certs(&to_ureq(&chain), private))
}

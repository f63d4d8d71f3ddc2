//! Builds the server's TLS settings from the `tls_server_config` section of a web config file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::{NamedGroup, RootCertStore, ServerConfig};
use serde::Deserialize;

use super::pem::Pem;
use super::verifier::Verifier;
use super::watched::{FileError, Files};

/// The `tls_server_config` section as it is written.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Section {
    cert: Option<String>,
    cert_file: Option<PathBuf>,
    key: Option<String>,
    key_file: Option<PathBuf>,
    client_ca: Option<String>,
    client_ca_file: Option<PathBuf>,
    client_auth_type: Option<ClientAuth>,
    client_allowed_sans: Option<Vec<String>>,
    min_version: Option<Version>,
    max_version: Option<Version>,
    cipher_suites: Option<Vec<String>>,
    prefer_server_cipher_suites: Option<bool>,
    curve_preferences: Option<Vec<Curve>>,
}

/// The values of `client_auth_type`, which have the names that Go gives them.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum ClientAuth {
    #[default]
    #[serde(rename = "NoClientCert", alias = "")]
    None,
    #[serde(rename = "RequestClientCert")]
    Request,
    #[serde(rename = "RequireAnyClientCert", alias = "RequireClientCert")]
    RequireAny,
    #[serde(rename = "VerifyClientCertIfGiven")]
    VerifyIfGiven,
    #[serde(rename = "RequireAndVerifyClientCert")]
    RequireAndVerify,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Version {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Curve {
    CurveP256,
    CurveP384,
    CurveP521,
    X25519,
    #[serde(rename = "X25519MLKEM768")]
    Hybrid,
}

/// Returns the cryptography that every TLS connection uses, which is ring's.
#[allow(deprecated, reason = "the other provider would be a second one in the program, and needs a C build")]
/// Returns the cryptography that both the server and the client use.
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn section_error(path: &Path, cause: &str) -> FileError {
    FileError::new(path, format!("tls_server_config: {cause}"))
}

/// Reads the PEM that is given either inline as `key` or in the file `key_file`, which is relative to the web config
/// at `path`. An empty value counts as none.
fn read_pem(
    files: &mut Files,
    path: &Path,
    key: &str,
    inline: Option<&str>,
    file: Option<&Path>,
) -> Result<Option<Pem>, FileError> {
    let inline = inline.filter(|text| !text.is_empty());
    let file = file.filter(|file| !file.as_os_str().is_empty());
    match (inline, file) {
        (Some(_), Some(_)) => Err(section_error(path, &format!("give {key} or {key}_file, and not both"))),
        (Some(text), None) => Ok(Some(Pem { path: path.to_owned(), text: text.to_owned() })),
        (None, Some(file)) => Pem::read(files, &path.parent().unwrap_or(path).join(file)).map(Some),
        (None, None) => Ok(None),
    }
}

impl Section {
    /// Returns the TLS settings, or `None` if the section is empty. `path` is that of the web config.
    pub fn build(&self, files: &mut Files, path: &Path) -> Result<Option<Arc<ServerConfig>>, FileError> {
        if *self == Section::default() {
            return Ok(None);
        }
        let invalid = |cause: &str| section_error(path, cause);
        let chain = read_pem(files, path, "cert", self.cert.as_deref(), self.cert_file.as_deref())?
            .ok_or_else(|| invalid("cert_file is missing"))?;
        let key = read_pem(files, path, "key", self.key.as_deref(), self.key_file.as_deref())?
            .ok_or_else(|| invalid("key_file is missing"))?;
        let client_ca = read_pem(files, path, "client_ca", self.client_ca.as_deref(), self.client_ca_file.as_deref())?;

        let versions = self.versions().map_err(invalid)?;
        let provider = Arc::new(self.provider().map_err(invalid)?);
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(|cause| invalid(&cause.to_string()))?;
        let builder = match self.client_verifier(client_ca, &provider, path)? {
            Some(verifier) => builder.with_client_cert_verifier(Arc::new(verifier)),
            None => builder.with_no_client_auth(),
        };

        let mut config =
            builder.with_single_cert(chain.certificates()?, key.key()?).map_err(|cause| key.key_error(cause))?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Some(config.into()))
    }

    fn versions(&self) -> Result<Vec<&'static rustls::SupportedProtocolVersion>, &'static str> {
        let allowed = self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13);
        let mut versions = Vec::new();
        if allowed.contains(&Version::Tls13) {
            versions.push(&rustls::version::TLS13);
        }
        if allowed.contains(&Version::Tls12) {
            versions.push(&rustls::version::TLS12);
        }
        if versions.is_empty() {
            return Err("min_version and max_version allow neither TLS12 nor TLS13");
        }
        Ok(versions)
    }

    /// Returns the check of client certificates, or `None` if clients are not asked for one.
    fn client_verifier(
        &self,
        client_ca: Option<Pem>,
        provider: &Arc<CryptoProvider>,
        path: &Path,
    ) -> Result<Option<Verifier>, FileError> {
        let invalid = |cause: &str| section_error(path, cause);
        let mode = self.client_auth_type.unwrap_or_default();
        let verifies = matches!(mode, ClientAuth::VerifyIfGiven | ClientAuth::RequireAndVerify);
        let names = self.client_allowed_sans.clone().unwrap_or_default();
        if names.iter().any(|name| name.contains('@') && !name.contains("://")) {
            return Err(invalid("client_allowed_sans takes DNS names, IP addresses and URIs, and no mail address"));
        }
        if client_ca.is_some() && mode == ClientAuth::None {
            return Err(invalid("client_ca_file needs a client_auth_type"));
        }
        if client_ca.is_none() && verifies {
            return Err(invalid("this client_auth_type needs client_ca_file"));
        }
        if !verifies && !names.is_empty() {
            return Err(invalid("client_allowed_sans means nothing without RequireAndVerifyClientCert"));
        }
        if mode == ClientAuth::None {
            return Ok(None);
        }

        let authority = match client_ca {
            Some(pem) if verifies => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(pem.certificates()?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
                Some(verifier.map_err(|_| FileError::new(&pem.path, "none of its certificates can be read"))?)
            }
            _ => None,
        };
        let mandatory = matches!(mode, ClientAuth::RequireAny | ClientAuth::RequireAndVerify) || !names.is_empty();
        Ok(Some(Verifier { mandatory, authority, names, algorithms: provider.signature_verification_algorithms }))
    }

    /// Narrows the cipher suites and curves to those listed. A list may also name some that are not supported, since
    /// leaving those out only makes it stricter.
    fn provider(&self) -> Result<CryptoProvider, &'static str> {
        let mut provider = provider();
        if let Some(names) = self.cipher_suites.as_ref().filter(|names| !names.is_empty()) {
            // As in Go, the suites of TLS 1.3 cannot be chosen.
            let is_listed = |suite: &str| names.iter().any(|name| name == suite || format!("{name}_SHA256") == suite);
            provider
                .cipher_suites
                .retain(|suite| suite.tls13().is_some() || suite.suite().as_str().is_some_and(is_listed));
            if provider.cipher_suites.iter().all(|suite| suite.tls13().is_some())
                && self.min_version != Some(Version::Tls13)
            {
                return Err("cipher_suites has none that is supported: ECDHE with AES-GCM or ChaCha20-Poly1305");
            }
        }
        if let Some(curves) = self.curve_preferences.as_ref().filter(|curves| !curves.is_empty()) {
            let groups = curves.iter().filter_map(|curve| match curve {
                Curve::CurveP256 => Some(NamedGroup::secp256r1),
                Curve::CurveP384 => Some(NamedGroup::secp384r1),
                Curve::X25519 => Some(NamedGroup::X25519),
                Curve::CurveP521 | Curve::Hybrid => None,
            });
            let supported = provider.kx_groups;
            provider.kx_groups =
                groups.filter_map(|name| supported.iter().find(|group| group.name() == name).copied()).collect();
            if provider.kx_groups.is_empty() {
                return Err("curve_preferences has none that is supported: X25519, CurveP256 or CurveP384");
            }
        }
        Ok(provider)
    }
}

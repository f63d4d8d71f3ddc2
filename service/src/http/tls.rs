//! A web config's `tls_server_config`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::{NamedGroup, RootCertStore, ServerConfig};
use serde::Deserialize;

use super::pem::Pem;
use super::verifier::Verifier;
use super::watched::{FileError, Files};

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
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Section {
    /// `None` if the section is empty. `path` is the web config's.
    pub fn build(&self, files: &mut Files, path: &Path) -> Result<Option<Arc<ServerConfig>>, FileError> {
        if *self == Section::default() {
            return Ok(None);
        }
        let wrong = |cause: &str| FileError::new(path, format!("tls_server_config: {cause}"));
        let mut pem = |key: &str, text: &Option<String>, file: &Option<PathBuf>| {
            let file = file.as_ref().filter(|own| !own.as_os_str().is_empty());
            match (text.as_ref().filter(|own| !own.is_empty()), file) {
                (Some(_), Some(_)) => Err(wrong(&format!("give {key} or {key}_file, and not both"))),
                (Some(text), None) => Ok(Some(Pem { path: path.to_owned(), text: text.clone() })),
                (None, file) => file.map(|own| Pem::read(files, &path.parent().unwrap_or(path).join(own))).transpose(),
            }
        };
        let chain = pem("cert", &self.cert, &self.cert_file)?.ok_or_else(|| wrong("cert_file is missing"))?;
        let key = pem("key", &self.key, &self.key_file)?.ok_or_else(|| wrong("key_file is missing"))?;
        let authority = pem("client_ca", &self.client_ca, &self.client_ca_file)?;

        let allowed = self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13);
        let spoken = [(Version::Tls13, &rustls::version::TLS13), (Version::Tls12, &rustls::version::TLS12)];
        let versions: Vec<_> = spoken.into_iter().filter(|own| allowed.contains(&own.0)).map(|own| own.1).collect();
        if versions.is_empty() {
            return Err(wrong("min_version and max_version allow neither TLS12 nor TLS13"));
        }
        let provider = Arc::new(self.provider().map_err(wrong)?);
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
        let builder = builder.map_err(|cause| wrong(&cause.to_string()))?;

        let mode = self.client_auth_type.unwrap_or_default();
        let verifies = matches!(mode, ClientAuth::VerifyIfGiven | ClientAuth::RequireAndVerify);
        let names = self.client_allowed_sans.clone().unwrap_or_default();
        if names.iter().any(|own| own.contains('@') && !own.contains("://")) {
            return Err(wrong("client_allowed_sans takes DNS names, IP addresses and URIs, and no mail address"));
        }
        let authority = match authority {
            Some(_) if mode == ClientAuth::None => return Err(wrong("client_ca_file needs a client_auth_type")),
            None if verifies => return Err(wrong("this client_auth_type needs client_ca_file")),
            _ if !verifies && !names.is_empty() => {
                return Err(wrong("client_allowed_sans means nothing without RequireAndVerifyClientCert"));
            }
            Some(pem) if verifies => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(pem.certificates()?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
                Some(verifier.map_err(|_| FileError::new(&pem.path, "none of its certificates can be read"))?)
            }
            _ => None,
        };
        let mandatory = matches!(mode, ClientAuth::RequireAny | ClientAuth::RequireAndVerify) || !names.is_empty();
        let algorithms = provider.signature_verification_algorithms;
        let builder = match mode {
            ClientAuth::None => builder.with_no_client_auth(),
            _ => builder.with_client_cert_verifier(Arc::new(Verifier { mandatory, authority, names, algorithms })),
        };
        let mut config = builder.with_single_cert(chain.certificates()?, key.key()?).map_err(|own| key.unfit(own))?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Some(config.into()))
    }

    /// A list may name more than is spoken here, since leaving some out only makes it stricter.
    fn provider(&self) -> Result<CryptoProvider, &'static str> {
        let mut provider = provider();
        if let Some(names) = self.cipher_suites.as_ref().filter(|own| !own.is_empty()) {
            // As in Go, TLS 1.3's cannot be chosen.
            let is_named = |name: &str| names.iter().any(|own| own == name || format!("{own}_SHA256") == name);
            provider.cipher_suites.retain(|own| own.tls13().is_some() || own.suite().as_str().is_some_and(is_named));
            if provider.cipher_suites.iter().all(|own| own.tls13().is_some())
                && self.min_version != Some(Version::Tls13)
            {
                return Err("cipher_suites has none that is supported: ECDHE with AES-GCM or ChaCha20-Poly1305");
            }
        }
        if let Some(curves) = self.curve_preferences.as_ref().filter(|own| !own.is_empty()) {
            let groups = curves.iter().filter_map(|curve| match curve {
                Curve::CurveP256 => Some(NamedGroup::secp256r1),
                Curve::CurveP384 => Some(NamedGroup::secp384r1),
                Curve::X25519 => Some(NamedGroup::X25519),
                Curve::CurveP521 | Curve::Hybrid => None,
            });
            let all = provider.kx_groups;
            provider.kx_groups = groups.filter_map(|name| all.iter().find(|own| own.name() == name).copied()).collect();
            if provider.kx_groups.is_empty() {
                return Err("curve_preferences has none that is supported: X25519, CurveP256 or CurveP384");
            }
        }
        Ok(provider)
    }
}

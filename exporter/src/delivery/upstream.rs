//! The aggregator that a node delivers to: its address, and the credentials for it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use gpuledger_service::http::client::{Client, Credentials};
use ureq::http::Uri;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The flags that name the aggregator and the credentials for it.
#[derive(clap::Args)]
pub struct UpstreamArgs {
    /// Deliver usage to the `gpuledger serve` at this URL, such as https://ledger.example.com:9410
    #[arg(long, value_name = "URL", env = "GPULEDGER_AGGREGATOR")]
    aggregator: Option<String>,
    /// Read this node's token for the aggregator from this file [default: the token in GPULEDGER_TOKEN]
    #[arg(long, value_name = "FILE", env = "GPULEDGER_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Trust the authorities in this file to sign the aggregator's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "GPULEDGER_AGGREGATOR_CA_FILE")]
    aggregator_ca_file: Option<PathBuf>,
    /// Present this client certificate if the aggregator asks for one
    #[arg(long, value_name = "FILE", env = "GPULEDGER_AGGREGATOR_CERT_FILE", requires = "aggregator_key_file")]
    aggregator_cert_file: Option<PathBuf>,
    /// Read the client certificate's private key from this file
    #[arg(long, value_name = "FILE", env = "GPULEDGER_AGGREGATOR_KEY_FILE", requires = "aggregator_cert_file")]
    aggregator_key_file: Option<PathBuf>,
}

impl UpstreamArgs {
    /// Returns the aggregator, or `None` if none is named.
    pub fn open(self) -> anyhow::Result<Option<Upstream>> {
        let credentials = Credentials {
            ca_file: self.aggregator_ca_file,
            identity: self.aggregator_cert_file.zip(self.aggregator_key_file),
            token_file: self.token_file,
            token: std::env::var("GPULEDGER_TOKEN").ok().filter(|token| !token.is_empty()),
        };
        self.aggregator.map(|url| Upstream::new(&url, credentials)).transpose()
    }
}

/// An aggregator's address, with an HTTP client that has the credentials for it.
pub struct Upstream {
    /// The URL has no trailing slash.
    pub(crate) url: String,
    pub(crate) client: Client,
}

impl Upstream {
    pub fn new(url: &str, credentials: Credentials) -> anyhow::Result<Upstream> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        // The error does not quote the URL, since that may hold a password.
        let uri = url.parse().ok().filter(is_http).context("--aggregator takes a URL such as http://127.0.0.1:9410")?;
        let with_tls = uri.scheme_str() == Some("https");
        let Credentials { ca_file, identity, token_file, token } = &credentials;
        ensure!(with_tls || (ca_file.is_none() && identity.is_none()), "certificates need an https:// --aggregator");
        let is_loopback = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if !with_tls && !is_loopback && (token_file.is_some() || token.is_some()) {
            tracing::warn!("--aggregator is not https, so the token crosses the network in the clear");
        }
        let client = Client::new(credentials, with_tls, REQUEST_TIMEOUT)?;
        Ok(Upstream { url: url.trim_end_matches('/').to_owned(), client })
    }
}

/// Shows the URL without any user name and password.
impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        write!(f, "{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
    }
}

//! The HTTP client that `openidconnect` calls the provider with. It follows no redirect and uses no proxy.

use std::time::Duration;

use gpuledger_model::config::Oidc;
use gpuledger_service::http::client::{Client, Credentials};
use openidconnect::{HttpRequest, HttpResponse, SyncHttpClient};

/// The time limit of one whole request.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum HttpError {
    #[error("{0} is not an https:// URL")]
    Insecure(String),
    #[error("{0} answers with a redirect, which is not followed")]
    Redirect(String),
    #[error("{url}: {cause}")]
    Transport { url: String, cause: ureq::Error },
}

pub(super) struct HttpClient {
    client: Client,
    pub settings: Oidc,
}

impl HttpClient {
    /// Fails if the file of certificate authorities cannot be used.
    pub fn new(settings: &Oidc) -> Result<HttpClient, String> {
        let credentials = Credentials { ca_file: settings.ca_file.clone(), ..Credentials::default() };
        let client = Client::new(credentials, true, TIMEOUT).map_err(|error| error.to_string())?;
        Ok(HttpClient { client, settings: settings.clone() })
    }

    /// Discovery names the provider's other addresses, and each of them must be as safe as the issuer's own.
    pub fn check_endpoint(&self, url: &str) -> Result<(), HttpError> {
        if self.settings.allows_endpoint(url) { Ok(()) } else { Err(HttpError::Insecure(url.to_owned())) }
    }
}

impl SyncHttpClient for HttpClient {
    type Error = HttpError;

    fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let url = request.uri().to_string();
        self.check_endpoint(&url)?;
        let failed = |cause| HttpError::Transport { url: url.clone(), cause };

        let session = self.client.session();
        let response =
            if request.body().is_empty() { session.agent.run(request.map(drop)) } else { session.agent.run(request) };
        let (head, mut body) = response.map_err(failed)?.into_parts();
        if head.status.is_redirection() {
            return Err(HttpError::Redirect(url));
        }
        let bytes = body.with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().map_err(failed)?;
        Ok(HttpResponse::from_parts(head, bytes))
    }
}

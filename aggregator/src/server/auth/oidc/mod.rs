//! Finds out who a person is from an OpenID provider, by the authorization code flow with PKCE.
//!
//! A sign-in is an [`Attempt`] that leaves with the browser and comes back with a code. The `provider` trades that code
//! for an [`Identity`]. Nothing here runs until somebody signs in, so a provider that is down affects nothing else.

mod attempt;
mod claims;
mod http;
mod provider;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use gpuledger_model::config::Oidc;
use gpuledger_model::text::printable;
use gpuledger_service::http::ApiError;
use gpuledger_service::http::rate::RateLimiter;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub(crate) use self::attempt::{ATTEMPT_LIFETIME_MS, Attempt, AttemptKey};
pub(crate) use self::claims::{Identity, MissingGroups};
use self::provider::Provider;
use crate::server::limits::{QUEUE_TIMEOUT, Rate};

/// The route at which a sign-in starts, relative to the web page's address.
pub(crate) const START_PATH: &str = "oidc-login";
/// The route to which the provider sends the browser back, relative to the web page's address.
const CALLBACK_PATH: &str = "oidc-callback";

/// How many sign-ins may wait for the provider at once. Each takes a thread, and reports and batches need threads too.
const MAX_PROVIDER_CALLS: usize = 8;
/// Anyone can make a sign-in fail, so failures must not be able to fill the log.
const FAILURE_LOG_RATE: Rate = Rate { per_second: 2, burst: 100 };
const MAX_LOGGED_CHARACTERS: usize = 500;

/// Why a sign-in failed. A text is for the log alone, since it may quote the provider.
pub(crate) enum SignInError {
    /// The browser came back with a state that was not made for it, or not lately.
    UnknownAttempt,
    /// The provider turned the person or the code down, or its answer failed a check.
    Refused(String),
    /// The provider cannot be reached or understood, or the client's own settings are at fault.
    Unavailable(String),
}

/// The server's side of signing in with a provider.
pub(crate) struct RelyingParty {
    pub attempt_key: AttemptKey,
    provider: Arc<Provider>,
    provider_calls: Arc<Semaphore>,
    failure_log: RateLimiter<()>,
}

impl Default for RelyingParty {
    fn default() -> Self {
        RelyingParty {
            attempt_key: AttemptKey::random(),
            provider: Arc::default(),
            provider_calls: Semaphore::new(MAX_PROVIDER_CALLS).into(),
            failure_log: FAILURE_LOG_RATE.limiter(),
        }
    }
}

impl RelyingParty {
    /// Returns the provider's page that the browser is sent to. `asks_again` makes the provider ask who is there, even
    /// if it already knows.
    pub async fn authorization_url(
        &self,
        settings: &Oidc,
        attempt: Attempt,
        state: String,
        asks_again: bool,
    ) -> Result<String, SignInError> {
        let settings = settings.clone();
        self.call(move |provider| provider.authorization_url(&settings, &attempt, state, asks_again)).await
    }

    /// Trades the code that the browser has brought back for the person's identity.
    pub async fn identity(&self, settings: &Oidc, attempt: Attempt, code: String) -> Result<Identity, SignInError> {
        let settings = settings.clone();
        self.call(move |provider| provider.identity(&settings, &attempt, &code)).await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Provider) -> Result<T, SignInError> + Send + 'static,
    ) -> Result<T, SignInError> {
        let Ok(Ok(permit)) = timeout(QUEUE_TIMEOUT, self.provider_calls.clone().acquire_owned()).await else {
            return Err(SignInError::Unavailable("too many sign-ins are waiting for the provider".to_owned()));
        };
        let provider = self.provider.clone();
        let task = spawn_blocking(move || {
            // The task holds the permit, because it goes on when the browser hangs up.
            let _permit = permit;
            work(&provider)
        });
        task.await.map_err(|panic| SignInError::Unavailable(panic.to_string()))?
    }

    /// Logs a failure with its cause, and returns what the visitor is told of it.
    pub fn report(&self, error: &SignInError, address: IpAddr) -> ApiError {
        let (status, message, cause) = match error {
            SignInError::UnknownAttempt => (
                StatusCode::UNAUTHORIZED,
                "this sign-in has expired, or was started in another browser; allow cookies, and sign in again",
                "its state was not made for that browser, or has expired",
            ),
            SignInError::Refused(cause) => (
                StatusCode::UNAUTHORIZED,
                "your organisation's sign-in did not confirm who you are; try again, or ask the fleet's operators",
                cause.as_str(),
            ),
            SignInError::Unavailable(cause) => (
                StatusCode::BAD_GATEWAY,
                "your organisation's sign-in cannot be used now, and the aggregator's log says why; tokens still work",
                cause.as_str(),
            ),
        };
        if self.failure_log.admits((), Instant::now()) {
            tracing::warn!("a sign-in from {address} failed: {}", for_log(cause));
        }
        ApiError::new(status, message)
    }
}

/// Makes a text from outside fit one line of the log.
pub(crate) fn for_log(text: &str) -> String {
    printable(&text.chars().take(MAX_LOGGED_CHARACTERS).collect::<String>())
}

//! The `Authorization` header, and basic authentication against bcrypt hashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use gpuledger_model::ids::Digest;
use tokio::sync::Semaphore;

use super::ApiError;
use crate::threads::lock;

/// The `WWW-Authenticate` header that asks for a user name and a password.
pub const BASIC_CHALLENGE: HeaderValue = HeaderValue::from_static("Basic realm=\"gpuledger\", charset=\"UTF-8\"");

/// Checking a password takes a core for much of a second, so only one is checked at a time.
static CHECK_PERMITS: Semaphore = Semaphore::const_new(1);
/// Only this many checks may be running or waiting.
static QUEUE_PERMITS: Semaphore = Semaphore::const_new(32);
const MAX_CACHED_FAILURES: usize = 256;

/// The content of an `Authorization` header.
pub enum Credential {
    Bearer(String),
    /// The bytes of `USER:PASSWORD`.
    Basic(Vec<u8>),
    Unreadable,
}

impl Credential {
    /// Returns `None` if there is no `Authorization` header.
    pub fn from_headers(headers: &HeaderMap) -> Option<Credential> {
        let text = headers.get(header::AUTHORIZATION)?.to_str().unwrap_or_default();
        let (scheme, value) = text.split_once(' ').unwrap_or_default();
        Some(match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Credential::Bearer(value.trim().to_owned()),
            "basic" => BASE64_STANDARD.decode(value.trim()).map_or(Credential::Unreadable, Credential::Basic),
            _ => Credential::Unreadable,
        })
    }
}

/// The users of a web config, with their password hashes.
#[derive(Default)]
pub struct Users {
    hashes: BTreeMap<String, String>,
    /// The results of earlier checks, by the digest of `USER:PASSWORD`.
    cache: Mutex<HashMap<Digest, bool>>,
}

fn is_bcrypt_hash(text: &str) -> bool {
    text.parse::<bcrypt::HashParts>().is_ok_and(|parts| (4..=31).contains(&parts.get_cost()))
}

impl Users {
    pub(crate) fn new(hashes: BTreeMap<String, String>) -> Result<Users, String> {
        match hashes.iter().find(|(_, hash)| !is_bcrypt_hash(hash)) {
            Some((name, _)) => Err(format!(
                "basic_auth_users: the value for {name:?} is not a bcrypt hash; `htpasswd -nBC 10 NAME` makes one"
            )),
            None => Ok(Users { hashes, cache: Mutex::default() }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Returns the user's name if `pair`, which is `USER:PASSWORD`, has the right password. It fails if too many
    /// checks are waiting.
    pub async fn check(&self, pair: &[u8]) -> Result<Option<&str>, ApiError> {
        let Some(colon) = pair.iter().position(|&byte| byte == b':') else { return Ok(None) };
        let user = str::from_utf8(&pair[..colon]).ok().and_then(|name| self.hashes.get_key_value(name));
        // An unknown name costs as much as a known one, so that the time taken does not tell them apart.
        let Some((name, hash)) = user.or(self.hashes.first_key_value()) else { return Ok(None) };

        let key = Digest::sha256(pair);
        let cached = || lock(&self.cache).get(&key).map(|is_valid| is_valid.then_some(name.as_str()));
        if let Some(answer) = cached() {
            return Ok(answer);
        }
        let busy = || ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many passwords are waiting to be checked");
        let _queue_permit = QUEUE_PERMITS.try_acquire().map_err(|_| busy())?;
        let check_permit = CHECK_PERMITS.acquire().await.map_err(|_| busy())?;
        // Another request may have checked the same password during the wait.
        if let Some(answer) = cached() {
            return Ok(answer);
        }

        let password = pair[colon + 1..].to_vec();
        let hash = hash.clone();
        let verified = tokio::task::spawn_blocking(move || {
            // Hold the permit until the check ends, even if the client disconnects.
            let _permit = check_permit;
            bcrypt::verify(password, &hash)
        })
        .await;
        let is_valid = user.is_some() && matches!(verified, Ok(Ok(true)));

        let mut cache = lock(&self.cache);
        if cache.len() >= self.hashes.len() + MAX_CACHED_FAILURES {
            cache.retain(|_, is_valid| *is_valid);
        }
        cache.insert(key, is_valid);
        Ok(is_valid.then_some(name))
    }
}

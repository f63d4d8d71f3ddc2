//! The `Authorization` header, and basic authentication against bcrypt hashes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use gpuledger_model::ids::Digest;
use tokio::sync::Semaphore;

use super::Refusal;

pub const BASIC_CHALLENGE: HeaderValue = HeaderValue::from_static("Basic realm=\"gpuledger\", charset=\"UTF-8\"");

/// A check takes a core for a good part of a second, so guesses get one core and a short queue.
static CHECKING: Semaphore = Semaphore::const_new(1);
static WAITING: Semaphore = Semaphore::const_new(32);
const MOST_REMEMBERED_FAILURES: usize = 256;

pub enum Credential {
    Bearer(String),
    /// `USER:PASSWORD`
    Basic(Vec<u8>),
    Unreadable,
}

impl Credential {
    pub fn of(headers: &HeaderMap) -> Option<Credential> {
        let text = headers.get(header::AUTHORIZATION)?.to_str().unwrap_or_default();
        let (scheme, value) = text.split_once(' ').unwrap_or_default();
        Some(match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Credential::Bearer(value.trim().to_owned()),
            "basic" => BASE64_STANDARD.decode(value.trim()).map_or(Credential::Unreadable, Credential::Basic),
            _ => Credential::Unreadable,
        })
    }
}

#[derive(Default)]
pub struct Users {
    hashes: BTreeMap<String, String>,
    checked: Mutex<HashMap<Digest, bool>>,
}

impl Users {
    pub(crate) fn new(hashes: BTreeMap<String, String>) -> Result<Users, String> {
        let is_hash = |own: &str| own.parse::<bcrypt::HashParts>().is_ok_and(|own| (4..=31).contains(&own.get_cost()));
        match hashes.iter().find(|own| !is_hash(own.1)) {
            Some((name, _)) => Err(format!(
                "basic_auth_users: the value for {name:?} is not a bcrypt hash; `htpasswd -nBC 10 NAME` makes one"
            )),
            None => Ok(Users { hashes, checked: Mutex::default() }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// The user's name, if `pair` has its password.
    pub async fn check(&self, pair: &[u8]) -> Result<Option<&str>, Refusal> {
        let Some(colon) = pair.iter().position(|&own| own == b':') else { return Ok(None) };
        let user = str::from_utf8(&pair[..colon]).ok().and_then(|name| self.hashes.get_key_value(name));
        // An unknown name costs as much as a known one, so that the time taken does not tell them apart.
        let Some((name, hash)) = user.or(self.hashes.first_key_value()) else { return Ok(None) };
        let (key, checked) = (Digest::of(pair), || self.checked.lock().unwrap_or_else(PoisonError::into_inner));
        let remembered = || checked().get(&key).map(|fits| fits.then_some(name.as_str()));
        if let Some(answer) = remembered() {
            return Ok(answer);
        }
        let busy = || Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many passwords wait to be checked");
        let _place = WAITING.try_acquire().map_err(|_| busy())?;
        let turn = CHECKING.acquire().await.map_err(|_| busy())?;
        if let Some(answer) = remembered() {
            return Ok(answer);
        }
        let (password, hash) = (pair[colon + 1..].to_vec(), hash.clone());
        // The turn goes along, or a client that hangs up would give it back while the core is still taken.
        let matches = tokio::task::spawn_blocking(move || (bcrypt::verify(password, &hash), drop(turn)).0).await;
        let fits = user.is_some() && matches!(matches, Ok(Ok(true)));
        let mut checked = checked();
        if checked.len() >= self.hashes.len() + MOST_REMEMBERED_FAILURES {
            checked.retain(|_, fits| *fits);
        }
        checked.insert(key, fits);
        Ok(fits.then_some(name))
    }
}

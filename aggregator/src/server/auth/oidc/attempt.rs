//! A sign-in that is under way.
//!
//! The server keeps nothing for it, so visitors cannot fill its memory or push one another's attempts out. The attempt
//! is encrypted into the `state` parameter instead, and opens only together with a cookie of the browser that began it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use openidconnect::{Nonce, PkceCodeChallenge};
use ring::aead::{self, Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, UnboundKey};
use ring::error::Unspecified;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How long a person has to sign in at the provider.
pub(crate) const ATTEMPT_LIFETIME_MS: i64 = 15 * 60_000;

/// What the end of a sign-in must know of its start.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attempt {
    /// The view to return to, relative to the web page's address.
    pub next: String,
    pub(super) nonce: String,
    pub(super) pkce_verifier: String,
    expires_ms: i64,
}

impl Attempt {
    pub fn new(next: String, now: Timestamp) -> Attempt {
        let (_, pkce_verifier) = PkceCodeChallenge::new_random_sha256();
        Attempt {
            next,
            nonce: Nonce::new_random().secret().clone(),
            pkce_verifier: pkce_verifier.into_secret(),
            expires_ms: now.0 + ATTEMPT_LIFETIME_MS,
        }
    }
}

/// The key that attempts are encrypted with. It lasts as long as the process.
pub(crate) struct AttemptKey(String);

impl AttemptKey {
    pub fn random() -> AttemptKey {
        AttemptKey(format!("{}{}", Uuid::new_v4(), Uuid::new_v4()))
    }

    /// The issuer is part of the key, so that a code is never sent to a provider that a reload has put in its place.
    fn cipher(&self, issuer: &str) -> Result<LessSafeKey, Unspecified> {
        let key = Digest::sha256(format!("{} {issuer}", self.0).as_bytes());
        UnboundKey::new(&CHACHA20_POLY1305, &key.0).map(LessSafeKey::new)
    }

    /// Returns the `state` of an attempt by the browser that has the cookie `browser`.
    pub fn seal(&self, attempt: &Attempt, issuer: &str, browser: &str) -> Result<String, Unspecified> {
        let nonce: [u8; NONCE_LEN] = ring::rand::generate(&ring::rand::SystemRandom::new())?.expose();
        let mut bytes = serde_json::to_vec(attempt).map_err(|_| Unspecified)?;
        let cipher = self.cipher(issuer)?;
        cipher.seal_in_place_append_tag(aead::Nonce::assume_unique_for_key(nonce), Aad::from(browser), &mut bytes)?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([nonce.as_slice(), &bytes].concat()))
    }

    /// Returns the attempt in `state`, if it was sealed for this issuer and this browser and has not expired.
    pub fn open(&self, state: &str, issuer: &str, browser: &str, now: Timestamp) -> Option<Attempt> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(state).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = aead::Nonce::assume_unique_for_key(*nonce);
        let json = self.cipher(issuer).ok()?.open_in_place(nonce, Aad::from(browser), sealed).ok()?;
        let attempt: Attempt = serde_json::from_slice(json).ok()?;
        (now.0 < attempt.expires_ms).then_some(attempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_opens_only_for_its_server_issuer_and_browser_and_for_a_quarter_of_an_hour() {
        let key = AttemptKey::random();
        let state = key.seal(&Attempt::new("tenants".into(), Timestamp(0)), "issuer", "browser").unwrap();
        let next = |key: &AttemptKey, issuer, browser, now_ms| {
            key.open(&state, issuer, browser, Timestamp(now_ms)).map(|attempt| attempt.next)
        };

        assert_eq!(next(&key, "issuer", "browser", 899_999).as_deref(), Some("tenants"));
        assert_eq!(next(&key, "issuer", "browser", 900_000), None);
        assert_eq!(next(&key, "issuer", "other", 0), None);
        assert_eq!(next(&key, "other", "browser", 0), None);
        assert_eq!(next(&AttemptKey::random(), "issuer", "browser", 0), None);
    }
}

//! The sessions of browsers that have signed in.
//!
//! A session's cookie is a random value that stands for a token or a person, and holds no other secret. The token's
//! state, or what the person's groups allow, is checked at every request. Sessions are kept only in memory, so a restart
//! signs everyone out.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::{HeaderMap, header};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{HOUR_MS, Timestamp};

use super::PersonSession;

pub(crate) const COOKIE_NAME: &str = "gpuledger_session";
pub(crate) const SESSION_LIFETIME_MS: i64 = 12 * HOUR_MS;
/// When a token or a person has this many sessions, a new one ends the oldest.
const MAX_SESSIONS_PER_OWNER: usize = 1_000;

struct Session {
    /// The id of the token or of the person.
    owner: String,
    person: Option<PersonSession>,
    expires: Timestamp,
}

/// All sessions, each under the hash of its cookie.
#[derive(Default)]
pub(crate) struct Sessions {
    by_cookie_hash: Mutex<HashMap<Digest, Session>>,
}

impl Sessions {
    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, Session>> {
        self.by_cookie_hash.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(&self, cookie: &str, token_id: &str, now: Timestamp) {
        let session = Session { owner: token_id.to_owned(), person: None, expires: now + SESSION_LIFETIME_MS };
        self.insert(cookie, session, now);
    }

    pub fn start_for_person(&self, cookie: &str, person: PersonSession, expires: Timestamp, now: Timestamp) {
        self.insert(cookie, Session { owner: person.id.clone(), person: Some(person), expires }, now);
    }

    fn insert(&self, cookie: &str, new_session: Session, now: Timestamp) {
        let mut sessions = self.lock();
        sessions.retain(|_, session| session.expires > now);

        let of_owner = || sessions.iter().filter(|(_, session)| session.owner == new_session.owner);
        if of_owner().count() >= MAX_SESSIONS_PER_OWNER {
            let oldest = of_owner().min_by_key(|(_, session)| session.expires).map(|(&hash, _)| hash);
            if let Some(hash) = oldest {
                sessions.remove(&hash);
            }
        }

        sessions.insert(Digest::sha256(cookie.as_bytes()), new_session);
    }

    /// Ends every session whose cookie is in `headers`.
    pub fn end(&self, headers: &HeaderMap) {
        for hash in cookie_hashes(headers) {
            self.lock().remove(&hash);
        }
    }

    /// Returns the id of the token that the browser signed in with, if its session has not expired.
    pub fn token_id(&self, headers: &HeaderMap, now: Timestamp) -> Option<String> {
        cookie_hashes(headers).find_map(|hash| {
            let sessions = self.lock();
            let session = sessions.get(&hash)?;
            (session.expires > now && session.person.is_none()).then(|| session.owner.clone())
        })
    }

    /// Calls `visit` with the person who has signed in on the browser, if their session has not expired.
    pub fn with_person<T>(
        &self,
        headers: &HeaderMap,
        now: Timestamp,
        visit: impl Fn(&mut PersonSession) -> T,
    ) -> Option<T> {
        cookie_hashes(headers).find_map(|hash| {
            let mut sessions = self.lock();
            let session = sessions.get_mut(&hash).filter(|session| session.expires > now)?;
            session.person.as_mut().map(&visit)
        })
    }
}

/// Returns the value of each cookie that has this name.
pub(crate) fn cookie_values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let cookies = lines.flat_map(|line| line.split(';'));
    cookies.filter_map(move |cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
}

fn cookie_hashes(headers: &HeaderMap) -> impl Iterator<Item = Digest> {
    cookie_values(headers, COOKIE_NAME).map(|value| Digest::sha256(value.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_when_it_expires_or_when_its_token_has_too_many() {
        let sessions = Sessions::default();
        let token_id = |cookie: &str, now_ms| {
            let line = format!("a=b; {COOKIE_NAME}={cookie}");
            let headers = HeaderMap::from_iter([(header::COOKIE, line.parse().unwrap())]);
            sessions.token_id(&headers, Timestamp(now_ms))
        };

        sessions.start("first", "a", Timestamp(0));
        for number in 0..=MAX_SESSIONS_PER_OWNER {
            sessions.start(&number.to_string(), "b", Timestamp(number as i64 + 1));
        }

        assert_eq!(token_id("first", SESSION_LIFETIME_MS - 1), Some("a".into()));
        assert_eq!(token_id("first", SESSION_LIFETIME_MS), None);
        assert_eq!(token_id("0", 2_000), None);
        assert_eq!(token_id("1", 2_000), Some("b".into()));
    }
}

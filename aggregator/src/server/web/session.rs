//! A browser's sign-in. Its cookie names a token, whose state is checked at every request, and holds no secret of it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_service::http::Refusal;

use crate::access::{Need, Secret};
use crate::server::api::call::{Call, failure};
use crate::server::api::gate::valid_token;
use crate::server::api::route::Reply;

const COOKIE: &str = "gpuledger_session";
const LIFE_MS: i64 = 12 * HOUR_MS;
/// Beyond this, a token's oldest sign-in ends.
const MOST_FOR_A_TOKEN: usize = 1_000;

/// By the hash of the cookie: the token's id, and the end. A restart signs everyone out.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<Digest, (String, Timestamp)>>);

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = Digest> {
    let pairs =
        headers.get_all(header::COOKIE).iter().filter_map(|own| own.to_str().ok()).flat_map(|own| own.split(';'));
    pairs.filter_map(|own| own.trim().strip_prefix(COOKIE)?.strip_prefix('=')).map(|own| Digest::of(own.as_bytes()))
}

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<Digest, (String, Timestamp)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self, cookie: &str, token_id: &str, now: Timestamp) {
        let mut all = self.all();
        all.retain(|_, own| own.1 > now);
        let own: Vec<_> = all.iter().filter(|own| own.1.0 == token_id).map(|(&key, own)| (own.1, key)).collect();
        if let Some((_, oldest)) = own.iter().min_by_key(|own| own.0).filter(|_| own.len() >= MOST_FOR_A_TOKEN) {
            all.remove(oldest);
        }
        all.insert(Digest::of(cookie.as_bytes()), (token_id.to_owned(), now + LIFE_MS));
    }

    pub fn token_id(&self, headers: &HeaderMap, now: Timestamp) -> Option<String> {
        cookies(headers).find_map(|key| self.all().get(&key).filter(|own| own.1 > now).map(|own| own.0.clone()))
    }
}

fn home(call: &Call, value: &str, life_ms: i64) -> Reply {
    let behind_tls = call.with_tls || call.headers.get("x-forwarded-proto").is_some_and(|own| own == "https");
    let secure = if behind_tls { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={value}; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life_ms / 1_000);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(".")).into_response())
}

pub(crate) fn sign_in(call: &Call) -> Reply {
    let refuse = |cause: &str| Refusal::new(StatusCode::UNAUTHORIZED, cause);
    if call.headers.get("sec-fetch-site").is_some_and(|own| own != "same-origin") {
        return Err(refuse("sign in on this page, and not from another site"));
    }
    let secret = form_urlencoded::parse(&call.body).find(|own| own.0 == "token").unwrap_or_default().1;
    let token = valid_token(&call.store().tokens(), secret.trim(), call.now)?;
    if !Need::ReadOwn.roles().contains(&token.grant.role) {
        return Err(refuse("a node's token reads nothing"));
    }
    let cookie = Secret::random().map_err(failure)?.reveal();
    call.api.sessions.start(&cookie, &token.id, call.now);
    home(call, &cookie, LIFE_MS)
}

pub(crate) fn sign_out(call: &Call) -> Reply {
    cookies(&call.headers).for_each(|key| drop(call.api.sessions.all().remove(&key)));
    home(call, "", 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_ends_with_its_time_or_when_its_own_token_has_too_many() {
        let sessions = Sessions::default();
        let id = |cookie: &str, now| {
            let headers = HeaderMap::from_iter([(header::COOKIE, format!("a=b; {COOKIE}={cookie}").parse().unwrap())]);
            sessions.token_id(&headers, Timestamp(now))
        };
        sessions.start("first", "a", Timestamp(0));
        (0..=MOST_FOR_A_TOKEN).for_each(|at| sessions.start(&at.to_string(), "b", Timestamp(at as i64 + 1)));
        assert_eq!([id("first", LIFE_MS - 1), id("first", LIFE_MS)], [Some("a".into()), None]);
        assert_eq!([id("0", 2_000), id("1", 2_000)], [None, Some("b".into())]);
    }
}

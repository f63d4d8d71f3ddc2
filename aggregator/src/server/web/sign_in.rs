//! The handlers with which a browser signs in with a token and signs out, and the view that it returns to.

use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::page::url;
use crate::access::Secret;
use crate::server::auth::gate::{find_valid_token, unauthorized};
use crate::server::auth::oidc::for_log;
use crate::server::auth::session::{COOKIE_NAME, SESSION_LIFETIME_MS};
use crate::server::auth::{Caller, Permission};
use crate::server::limits::BufferedBody;
use crate::server::request::{Query, Repeated, Reply, RequestContext, internal_error};
use crate::server::routing::table::is_view;

/// A longer link loses its parameters on the way through a sign-in, because providers limit the length of a state.
const MAX_RETURN_BYTES: usize = 1_024;

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInForm {
    token: Repeated<String>,
}

/// The query of the form's action.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SignInParams {
    /// The view to return to.
    next: Repeated<String>,
}

pub(crate) async fn sign_in(
    context: RequestContext,
    headers: HeaderMap,
    Query(params): Query<SignInParams>,
    body: BufferedBody,
) -> Reply<Response> {
    Reply::new(start_session(&context, &headers, params.next.first_or_empty(), &body.bytes))
}

fn start_session(context: &RequestContext, headers: &HeaderMap, next: &str, body: &[u8]) -> Result<Response, ApiError> {
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Err(unauthorized("sign in on this page, and not from another site"));
    }

    let form: SignInForm = serde_html_form::from_bytes(body).unwrap_or_default();
    let token = find_valid_token(&context.ledger().tokens(), form.token.first_or_empty().trim(), context.now)?;
    if !Permission::ReadOwn.is_granted_to(token.grant.role) {
        return Err(unauthorized(format!("a {} token reads nothing on this page", <&str>::from(token.grant.role))));
    }

    let cookie = Secret::random().map_err(internal_error)?.reveal();
    context.server.sessions.end(headers);
    context.server.sessions.start(&cookie, &token.id, context.now);
    Ok(redirect_with_cookie(context, headers, &own_view(next), &cookie, SESSION_LIFETIME_MS))
}

pub(crate) async fn sign_out(context: RequestContext, headers: HeaderMap) -> Response {
    if let Caller::Person(person) = &context.caller {
        let name = for_log(person.token.grant.name.as_deref().unwrap_or_default());
        tracing::info!("{name} signed out from {}", context.address);
    }
    context.server.sessions.end(&headers);
    redirect_with_cookie(&context, &headers, "", "", 0)
}

/// Sets the session cookie, and sends the browser to `view`.
fn redirect_with_cookie(
    context: &RequestContext,
    headers: &HeaderMap,
    view: &str,
    value: &str,
    lifetime_ms: i64,
) -> Response {
    let is_behind_tls_proxy = headers.get("x-forwarded-proto").is_some_and(|protocol| protocol == "https");
    let cookie = cookie_line(COOKIE_NAME, value, lifetime_ms, context.has_tls || is_behind_tls_proxy);
    ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("./{view}"))).into_response()
}

/// Builds a `Set-Cookie` line. With `SameSite=Strict`, a browser would not send the cookie on its way back from a
/// provider, or when it follows a link in a mail.
pub(super) fn cookie_line(name: &str, value: &str, lifetime_ms: i64, is_secure: bool) -> String {
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{name}={value}; Max-Age={}; HttpOnly; SameSite=Lax{secure}", lifetime_ms / 1_000)
}

/// Returns `link` with its query encoded anew if it leads to one of the views, and else the link to the overview, which
/// is empty. Both are relative to the web page's address.
pub(super) fn own_view(link: &str) -> String {
    let (path, query) = link.split_once('?').unwrap_or((link, ""));
    if !is_view(path) {
        return String::new();
    }
    let params: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let link = url(path, params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    if link.len() > MAX_RETURN_BYTES { path.to_owned() } else { link.trim_end_matches('?').to_owned() }
}

/// Returns the view that a refused request was for, or that it was a step of signing in to.
pub(super) fn view_to_return_to(uri: &Uri) -> String {
    let query = uri.query().unwrap_or_default();
    match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "next") {
        Some((_, next)) => own_view(&next),
        None => own_view(&format!("{}?{query}", uri.path().trim_start_matches('/'))),
    }
}

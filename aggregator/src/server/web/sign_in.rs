//! The handlers with which a browser signs in and out.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use gpuledger_service::http::ApiError;
use serde::Deserialize;

use crate::access::Secret;
use crate::server::auth::Permission;
use crate::server::auth::gate::{find_valid_token, unauthorized};
use crate::server::auth::session::{COOKIE_NAME, SESSION_LIFETIME_MS};
use crate::server::limits::BufferedBody;
use crate::server::request::{Repeated, Reply, RequestContext, internal_error};

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInForm {
    token: Repeated<String>,
}

pub(crate) async fn sign_in(context: RequestContext, headers: HeaderMap, body: BufferedBody) -> Reply<Response> {
    Reply::new(start_session(&context, &headers, &body.bytes))
}

fn start_session(context: &RequestContext, headers: &HeaderMap, body: &[u8]) -> Result<Response, ApiError> {
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Err(unauthorized("sign in on this page, and not from another site"));
    }

    let form: SignInForm = serde_html_form::from_bytes(body).unwrap_or_default();
    let token = find_valid_token(&context.ledger().tokens(), form.token.first_or_empty().trim(), context.now)?;
    if !Permission::ReadOwn.is_granted_to(token.grant.role) {
        return Err(unauthorized("a node's token reads nothing"));
    }

    let cookie = Secret::random().map_err(internal_error)?.reveal();
    context.server.sessions.start(&cookie, &token.id, context.now);
    Ok(redirect_with_cookie(context, headers, &cookie, SESSION_LIFETIME_MS))
}

pub(crate) async fn sign_out(context: RequestContext, headers: HeaderMap) -> Response {
    context.server.sessions.end(&headers);
    redirect_with_cookie(&context, &headers, "", 0)
}

/// Sets the session cookie, and sends the browser to the overview.
fn redirect_with_cookie(context: &RequestContext, headers: &HeaderMap, value: &str, lifetime_ms: i64) -> Response {
    let is_behind_tls_proxy = headers.get("x-forwarded-proto").is_some_and(|protocol| protocol == "https");
    let secure = if context.has_tls || is_behind_tls_proxy { "; Secure" } else { "" };
    let cookie = format!("{COOKIE_NAME}={value}; Max-Age={}; HttpOnly; SameSite=Lax{secure}", lifetime_ms / 1_000);
    ([(header::SET_COOKIE, cookie)], Redirect::to(".")).into_response()
}

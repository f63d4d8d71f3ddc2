//! The two handlers with which a browser signs in through an OpenID provider: one sends it there, and one takes it back.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use gpuledger_model::config::Oidc;
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::sign_in::{cookie_line, own_view};
use super::sign_in_page::no_access_page;
use crate::access::Secret;
use crate::server::auth::PersonSession;
use crate::server::auth::oidc::{ATTEMPT_LIFETIME_MS, Attempt, Identity, MissingGroups, SignInError, for_log};
use crate::server::auth::session::{COOKIE_NAME, cookie_values};
use crate::server::request::{Param, Query, Reply, RequestContext, internal_error};

/// The cookie that ties an attempt to the browser that began it. It gives no access by itself.
const BROWSER_COOKIE_NAME: &str = "gpuledger_browser";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StartParams {
    /// The view to return to.
    next: Param<String>,
    /// Whether the provider should ask for an account, even if somebody is signed in there.
    another: Param<bool>,
}

/// The provider's answer, as section 3.1.2 of OpenID Connect Core and RFC 9207 have it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct CallbackParams {
    state: Param<String>,
    code: Param<String>,
    error: Param<String>,
    error_description: Param<String>,
    iss: Param<String>,
}

fn settings(context: &RequestContext) -> Result<&Oidc, ApiError> {
    let missing = || ApiError::new(StatusCode::NOT_FOUND, "this server's configuration has no [oidc] table");
    context.config().oidc.as_ref().ok_or_else(missing)
}

fn redirect_with_cookie(settings: &Oidc, url: &str, name: &str, value: &str, lifetime_ms: i64) -> Response {
    let cookie = cookie_line(name, value, lifetime_ms, settings.public_url.starts_with("https://"));
    ([(header::SET_COOKIE, cookie)], Redirect::to(url)).into_response()
}

pub(crate) async fn start(
    context: RequestContext,
    headers: HeaderMap,
    Query(params): Query<StartParams>,
) -> Reply<Response> {
    Reply::new(send_to_provider(&context, &headers, &params).await)
}

async fn send_to_provider(
    context: &RequestContext,
    headers: &HeaderMap,
    params: &StartParams,
) -> Result<Response, ApiError> {
    let settings = settings(context)?;
    let relying_party = &context.server.relying_party;

    // A browser keeps the cookie that it has, so that sign-ins in several of its tabs all succeed.
    let existing = cookie_values(headers, BROWSER_COOKIE_NAME).find_map(|value| Secret::from_text(value.into()).ok());
    let browser = existing.map_or_else(Secret::random, Ok).map_err(internal_error)?.reveal();
    let attempt = Attempt::new(own_view(params.next.text().unwrap_or_default()), context.now);
    let state = relying_party.attempt_key.seal(&attempt, &settings.issuer, &browser).map_err(internal_error)?;

    let url = relying_party.authorization_url(settings, attempt, state, params.another.is_true()).await;
    let url = url.map_err(|error| relying_party.report(&error, context.address))?;
    Ok(redirect_with_cookie(settings, &url, BROWSER_COOKIE_NAME, &browser, ATTEMPT_LIFETIME_MS))
}

pub(crate) async fn callback(
    context: RequestContext,
    headers: HeaderMap,
    Query(params): Query<CallbackParams>,
) -> Reply<Response> {
    Reply::new(start_session(&context, &headers, &params).await)
}

async fn start_session(
    context: &RequestContext,
    headers: &HeaderMap,
    params: &CallbackParams,
) -> Result<Response, ApiError> {
    let settings = settings(context)?;
    let RequestContext { server, address, now, .. } = context;
    let confirmed = confirm(context, settings, headers, params).await;
    let (identity, next) = confirmed.map_err(|error| server.relying_party.report(&error, *address))?;

    // Whoever was signed in on this browser before has been replaced, whether or not the newcomer gets access.
    server.sessions.end(headers);
    let who = format!("{} (subject {})", for_log(&identity.name), for_log(&identity.subject));
    let Some(person) = PersonSession::new(&identity, settings, &context.config().tenants, *now) else {
        let cause = cause_of_refusal(&identity, &settings.groups_claim);
        tracing::warn!("refused the sign-in of {who} from {address}: {cause}");
        server.parts.metrics.count_refusal(StatusCode::FORBIDDEN);
        return Ok(no_access_page(&identity, settings, &next));
    };

    let cookie = Secret::random().map_err(internal_error)?.reveal();
    let lifetime_ms = settings.session.as_millis() as i64;
    let groups = for_log(&person.groups().collect::<Vec<_>>().join(", "));
    tracing::info!("{who} signed in from {address}, with the groups [{groups}]");
    server.sessions.start_for_person(&cookie, person, *now + lifetime_ms, *now);
    Ok(redirect_with_cookie(settings, &format!("{}{next}", settings.public_url), COOKIE_NAME, &cookie, lifetime_ms))
}

/// Says, for the log, why a person has no access.
fn cause_of_refusal(identity: &Identity, claim: &str) -> String {
    match &identity.groups {
        Ok(groups) => format!("no [[oidc.access]] is for any of the groups [{}]", for_log(&groups.join(", "))),
        Err(MissingGroups::NotSent) => {
            format!("the provider sent no claim `{claim}`; check oidc.scopes and oidc.groups_claim")
        }
        Err(MissingGroups::TooMany) => {
            format!("too many groups for the claim `{claim}`; have the provider send only those for gpuledger")
        }
        Err(MissingGroups::UnverifiedAddress) => "the provider does not mark the address as verified".to_owned(),
    }
}

/// Returns who has come back from the provider, and the view that they had asked for.
async fn confirm(
    context: &RequestContext,
    settings: &Oidc,
    headers: &HeaderMap,
    params: &CallbackParams,
) -> Result<(Identity, String), SignInError> {
    let relying_party = &context.server.relying_party;
    let state = params.state.text().unwrap_or_default();
    let attempt = cookie_values(headers, BROWSER_COOKIE_NAME)
        .find_map(|browser| relying_party.attempt_key.open(state, &settings.issuer, browser, context.now))
        .ok_or(SignInError::UnknownAttempt)?;

    if params.iss.text().is_some_and(|issuer| issuer != settings.issuer) {
        return Err(SignInError::Refused("the answer is from another issuer".to_owned()));
    }
    let Some(code) = params.code.text() else {
        let error = params.error.text().unwrap_or("no code");
        let description = params.error_description.text().unwrap_or("it gave no reason");
        return Err(SignInError::Refused(format!("the provider answered `{error}`: {description}")));
    };
    let next = attempt.next.clone();
    Ok((relying_party.identity(settings, attempt, code.to_owned()).await?, next))
}

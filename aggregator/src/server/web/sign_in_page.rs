//! The pages of a visitor who is not let in: an error, the ways to sign in, and the news that they have no access.

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use gpuledger_model::config::Oidc;
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_service::http::ApiError;
use maud::{Markup, html};

use super::layout::document;
use super::page::url;
use super::sign_in::view_to_return_to;
use crate::server::auth::gate::MISSING_TOKEN;
use crate::server::auth::oidc::{Identity, MissingGroups, START_PATH};

/// Links to the start of a sign-in with the provider.
///
/// It is a link and no form, because the content security policy stops a form that is redirected to another site. It
/// is absolute, because its cookie must be set for the host to which the provider sends the browser back.
fn provider_link(settings: &Oidc, next: &str, asks_again: bool) -> String {
    let another = if asks_again { "true" } else { "" };
    url(&format!("{}{START_PATH}", settings.public_url), [("next", next), ("another", another)])
}

/// Shows an error as a page. If signing in would help, the page offers that, and returns to `uri` afterwards.
pub(crate) fn error_page(error: &ApiError, needs_tokens: bool, oidc: Option<&Oidc>, uri: &Uri) -> Response {
    let ApiError { status, error } = error;
    // Only an OpenID provider can be a bad gateway, and a token works without it.
    let offers_sign_in = needs_tokens && [StatusCode::UNAUTHORIZED, StatusCode::BAD_GATEWAY].contains(status);
    let title = if offers_sign_in { "Sign in" } else { status.canonical_reason().unwrap_or("Refused") };
    let content = html! {
        section.narrow {
            h1 { (title) }
            @if error != MISSING_TOKEN { p.notice role="alert" { (as_sentence(error)) } }
            @if offers_sign_in {
                (ways_to_sign_in(oidc, &view_to_return_to(uri)))
            } @else {
                p { a href="." { "Back to the overview" } }
            }
        }
    };
    (*status, document(title, html! {}, content)).into_response()
}

fn ways_to_sign_in(oidc: Option<&Oidc>, next: &str) -> Markup {
    html! {
        @if let Some(settings) = oidc {
            div.sign-in {
                a.button href=(provider_link(settings, next, false)) autofocus { "Sign in with your organisation" }
                a href=(provider_link(settings, next, true)) { "Use another account" }
            }
        }
        form.sign-in method="post" action=(url("login", [("next", next)])) {
            input hidden name="username" value="gpuledger" autocomplete="username";
            label for="token" { "Your token" }
            input #token type="password" name="token" autocomplete="current-password" required autofocus[oidc.is_none()];
            button { @if oidc.is_some() { "Sign in with a token" } @else { "Sign in" } }
        }
        p.soft { "The fleet's operators can create a token with " code { "gpuledger token create" } "." }
    }
}

/// Tells a person whom the provider has confirmed that none of their groups gives access. It names no tenant.
pub(super) fn no_access_page(identity: &Identity, settings: &Oidc, next: &str) -> Response {
    let cause = match &identity.groups {
        Ok(groups) if !groups.is_empty() => {
            format!("none of your groups gives access to gpuledger: {}", printable(&join_with_and(groups)))
        }
        Ok(_) | Err(MissingGroups::NotSent) => "named no group that you are in".to_owned(),
        Err(MissingGroups::TooMany) => "you are in too many groups for it to name them".to_owned(),
        Err(MissingGroups::UnverifiedAddress) => "does not say that your address is verified".to_owned(),
    };
    let content = html! {
        section.narrow {
            h1 { "No access" }
            p.notice role="alert" {
                "Your organisation knows you as " (printable(&identity.name)) ", but " (cause) "."
            }
            p { "Ask the fleet's operators which group your team uses, and sign in again once you are in it." }
            div.sign-in {
                a.button href=(provider_link(settings, next, false)) { "Sign in again" }
                a href=(provider_link(settings, next, true)) { "Use another account" }
            }
        }
    };
    (StatusCode::FORBIDDEN, document("No access", html! {}, content)).into_response()
}

/// Gives a message a capital letter and a full stop.
fn as_sentence(message: &str) -> String {
    let mut sentence = format!("{message}.");
    if let Some(first_letter) = sentence.get_mut(..1) {
        first_letter.make_ascii_uppercase();
    }
    sentence
}

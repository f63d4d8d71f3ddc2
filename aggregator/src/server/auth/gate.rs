//! Authenticates a request by its credentials, and authorises the caller for a route.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::server::Peer;
use gpuledger_service::http::users::Credential;
use gpuledger_service::http::web_config::WebConfig;
use gpuledger_service::http::{ApiError, host};

use super::{Caller, NodeBinding, Permission, PersonSession};
use crate::access::{Token, TokenState, Tokens};
use crate::file_modes::is_owner_or_root;
use crate::server::ServerState;

/// The error for a request that has no credential at all.
pub(crate) const MISSING_TOKEN: &str = "this needs a token: send `Authorization: Bearer TOKEN`";

/// The port on which a request has arrived.
#[derive(Clone)]
pub(crate) enum Port {
    Public,
    /// The loopback port of the exporter inside `serve --local`. It accepts a single secret.
    Private {
        secret_sha256: Arc<str>,
    },
}

/// The sender of a request that has not been authenticated yet.
pub(crate) struct Client<'a> {
    pub port: &'a Port,
    pub headers: &'a HeaderMap,
    pub peer: &'a Peer,
    pub query: &'a str,
    /// Whether the request delivers a batch, which is the only thing that a pod's token is accepted for.
    pub is_delivery: bool,
}

pub(crate) fn unauthorized(message: impl ToString) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

/// Finds out who the client is. The error says why its credentials were not accepted.
pub(crate) async fn identify(
    server: &ServerState,
    web_config: &WebConfig,
    client: Client<'_>,
    now: Timestamp,
) -> Result<Caller, ApiError> {
    let credential = Credential::from_headers(client.headers);
    if let Port::Private { secret_sha256 } = client.port {
        return identify_local_exporter(credential, secret_sha256);
    }

    let needs_tokens = server.needs_tokens();
    let has_users = !web_config.users.is_empty();
    match credential {
        Some(Credential::Basic(name_and_password)) if has_users => {
            match web_config.users.check(&name_and_password).await? {
                Some(_) if server.has_tokens() => Ok(Caller::ReadOnlyUser),
                Some(_) => Ok(Caller::TrustedUser),
                None => Err(unauthorized("the user's name or the password is wrong")),
            }
        }
        _ if !needs_tokens && has_users => Err(unauthorized("this needs a user's name and password")),
        _ if !needs_tokens => identify_unix_user(server, client.peer),
        Some(Credential::Bearer(secret)) => identify_bearer(server, &client, &secret, now).await,
        _ => identify_browser(server, &client, now),
    }
}

fn identify_local_exporter(credential: Option<Credential>, secret_sha256: &str) -> Result<Caller, ApiError> {
    match credential {
        Some(Credential::Bearer(secret)) if Digest::sha256(secret.as_bytes()).to_string() == secret_sha256 => {
            Ok(Caller::TrustedUser)
        }
        _ => Err(unauthorized("this port is for the exporter within `gpuledger serve --local`")),
    }
}

/// Until there is a token, the server trusts the user who started it, and root. Both can open the ledger's file anyway.
fn identify_unix_user(server: &ServerState, peer: &Peer) -> Result<Caller, ApiError> {
    let cause = match &peer.user {
        Ok(user) if is_owner_or_root(*user) => return Ok(Caller::TrustedUser),
        _ if server.parts.is_public_demo => return Ok(Caller::ReadOnlyUser),
        Ok(user) => format!("this request is from uid {user}"),
        Err(cause) => format!("the kernel does not say whose this connection is ({cause})"),
    };
    let message = format!(
        "until there is a token, only root and the Unix user who started the server are let in, and {cause}. \
         Either of them can run `gpuledger token create`, with `--role viewer` for a browser or Prometheus \
         and `--role node` for an exporter"
    );
    Err(ApiError::new(StatusCode::FORBIDDEN, message))
}

/// A bearer secret is one of the ledger's tokens. Failing that, it may be the service-account token of a node's pod.
async fn identify_bearer(
    server: &ServerState,
    client: &Client<'_>,
    secret: &str,
    now: Timestamp,
) -> Result<Caller, ApiError> {
    let tokens = server.parts.ledger.tokens();
    if let Some(pod_tokens) = &server.parts.pod_tokens
        && client.is_delivery
        && tokens.find_by_secret(secret).is_none()
    {
        let node = pod_tokens.node_name(secret, client.peer.address.ip()).await?;
        let cluster = server.parts.config.get().config.cluster.clone();
        return Ok(Caller::Pod(NodeBinding { cluster: Some(cluster), node: Some(node) }));
    }
    find_valid_token(&tokens, secret, now).map(Caller::Bearer)
}

fn identify_browser(server: &ServerState, client: &Client<'_>, now: Timestamp) -> Result<Caller, ApiError> {
    let Client { headers, query, .. } = client;
    let config = server.parts.config.get();
    let as_caller = |session: &mut PersonSession| session.caller(&config.config, query, &server.person_salt, now);
    match server.sessions.with_person(headers, now, as_caller) {
        Some(Ok(person)) => return Ok(Caller::Person(person)),
        Some(Err(cause)) => {
            server.sessions.end(headers);
            return Err(unauthorized(cause));
        }
        None => {}
    }

    let tokens = server.parts.ledger.tokens();
    match server.sessions.token_id(headers, now).and_then(|id| tokens.find_by_id(&id)) {
        Some(token) => require_valid(token, now).map(Caller::Browser),
        None => Err(unauthorized(MISSING_TOKEN)),
    }
}

/// Returns the token that has this secret, unless it has expired or been revoked.
pub(crate) fn find_valid_token(tokens: &Tokens, secret: &str, now: Timestamp) -> Result<Token, ApiError> {
    let token = tokens.find_by_secret(secret).ok_or_else(|| unauthorized("this ledger has no such token"))?;
    require_valid(token, now)
}

/// The error may name the token's state, because only a client that has shown the token's secret gets this far.
fn require_valid(token: &Token, now: Timestamp) -> Result<Token, ApiError> {
    match token.state(now) {
        TokenState::Valid => Ok(token.clone()),
        state => Err(unauthorized(format!("this token is {state}; ask for a new one"))),
    }
}

/// Refuses a caller that lacks `permission`, with a message that says what it would need.
pub(crate) fn authorise(caller: &Caller, permission: Permission) -> Result<(), ApiError> {
    if caller.may(permission) {
        return Ok(());
    }

    let message = match caller {
        Caller::TrustedUser => {
            "this needs an admin token; make one with `gpuledger token create --role admin`".to_owned()
        }
        Caller::Browser(token) if permission.is_granted_to(token.grant.role) => {
            "a browser only reads; send `Authorization: Bearer TOKEN`".to_owned()
        }
        Caller::Person(_) if permission == Permission::ReadFleet => {
            "your groups do not give you a view of the whole fleet".to_owned()
        }
        _ => format!("this needs a token of the role {}", permission.role_names().join(" or ")),
    };
    Err(ApiError::new(StatusCode::FORBIDDEN, message))
}

/// Guards against DNS rebinding: with no token and no password, a site in the owner's browser would pass for the owner.
pub(crate) fn check_host(server: &ServerState, web_config: &WebConfig, headers: &HeaderMap) -> Result<(), ApiError> {
    if server.needs_tokens() || !web_config.users.is_empty() || host::is_local(headers) {
        return Ok(());
    }
    Err(ApiError::new(StatusCode::FORBIDDEN, "until there is a token, ask for this as localhost or by IP address"))
}

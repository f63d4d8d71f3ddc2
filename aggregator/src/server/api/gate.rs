//! Finds out who has sent a request, and turns it away if it may not ask that.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::server::Peer;
use gpuledger_service::http::users::Credential;
use gpuledger_service::http::web_config::WebConfig;
use gpuledger_service::http::{Refusal, host};

use super::Api;
use crate::access::{Binding, Caller, Need, Token, TokenState, Tokens};
use crate::private::is_owner_or_root;

pub(crate) const NO_TOKEN: &str = "this needs a token: send `Authorization: Bearer TOKEN`";

#[derive(Clone)]
pub(super) enum Door {
    Public,
    /// With the hash of the only secret that it takes.
    Private(Arc<str>),
}

/// A request whose sender is not yet known.
pub(super) struct Visitor<'a> {
    pub headers: &'a HeaderMap,
    pub peer: &'a Peer,
    pub is_delivering: bool,
}

/// The caller, or why it is a stranger.
pub(super) type Identity = Result<Caller, Refusal>;

fn stranger<T>(cause: impl ToString) -> Result<T, Refusal> {
    Err(Refusal::new(StatusCode::UNAUTHORIZED, cause))
}

/// Only whoever has a token's secret gets here, so it may be told the state.
fn if_valid(token: &Token, now: Timestamp) -> Result<Token, Refusal> {
    match token.state(now) {
        TokenState::Valid => Ok(token.clone()),
        state => stranger(format!("this token is {state}; ask for a new one")),
    }
}

pub(crate) fn valid_token(tokens: &Tokens, secret: &str, now: Timestamp) -> Result<Token, Refusal> {
    tokens.find(secret).map_or_else(|| stranger("this ledger has no such token"), |token| if_valid(token, now))
}

pub(super) async fn identify(
    api: &Api,
    door: &Door,
    web: &WebConfig,
    visitor: Visitor<'_>,
    now: Timestamp,
) -> Identity {
    let Visitor { headers, peer, is_delivering } = visitor;
    let is_open = !api.needs_tokens();
    let (tokens, credential) = (api.parts.store.tokens(), Credential::of(headers));
    match (door, credential) {
        (Door::Private(own), Some(Credential::Bearer(secret)))
            if Digest::of(secret.as_bytes()).to_string() == **own =>
        {
            Ok(Caller::Local)
        }
        (Door::Private(_), _) => stranger("this port is for the exporter within `gpuledger serve --local`"),
        (_, Some(Credential::Basic(pair))) if !web.users.is_empty() => match web.users.check(&pair).await? {
            Some(_) => Ok(if is_open { Caller::Local } else { Caller::User }),
            None => stranger("the user's name or the password is wrong"),
        },
        _ if is_open && web.users.is_empty() => local_user(api, peer),
        _ if is_open => stranger("this needs a user's name and password"),
        (_, Some(Credential::Bearer(secret))) => match &api.parts.pod_tokens {
            Some(pod_tokens) if is_delivering && tokens.find(&secret).is_none() => {
                let node = pod_tokens.node_of(&secret, peer.address.ip()).await?;
                let cluster = api.parts.config.get().config.cluster.clone();
                Ok(Caller::Pod(Binding { cluster: Some(cluster), node: Some(node) }))
            }
            _ => valid_token(&tokens, &secret, now).map(Caller::Bearer),
        },
        _ => match api.sessions.token_id(headers, now).and_then(|id| tokens.with_id(&id)) {
            Some(token) => if_valid(token, now).map(Caller::Browser),
            None => stranger(NO_TOKEN),
        },
    }
}

pub(super) fn authorise(caller: &Caller, need: Need) -> Result<(), Refusal> {
    let roles = || need.roles().iter().map(<&str>::from).collect::<Vec<_>>().join(" or ");
    let cause = match caller {
        _ if caller.may(need) => return Ok(()),
        Caller::Local => "this needs an admin token; make one with `gpuledger token create --role admin`".to_owned(),
        Caller::Browser(token) if need.roles().contains(&token.grant.role) => {
            "a browser only reads; send `Authorization: Bearer TOKEN`".to_owned()
        }
        _ => format!("this needs a token of the role {}", roles()),
    };
    Err(Refusal::new(StatusCode::FORBIDDEN, cause))
}

/// Until there is a token, the server trusts the user who started it, and root. Both can open the ledger's file anyway.
fn local_user(api: &Api, peer: &Peer) -> Identity {
    let cause = match &peer.user {
        Ok(user) if is_owner_or_root(*user) => return Ok(Caller::Local),
        _ if api.parts.is_public_demo => return Ok(Caller::User),
        Ok(user) => format!("this request is from uid {user}"),
        Err(cause) => format!("the kernel does not say whose this connection is ({cause})"),
    };
    let refusal = format!(
        "until there is a token, only root and the Unix user who started the server are let in, and {cause}. \
         Either of them can run `gpuledger token create`, with `--role viewer` for a browser or Prometheus \
         and `--role node` for an exporter"
    );
    Err(Refusal::new(StatusCode::FORBIDDEN, refusal))
}

/// With no token and no password, a web page in the owner's browser must not pass for the owner.
pub(super) fn check_host(api: &Api, web: &WebConfig, headers: &HeaderMap) -> Result<(), Refusal> {
    if api.needs_tokens() || !web.users.is_empty() || host::is_local(headers) {
        return Ok(());
    }
    Err(Refusal::new(StatusCode::FORBIDDEN, "until there is a token, ask for this as localhost or by IP address"))
}

//! The checks that every request passes before its handler runs.
//!
//! Their order matters. The caller is identified and counted against its rate before it learns whether the route
//! exists, and it is authorised before any parameter is parsed or any byte of the body is read.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::ApiError;
use gpuledger_service::http::server::Peer;
use gpuledger_service::http::users::BASIC_CHALLENGE;
use gpuledger_service::http::web_config::WebConfig;

use super::route::{Method, RouteKind, RouteSpec};
use super::table::HEALTH_PATH;
use crate::server::api::opencost;
use crate::server::auth::{Caller, Permission, Port, gate};
use crate::server::limits::MAX_URL_BYTES;
use crate::server::request::{RequestContext, internal_error};
use crate::server::{ServerState, web};

const BEARER_CHALLENGE: HeaderValue = HeaderValue::from_static("Bearer realm=\"gpuledger\"");

/// Checks the requests that arrive on one port.
#[derive(Clone)]
pub(super) struct Guard {
    pub server: Arc<ServerState>,
    pub port: Port,
}

/// The middleware in front of every handler.
pub(super) async fn protect(
    State((guard, route)): State<(Guard, Arc<RouteSpec>)>,
    request: Request,
    next: Next,
) -> Response {
    let web_config = web_config(&request);
    let uri = request.uri().clone();
    let response = match guard.admit(&route, &web_config, request).await {
        Ok(request) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    guard.finish(route.kind, &web_config, &uri, response)
}

impl Guard {
    /// Answers a request that matches no route. Only an authenticated caller is told `status`.
    pub async fn reject_unrouted(self, status: StatusCode, request: Request) -> Response {
        let web_config = web_config(&request);
        let (head, _body) = request.into_parts();
        let error = match self.authenticate(None, &web_config, &head, SystemTime::now().into()).await {
            Ok(_) => ApiError::new(status, "no such route; /api/v1/openapi.json lists them"),
            Err(error) => error,
        };
        self.finish(RouteKind::Api, &web_config, &head.uri, error.into_response())
    }

    /// Runs every check, and returns the request with its context and its buffered body attached for the extractors.
    async fn admit(&self, route: &RouteSpec, web_config: &WebConfig, request: Request) -> Result<Request, ApiError> {
        let (mut head, body) = request.into_parts();
        let now = SystemTime::now().into();

        let (caller, address) = self.authenticate(Some(route), web_config, &head, now).await?;
        gate::authorise(&caller, route.permission)?;
        if route.permission != Permission::Public {
            web_config.admit()?;
        }
        refuse_unknown_parameters(route, head.uri.query().unwrap_or_default())?;

        if route.method != Method::Get {
            let is_batch = route.permission == Permission::Deliver;
            let body = self.server.limits.read_body(&head.headers, body, is_batch).await?;
            head.extensions.insert(body);
        }
        head.extensions.insert(RequestContext {
            server: self.server.clone(),
            caller,
            address,
            has_tls: web_config.has_tls(),
            config_file: self.server.parts.config.get(),
            now,
        });
        Ok(Request::from_parts(head, Body::empty()))
    }

    /// Identifies the caller and counts the request against its rate. A failed attempt is counted too.
    async fn authenticate(
        &self,
        route: Option<&RouteSpec>,
        web_config: &WebConfig,
        head: &Parts,
        now: Timestamp,
    ) -> Result<(Caller, IpAddr), ApiError> {
        if head.uri.path_and_query().is_some_and(|url| url.as_str().len() > MAX_URL_BYTES) {
            return Err(ApiError::new(StatusCode::URI_TOO_LONG, format!("a URL has at most {MAX_URL_BYTES} bytes")));
        }
        gate::check_host(&self.server, web_config, &head.headers)?;

        let peer = head.extensions.get::<Peer>().ok_or_else(|| internal_error("the request has no peer"))?;
        let address = peer.address.ip();
        let permission = route.map(|route| route.permission);
        let is_delivery = permission == Some(Permission::Deliver);
        let identity = if permission == Some(Permission::Public) {
            Ok(Caller::Anonymous)
        } else {
            let query = head.uri.query().unwrap_or_default();
            let client = gate::Client { port: &self.port, headers: &head.headers, peer, query, is_delivery };
            gate::identify(&self.server, web_config, client, now).await
        };

        // A health probe must not fail because of other requests from its address.
        if route.is_none_or(|route| route.path != HEALTH_PATH) {
            let caller = identity.as_ref().unwrap_or(&Caller::Anonymous);
            let is_batch = is_delivery && caller.may(Permission::Deliver);
            match self.visitor_behind_proxy(route, caller, &head.headers) {
                Some(visitor) => self.server.limits.check_visitor_rate(address, visitor)?,
                None => self.server.limits.check_rate(caller, address, is_batch)?,
            }
        }
        Ok((identity?, address))
    }

    /// Returns the address of a visitor who is on the way to the OpenID provider, as the nearest proxy gives it. Without
    /// it, one visitor could use up the rate of everyone behind that proxy, and nobody could sign in.
    fn visitor_behind_proxy(&self, route: Option<&RouteSpec>, caller: &Caller, headers: &HeaderMap) -> Option<IpAddr> {
        let is_visitor = matches!(caller, Caller::Anonymous)
            && route.is_some_and(|route| route.kind == RouteKind::Page && route.method == Method::Get)
            && !headers.contains_key(header::AUTHORIZATION)
            && self.server.parts.config.get().config.oidc.is_some();
        if !is_visitor {
            return None;
        }
        let addresses = headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
        addresses.rsplit(',').next()?.trim().parse().ok()
    }

    /// Puts an error into the form that the route's clients expect, and adds the headers that every response has.
    fn finish(&self, kind: RouteKind, web_config: &WebConfig, uri: &Uri, mut response: Response) -> Response {
        if let Some(error) = response.extensions_mut().remove::<ApiError>() {
            response = self.error_response(kind, web_config, uri, error);
        }

        let headers = response.headers_mut();
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(web::CONTENT_SECURITY_POLICY));
        response
    }

    fn error_response(&self, kind: RouteKind, web_config: &WebConfig, uri: &Uri, error: ApiError) -> Response {
        let status = error.status;
        let needs_tokens = self.server.needs_tokens();
        let config_file = self.server.parts.config.get();
        let oidc = config_file.config.oidc.as_ref();
        self.server.parts.metrics.count_refusal(status);

        let mut response = match kind {
            RouteKind::Api | RouteKind::Monitoring => error.into_response(),
            RouteKind::OpenCost => opencost::error_response(error),
            RouteKind::Page => web::error_page(&error, needs_tokens, oidc, uri),
        };
        if status == StatusCode::UNAUTHORIZED {
            // A browser would hide the page that leads to the provider behind its own request for a password.
            let leads_to_provider = kind == RouteKind::Page && oidc.is_some();
            if !web_config.users.is_empty() && !leads_to_provider {
                response.headers_mut().append(header::WWW_AUTHENTICATE, BASIC_CHALLENGE);
            }
            if needs_tokens {
                response.headers_mut().append(header::WWW_AUTHENTICATE, BEARER_CHALLENGE);
            }
        }
        response
    }
}

fn web_config(request: &Request) -> Arc<WebConfig> {
    request.extensions().get::<Arc<WebConfig>>().cloned().unwrap_or_default()
}

/// Refuses a query parameter that the handler would not read, since a misspelt filter would give a wrong answer.
fn refuse_unknown_parameters(route: &RouteSpec, query: &str) -> Result<(), ApiError> {
    let known = &route.query_parameters;
    let mut unknown =
        form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| !known.iter().any(|known| known == name));

    let problem = match route.kind {
        RouteKind::Api if unknown.next().is_some() => "a parameter is unknown",
        RouteKind::OpenCost if unknown.any(|(name, value)| !opencost::may_ignore(&name, &value)) => {
            "a parameter is not supported, and the answer would be wrong without it"
        }
        _ => return Ok(()),
    };
    Err(ApiError::bad_request(format!("{problem}; this route takes [{}]", known.join(", "))))
}

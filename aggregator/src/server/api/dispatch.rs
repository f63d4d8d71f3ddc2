//! The way that every request takes: who asks, whether it may, within the limits, and then its route's work.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use gpuledger_service::http::Refusal;
use gpuledger_service::http::server::Peer;
use gpuledger_service::http::users::BASIC_CHALLENGE;
use gpuledger_service::http::web_config::WebConfig;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::call::{Call, failure};
use super::gate::{self, Door, Visitor};
use super::limits::{MOST_URL_BYTES, REPORT_TIME};
use super::route::{Answer, Reply, Route, Work};
use super::{Api, deliver, opencost};
use crate::access::{Caller, Need};
use crate::server::web;

/// The route, or the status that says why there is none.
pub(super) type Target = Result<&'static Route, StatusCode>;

pub(super) async fn answer(api: Arc<Api>, door: Door, target: Target, request: Request) -> Response {
    let config = request.extensions().get::<Arc<WebConfig>>().cloned().unwrap_or_default();
    let reply = handle(api.clone(), door, target, &config, request).await;
    let mut response = reply.unwrap_or_else(|refusal| refuse(&api, target, &config, refusal));
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(web::POLICY));
    response
}

fn refuse(api: &Api, target: Target, config: &WebConfig, refusal: Refusal) -> Response {
    api.parts.metrics.count_refusal(refusal.status);
    let (status, has_tokens) = (refusal.status, api.needs_tokens());
    let mut response = match target.map(|own| own.answer) {
        Ok(Answer::Page) => web::refusal(&refusal, has_tokens),
        Ok(Answer::OpenCost(_)) => opencost::refusal(refusal),
        _ => refusal.into_response(),
    };
    if status == StatusCode::UNAUTHORIZED {
        let bearer = has_tokens.then(|| HeaderValue::from_static("Bearer realm=\"gpuledger\""));
        for challenge in (!config.users.is_empty()).then_some(BASIC_CHALLENGE).into_iter().chain(bearer) {
            response.headers_mut().append(header::WWW_AUTHENTICATE, challenge);
        }
    }
    response
}

async fn handle(api: Arc<Api>, door: Door, target: Target, config: &WebConfig, request: Request) -> Reply {
    let (mut head, body) = request.into_parts();
    if head.uri.path_and_query().is_some_and(|own| own.as_str().len() > MOST_URL_BYTES) {
        return Err(Refusal::new(StatusCode::URI_TOO_LONG, format!("a URL has at most {MOST_URL_BYTES} bytes")));
    }
    gate::check_host(&api, config, &head.headers)?;
    let now = SystemTime::now().into();
    let peer = head.extensions.get::<Peer>().ok_or_else(|| failure("the request has no peer"))?;
    let address = peer.address.ip();
    let need = target.map(|own| own.need);
    let identity = match need {
        Ok(Need::Nothing) => Ok(Caller::Stranger),
        _ => {
            let visitor = Visitor { headers: &head.headers, peer, is_delivering: need == Ok(Need::Deliver) };
            gate::identify(&api, &door, config, visitor, now).await
        }
    };
    let path = target.map_or("", |own| own.path);
    // A probe must not fail for what others have asked.
    if path != "/health" {
        let caller = identity.as_ref().unwrap_or(&Caller::Stranger);
        api.limits.count(caller, address, need == Ok(Need::Deliver) && caller.may(Need::Deliver))?;
    }
    let caller = identity?;
    let route = target.map_err(|status| Refusal::new(status, "no such route; /api/v1/openapi.json lists them"))?;
    gate::authorise(&caller, route.need)?;
    if route.need != Need::Nothing {
        config.admit()?;
    }

    let in_path = RawPathParams::from_request_parts(&mut head, &()).await;
    let in_path = in_path.map_err(|_| Refusal::bad("the path is not UTF-8"))?;
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
    let query: Vec<(String, String)> = query.collect();
    let known = |name: &String| route.parameters.iter().any(|own| own.0 == name);
    if matches!(route.answer, Answer::Json(_) | Answer::File(_)) && !query.iter().all(|own| known(&own.0)) {
        let names = route.parameters.iter().map(|own| own.0).collect::<Vec<_>>().join(", ");
        return Err(Refusal::bad(format!("an unknown parameter; this route takes [{names}]")));
    }
    let (body, room) = match route.method {
        Method::GET => Default::default(),
        _ => api.limits.read_body(&head.headers, body, matches!(route.work, Work::Deliver)).await?,
    };
    let parameters = in_path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(query).collect();
    let (file, with_tls) = (api.parts.config.get(), config.has_tls());
    let headers = std::mem::take(&mut head.headers);
    // Any piece of the head keeps the whole buffer that it was read into, and thousands of batches may be waiting.
    drop(head);
    let call = Call { api, caller, address, with_tls, headers, parameters, body, file, now };
    work(route.work, call, room).await
}

async fn work(work: Work, call: Call, room: Vec<OwnedSemaphorePermit>) -> Reply {
    match work {
        Work::Quick(work) => work(&call),
        // The room goes along, since the batch stays in memory when its node has hung up.
        Work::Deliver => tokio::spawn(async { (deliver::batch(call).await, drop(room)).0 }).await.map_err(failure)?,
        Work::Change(work) => tokio::task::spawn_blocking(move || work(&call)).await.map_err(failure)?,
        Work::Report(work) => {
            let turn = call.api.limits.turn_to_report(&call.caller).await?;
            // The turn goes along, since the query runs on when its caller has been given up.
            let report = tokio::task::spawn_blocking(move || (work(&call), drop(turn)).0);
            let late = format!("the report took over {REPORT_TIME:?}; ask for less at once");
            timeout(REPORT_TIME, report)
                .await
                .map_err(|_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, late))?
                .map_err(failure)?
        }
    }
}

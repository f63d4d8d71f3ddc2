//! The aggregator's HTTP routes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use gpuledger_exporter::reload::LiveConfig;
use gpuledger_model::config::Config;
use gpuledger_model::delivery::{self, Outcome, Parcel};
use gpuledger_model::finding::Finding;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::wire::MAX_BATCH_BYTES;
use prometheus_client::registry::Registry;
use serde::Deserialize;

use crate::billing::Statement;
use crate::fleet::NodeLine;
use crate::ingest::{Arrival, Committer};
use crate::metrics::Metrics;
use crate::store::{Store, StoreError};

#[derive(Clone)]
pub struct Api {
    pub store: Arc<Store>,
    pub config: Arc<LiveConfig>,
    pub committer: Committer,
    pub metrics: Arc<Metrics>,
}

pub fn router(api: Api, registry: Registry) -> Router {
    Router::new()
        .route("/api/v1/statements/{month}", get(statement))
.route("/api/v1/findings", get(findings))
.route("/api/v1/nodes", get(nodes))
.route_layer(middleware::from_fn(only_by_loopback_name))
        .route(delivery::ROUTE, post(ingest).layer(DefaultBodyLimit::max(MAX_BATCH_BYTES)))
        .route("/health", get(health))
        .route("/metrics", gpuledger_exporter::http::metrics_route(registry))
        .route("/", get(async || "gpuledger\n\n/api/v1/statements/YYYY-MM\n/api/v1/findings\n/api/v1/nodes\n/metrics\n/health\n"))
        .with_state(api)
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, cause: impl ToString) -> Self {
        Refusal(status, cause.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

/// Listening on loopback is all that guards the ledger. A web page could get round that by
/// pointing a name of its own at 127.0.0.1, which this check defeats.
async fn only_by_loopback_name(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let name = host.as_ref().map_or("localhost", Authority::host).trim_matches(['[', ']']);
    if name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok() {
        next.run(request).await
    } else {
        Refusal::new(StatusCode::FORBIDDEN, "ask for this as localhost or by IP address").into_response()
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Refusal> + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

async fn health(State(api): State<Api>) -> (StatusCode, &'static str) {
    if api.metrics.last_commit_failed() {
        (StatusCode::SERVICE_UNAVAILABLE, "the last commit failed; see the log\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn statement(State(api): State<Api>, Path(month): Path<String>) -> Result<Json<Statement>, Refusal> {
    let month: Month = month.parse().map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
    read(api, move |store, config, now| store.statement(month, config, now)).await
}

async fn findings(State(api): State<Api>) -> Result<Json<Vec<Finding>>, Refusal> {
    read(api, |store, config, now| store.findings(None, config, now)).await
}

async fn nodes(State(api): State<Api>) -> Result<Json<Vec<NodeLine>>, Refusal> {
    read(api, |store, config, now| store.nodes(Month::of(now, &config.timezone), config, now)).await
}

async fn read<T: Send + 'static>(
    api: Api,
    query: impl FnOnce(&Store, &Config, Timestamp) -> Result<T, StoreError> + Send + 'static,
) -> Result<Json<T>, Refusal> {
    let answer = move || query(&api.store, &api.config.get().config, SystemTime::now().into());
    blocking(move || answer().map(Json).map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))).await
}

#[derive(Deserialize)]
struct Envelope {
    previous: u64,
    sha256: String,
}

async fn ingest(
    State(api): State<Api>,
    Path(name): Path<BatchName>,
    Query(envelope): Query<Envelope>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    // No web page can send this type to another origin, so none can post usage from a browser here.
    if headers.get(header::CONTENT_TYPE).is_none_or(|own| own != delivery::CONTENT_TYPE) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("a batch is {}", delivery::CONTENT_TYPE)));
    }
    if name.sequence <= envelope.previous || i64::try_from(name.sequence).is_err() {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "the sequence number must be above `previous` and below 2^63",
        ));
    }
    let arrival = blocking(move || {
        let parcel = Parcel { name, previous: envelope.previous, body: body.into() };
        Arrival::open(parcel, SystemTime::now().into())
            .map_err(|error| Refusal::new(StatusCode::NOT_IMPLEMENTED, error))
    })
    .await?;
    if arrival.digest.to_string() != envelope.sha256 {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "the body does not match its SHA-256; send it again"));
    }
    let receipt =
        api.committer.submit(arrival).await.map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let status = match receipt.outcome {
        Outcome::Stored | Outcome::Duplicate => StatusCode::OK,
        Outcome::Conflict => StatusCode::CONFLICT,
        Outcome::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, Json(receipt)).into_response())
}

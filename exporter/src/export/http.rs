//! The exporter's endpoints. They read the last figures and never reach the driver.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use gpuledger_model::finding::Finding;
use prometheus_client::encoding::prometheus_text;

use super::dcgm::Dcgm;
use super::prometheus::{HealthReport, Metrics, Page};
use crate::system::clock;

const LANDING_PAGE: &str = "<!doctype html><title>gpuledger-exporter</title><h1>gpuledger-exporter</h1>\
    <p><a href=\"metrics\">Metrics</a> <a href=\"findings\">Findings</a> <a href=\"health\">Health</a></p>";

/// What the handlers share.
struct Endpoints {
    metrics: Arc<Metrics>,
    page: Page,
    /// With this, the exporter serves dcgm-exporter's series, and answers `/health` as that program does.
    dcgm: Option<Arc<Dcgm>>,
    last_scrape_bytes: AtomicUsize,
}

pub fn router(metrics: Arc<Metrics>, dcgm: Option<Arc<Dcgm>>) -> Router {
    let endpoints =
        Endpoints { page: Page::new(metrics.clone()), metrics, dcgm, last_scrape_bytes: AtomicUsize::new(0) };
    Router::new()
        .route("/", get(async || Html(LANDING_PAGE)))
        .route("/metrics", get(scrape))
        .route("/findings", get(findings))
        .route("/health", get(health))
        .with_state(Arc::new(endpoints))
}

async fn scrape(State(endpoints): State<Arc<Endpoints>>) -> Response {
    // Growing the text step by step would copy it several times over.
    let mut text = String::with_capacity(endpoints.last_scrape_bytes.load(Ordering::Relaxed) * 9 / 8);
    if endpoints.page.write(&mut text).is_err() {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if let Some(dcgm) = &endpoints.dcgm {
        dcgm.write(&mut text, &endpoints.metrics, clock::uptime_ms());
    }
    endpoints.last_scrape_bytes.store(text.len(), Ordering::Relaxed);
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
}

async fn findings(State(endpoints): State<Arc<Endpoints>>) -> Json<Vec<Finding>> {
    Json(endpoints.metrics.findings())
}

/// Returns 200 while the driver answers for any device, if only to say that it is lost. A failed probe would fix
/// nothing, and would take away the other devices' metrics and the XID that says why.
async fn health(State(endpoints): State<Arc<Endpoints>>) -> Response {
    let HealthReport { read, lost, all, problems } = endpoints.metrics.health(clock::uptime_ms());
    let status = if read + lost > 0 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let warnings: String = problems.iter().map(|problem| format!("warning: {problem}\n")).collect();
    let text = format!("{read} of {all} GPUs are being read\n{warnings}");
    if endpoints.dcgm.is_none() {
        return (status, text).into_response();
    }

    let text = if read == 0 || read != all {
        text
    } else if warnings.is_empty() {
        "OK".to_owned()
    } else {
        format!("OK\n{warnings}")
    };
    (status, [("x-registry-available", "true"), ("x-reload-in-progress", "false")], text).into_response()
}

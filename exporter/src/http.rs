//! The exporter's endpoints. They read the last figures and never reach the driver.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::metrics::Metrics;
use crate::reload::LiveConfig;

const LANDING_PAGE: &str = "<!doctype html><title>gpuledger-exporter</title><h1>gpuledger-exporter</h1>\
    <p><a href=\"metrics\">Metrics</a> <a href=\"findings\">Findings</a> <a href=\"health\">Health</a></p>";

pub fn router(metrics: Arc<Metrics>, config: Arc<LiveConfig>) -> Router {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics.clone()));
    registry.register_collector(Box::new(config));
    let findings = metrics.clone();
    Router::new()
        .route("/", get(async || Html(LANDING_PAGE)))
        .route("/metrics", metrics_route(registry))
        .route("/findings", get(async move || Json(findings.findings())))
        .route("/health", get(async move || health(&metrics)))
}

/// Serves `registry` in Prometheus's text format.
pub fn metrics_route<S: Clone + Send + Sync + 'static>(registry: Registry) -> MethodRouter<S> {
    let registry = Arc::new(registry);
    get(async move || {
        let mut text = String::new();
        match prometheus_text::encode(&mut text, &registry) {
            Ok(()) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    })
}

/// Healthy while any device is being read, since a restart would not mend the others.
fn health(metrics: &Metrics) -> Response {
    let (fresh, all) = metrics.fresh_devices();
    let status = if fresh > 0 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let warnings: String = metrics.problems().iter().map(|problem| format!("warning: {problem}\n")).collect();
    (status, format!("{fresh} of {all} GPUs are being read\n{warnings}")).into_response()
}

//! The exporter's endpoints. They read the last figures and never reach the driver.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use prometheus_client::encoding::prometheus_text;

use super::dcgm::Dcgm;
use super::prometheus::{Metrics, Page, Status};
use crate::system::clock;

const LANDING_PAGE: &str = "<!doctype html><title>gpuledger-exporter</title><h1>gpuledger-exporter</h1>\
    <p><a href=\"metrics\">Metrics</a> <a href=\"findings\">Findings</a> <a href=\"health\">Health</a></p>";

pub fn router(metrics: Arc<Metrics>, dcgm: Option<Arc<Dcgm>>) -> Router {
    let (page, for_dcgm, for_findings, as_dcgm) =
        (Page::new(metrics.clone()), metrics.clone(), metrics.clone(), dcgm.is_some());
    let write = move |text: &mut String| {
        page.write(text).map(|()| dcgm.iter().for_each(|dcgm| dcgm.write(text, &for_dcgm, clock::uptime_ms())))
    };
    Router::new()
        .route("/", get(async || Html(LANDING_PAGE)))
        .route("/metrics", scrape_route(write))
        .route("/findings", get(async move || Json(for_findings.findings())))
        .route("/health", get(async move || health(metrics.status(clock::uptime_ms()), as_dcgm)))
}

fn scrape_route(write: impl Fn(&mut String) -> fmt::Result + Send + Sync + 'static) -> MethodRouter {
    let shared = Arc::new((write, AtomicUsize::new(0)));
    get(async move || {
        let (write, last_size) = &*shared;
        // Growing it step by step would copy it several times over.
        let mut text = String::with_capacity(last_size.load(Ordering::Relaxed) * 9 / 8);
        if write(&mut text).is_err() {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        last_size.store(text.len(), Ordering::Relaxed);
        ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
    })
}

/// 200 while the driver answers for any device, if only to say that it is lost. A probe that failed would mend nothing,
/// and would take away the others' metrics and the XID that says why.
fn health(Status { read, lost, all, problems }: Status, as_dcgm: bool) -> Response {
    let status = if read + lost > 0 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let warnings: String = problems.iter().map(|problem| format!("warning: {problem}\n")).collect();
    let text = format!("{read} of {all} GPUs are being read\n{warnings}");
    if !as_dcgm {
        return (status, text).into_response();
    }
    let text = match (read > 0 && read == all, warnings.is_empty()) {
        (true, true) => "OK".to_owned(),
        (true, false) => format!("OK\n{warnings}"),
        (false, _) => text,
    };
    (status, [("x-registry-available", "true"), ("x-reload-in-progress", "false")], text).into_response()
}

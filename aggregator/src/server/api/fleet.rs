//! The routes that report on findings, control, nodes and the aggregator itself.
//!
//! The handlers that need no query take no report permit, so they answer however busy the ledger is.

use axum::Json;
use axum::http::StatusCode;
use gpuledger_model::config::Moment;
use gpuledger_model::finding::{Finding, Severity};
use gpuledger_model::time::{DAY_MS, Month, Timestamp};
use gpuledger_model::wire::delivery::PauseAnswer;
use prometheus_client::encoding::prometheus_text;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::access::Token;
use crate::fleet::NodeLine;
use crate::ledger::{Amendments, FleetControl};
use crate::server::request::{
    CommaList, FindingFilter, Param, PlainText, Query, Reply, RequestContext, internal_error,
};
use crate::store::AuditEntry;

/// The parameters that select findings.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct FindingsParams {
    /// Also include the findings that have ended since this date or time.
    since: Param<Moment>,
    /// Include only findings of these kinds, separated by commas.
    kind: CommaList<String>,
    /// Include only findings of at least this severity: low, medium, high or critical.
    severity: Param<Severity>,
    /// Include only the findings on this node.
    node: Param<String>,
    /// Include only this tenant and its descendants.
    tenant: Param<String>,
}

pub(crate) async fn findings(
    context: RequestContext,
    Query(params): Query<FindingsParams>,
) -> Reply<Json<Vec<Finding>>> {
    let report = move |context: &RequestContext| {
        let since = context.resolve_time("since", &params.since)?;
        let filter = FindingFilter::new(&params.tenant, &params.node, &params.kind, &params.severity);
        Ok(Json(context.query_findings(since, &filter)?))
    };
    context.run_report(report).await
}

/// The parameters that select control actions.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ControlParams {
    /// Include the actions that have ended since this date or time. The default is one day ago.
    since: Param<Moment>,
    /// Include only the actions on this node.
    node: Param<String>,
    /// Include only this tenant and its descendants.
    tenant: Param<String>,
}

pub(crate) async fn control(context: RequestContext, Query(params): Query<ControlParams>) -> Reply<Json<FleetControl>> {
    let report = move |context: &RequestContext| {
        let since = context.resolve_time("since", &params.since)?.unwrap_or(context.now + -DAY_MS);
        let FleetControl { pause, nodes, actions } = context.ledger().control(since, context.config(), context.now)?;

        let filter = FindingFilter { tenant: params.tenant.text(), node: params.node.text(), ..Default::default() };
        let actions = context.visible_findings(actions, &filter)?;
        if context.caller.tenant().is_some() {
            return Ok(Json(FleetControl { pause: None, nodes: Default::default(), actions }));
        }
        Ok(Json(FleetControl { pause, nodes, actions }))
    };
    context.run_report(report).await
}

pub(crate) async fn pause(context: RequestContext) -> Reply<Json<PauseAnswer>> {
    Reply::new(Ok(Json(PauseAnswer { pause: context.ledger().pause() })))
}

/// The parameters of the list of nodes.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct NodesParams {
    /// The month whose coverage is reported, as YYYY-MM. The default is the current month.
    month: Param<Month>,
}

pub(crate) async fn nodes(context: RequestContext, Query(params): Query<NodesParams>) -> Reply<Json<Vec<NodeLine>>> {
    let month = params.month.value().unwrap_or(context.current_month());
    context.run_report(move |context| Ok(Json(context.ledger().nodes(month, context.config(), context.now)?))).await
}

pub(crate) async fn amendments(context: RequestContext) -> Reply<Json<Amendments>> {
    context.run_report(|context| Ok(Json(context.ledger().amendments()?))).await
}

/// The parameters of the audit log.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AuditParams {
    /// Include only the changes that were made since this date or time.
    since: Param<Moment>,
}

pub(crate) async fn audit(context: RequestContext, Query(params): Query<AuditParams>) -> Reply<Json<Vec<AuditEntry>>> {
    let report = move |context: &RequestContext| {
        let since = context.resolve_time("since", &params.since)?.unwrap_or(Timestamp(0));
        Ok(Json(context.ledger().audit(since)?))
    };
    context.run_report(report).await
}

pub(crate) async fn tokens(context: RequestContext) -> Reply<Json<Vec<Token>>> {
    Reply::new(Ok(Json(context.ledger().tokens().list())))
}

pub(crate) async fn health(context: RequestContext) -> Reply<PlainText> {
    let (status, text) = if context.server.parts.metrics.last_commit_failed() {
        (StatusCode::SERVICE_UNAVAILABLE, "the last commit failed; see the log\n")
    } else {
        (StatusCode::OK, "ok\n")
    };
    Reply::new(Ok(PlainText { status, content_type: "text/plain; charset=utf-8", text: text.to_owned() }))
}

pub(crate) async fn metrics(context: RequestContext) -> Reply<PlainText> {
    let parts = &context.server.parts;
    parts.metrics.set_tokens(&context.ledger().tokens());

    let mut text = String::new();
    Reply::new(match prometheus_text::encode(&mut text, &parts.registry) {
        Ok(()) => Ok(PlainText { status: StatusCode::OK, content_type: prometheus_text::CONTENT_TYPE, text }),
        Err(error) => Err(internal_error(error)),
    })
}

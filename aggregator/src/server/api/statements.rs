//! The routes that read statements.

use std::collections::BTreeSet;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, MediaType, Operation};
use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use gpuledger_billing::Statement;
use gpuledger_billing::explanation::Explanation;
use gpuledger_billing::render::focus;
use gpuledger_model::time::Month;
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ledger::statement_files::{Format, GroupBy, RenderOptions, file_name};
use crate::ledger::{Pricing, ReportQuery};
use crate::server::request::{
    Param, Path, Query, Reply, RequestContext, describe_response, internal_error, parse_segment,
};

const UNPRICED_LINES_HEADER: &str = "gpuledger-unpriced-lines-left-out";

/// The path of a route that concerns one month.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MonthPath {
    /// The month, as YYYY-MM.
    #[serde(deserialize_with = "parse_segment")]
    pub month: Month,
}

/// The path of one statement line.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct LinePath {
    /// The month, as YYYY-MM.
    #[serde(deserialize_with = "parse_segment")]
    month: Month,
    /// The line's id, as the statement gives it.
    line: String,
}

/// The parameters that choose a statement's tenant and file format.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StatementParams {
    /// Include only this tenant and its descendants.
    tenant: Param<String>,
    /// Download the statement as a file in this format: json, csv, parquet, html, table, focus, focus-parquet or
    /// journal.
    format: Param<Format>,
    /// Add the tenants up by parent or by cost-centre, in the formats csv, parquet and table.
    by: Param<GroupBy>,
    /// The version of FOCUS to write: 1.2, which is the default, or 1.4.
    focus_version: Param<focus::Version>,
}

/// The parameters that narrow the explanation of a line.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LineParams {
    /// Include only the workload with this name or id.
    workload: Param<String>,
}

/// A statement in the format that the caller has chosen.
pub(crate) struct StatementFile {
    format: Format,
    bytes: Vec<u8>,
    /// The name to save the file under. Without one, a browser shows the statement and does not download it.
    download_name: Option<String>,
    /// The number of unpriced lines that a FOCUS file or a journal leaves out.
    omitted_lines: Option<String>,
}

impl IntoResponse for StatementFile {
    fn into_response(self) -> Response {
        let disposition =
            self.download_name.map(|name| [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))]);
        let omitted_lines = self.omitted_lines.map(|count| [(UNPRICED_LINES_HEADER, count)]);
        let content_type = [(header::CONTENT_TYPE, self.format.media_type())];
        (disposition, omitted_lines, content_type, self.bytes).into_response()
    }
}

impl OperationOutput for StatementFile {
    type Inner = Statement;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let description = "The statement as JSON, or as the file that `format` asks for.";
        let (status, mut response) =
            describe_response::<Json<Statement>>(context, operation, StatusCode::OK, description);
        for media_type in ["application/vnd.apache.parquet", "text/csv", "text/html", "text/plain"] {
            response.content.insert(media_type.to_owned(), MediaType::default());
        }
        vec![(status, response)]
    }
}

pub(crate) async fn months(context: RequestContext) -> Reply<Json<BTreeSet<Month>>> {
    context.run_report(|context| Ok(Json(context.ledger().months(context.config(), context.now)?))).await
}

pub(crate) async fn statement(
    context: RequestContext,
    Path(MonthPath { month }): Path<MonthPath>,
    Query(params): Query<StatementParams>,
) -> Reply<StatementFile> {
    context.run_report(move |context| render_statement(context, month, &params)).await
}

fn render_statement(
    context: &RequestContext,
    month: Month,
    params: &StatementParams,
) -> Result<StatementFile, ApiError> {
    let requested_format = params.format.value();
    let format = requested_format.unwrap_or(Format::Json);
    let mut rendering = RenderOptions {
        by: params.by.value(),
        focus_version: params.focus_version.value(),
        ..RenderOptions::new(format)
    };
    let is_journal = format == Format::Journal;
    if is_journal && rendering.by.is_some() {
        return Err(ApiError::bad_request("a journal has an entry for each tenant, so it takes no `by`"));
    }
    if format.is_focus() && rendering.by.is_some() {
        return Err(ApiError::bad_request("FOCUS has a row for each line, so it takes no `by`"));
    }
    if !format.is_focus() && rendering.focus_version.is_some() {
        return Err(ApiError::bad_request("`focus_version` is for the formats focus and focus-parquet"));
    }

    let scope = context.tenant_scope(params.tenant.text())?;
    let tenant = scope.last().map(String::as_str);
    let in_full = tenant.is_some() && format.has_overview();
    let query = ReportQuery { month, pricing: Pricing::AsClosed, with_days: format == Format::Html, in_full };
    let (statement, days) = context.visible_report(&query, &scope)?;

    if is_journal {
        rendering.accounts = context.ledger().accounts(&statement, context.config())?;
    }

    let omitted_lines = (format.is_focus() || is_journal).then(|| focus::left_out(&statement).to_string());
    let bytes = rendering.render(statement, &days, tenant).map_err(internal_error)?;
    let download_name = requested_format.map(|format| download_name(format, month, tenant));
    Ok(StatementFile { format, bytes, download_name, omitted_lines })
}

fn download_name(format: Format, month: Month, tenant: Option<&str>) -> String {
    let prefix = match format {
        Format::Focus | Format::FocusParquet => "focus",
        Format::Journal => "journal",
        _ => "statement",
    };
    let extension = format.extension();
    match tenant {
        Some(tenant) => format!("{prefix}-{month}-{}.{extension}", file_name(tenant)),
        None => format!("{prefix}-{month}.{extension}"),
    }
}

pub(crate) async fn line(
    context: RequestContext,
    Path(LinePath { month, line }): Path<LinePath>,
    Query(params): Query<LineParams>,
) -> Reply<Json<Explanation>> {
    let report = move |context: &RequestContext| {
        let scope = context.tenant_scope(None)?;
        Ok(Json(context.visible_line(month, &line, params.workload.text(), &scope)?))
    };
    context.run_report(report).await
}

//! OpenCost's `/allocation` API, for scripts that were written against it. It reports the costs of GPUs only.
//!
//! A request names a window, the properties to aggregate by, and filters. It becomes one usage query that is grouped
//! by every dimension that those properties read. The rows of each step are then filtered and added up into named
//! allocations, and idle capacity is either listed beside them or shared among them.

mod aggregation;
mod allocation;
mod filter;
mod parameters;
mod property;
mod unmetered;
mod window;

use std::collections::BTreeSet;

use axum::Json;
use axum::response::{IntoResponse, Response};
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Serialize;

use self::aggregation::Aggregation;
use self::allocation::{AllocationSet, Window};
use self::parameters::AllocationParams;
pub(crate) use self::parameters::may_ignore;
use self::property::{Property, inherit_namespace_labels};
use crate::ledger::usage::{MAX_DIMENSIONS, UsageQuery};
use crate::server::request::{Query, Reply, RequestContext};

const NANOSECONDS_PER_MS: i64 = 1_000_000;

/// The response of `/allocation`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct AllocationSets {
    code: u16,
    status: &'static str,
    /// There is one set of allocations for each step.
    data: Vec<AllocationSet>,
    simulated: bool,
}

/// The response of `/allocation/summary`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct AllocationSummary {
    code: u16,
    status: &'static str,
    data: SummaryRange,
    simulated: bool,
}

#[derive(Serialize, JsonSchema)]
struct SummaryRange {
    /// The length of the first step, in nanoseconds.
    step: i64,
    sets: Vec<SummarySet>,
    window: Window,
}

#[derive(Serialize, JsonSchema)]
struct SummarySet {
    allocations: AllocationSet,
    window: Window,
}

/// The allocations of every step, from which either form of response is made.
struct Allocations {
    sets: Vec<SummarySet>,
    simulated: bool,
}

pub(crate) async fn allocation_sets(
    context: RequestContext,
    Query(params): Query<AllocationParams>,
) -> Reply<Json<AllocationSets>> {
    let report = move |context: &RequestContext| {
        let Allocations { sets, simulated } = compute(context, &params)?;
        let data = sets.into_iter().map(|set| set.allocations).collect();
        Ok(Json(AllocationSets { code: 200, status: "success", data, simulated }))
    };
    context.run_report(report).await
}

pub(crate) async fn allocation_summary(
    context: RequestContext,
    Query(params): Query<AllocationParams>,
) -> Reply<Json<AllocationSummary>> {
    let report = move |context: &RequestContext| {
        let Allocations { sets, simulated } = compute(context, &params)?;
        let first = sets.first().map(|set| set.window).unwrap_or_default();
        let last = sets.last().map(|set| set.window).unwrap_or_default();
        let data = SummaryRange {
            step: (first.end - first.start) * NANOSECONDS_PER_MS,
            sets,
            window: Window { start: first.start, end: last.end },
        };
        Ok(Json(AllocationSummary { code: 200, status: "success", data, simulated }))
    };
    context.run_report(report).await
}

/// Writes an error with OpenCost's keys, `code` and `message`, as well as this API's own `error`.
pub(crate) fn error_response(error: ApiError) -> Response {
    let body = serde_json::json!({"code": error.status.as_u16(), "message": error.error, "error": error.error});
    let (head, _) = error.into_response().into_parts();
    Response::from_parts(head, Json(body).into_response().into_body())
}

fn compute(context: &RequestContext, params: &AllocationParams) -> Result<Allocations, ApiError> {
    let steps = window::steps(params, context.now, &context.config().timezone)?;
    let aggregation = plan_aggregation(context, params)?;

    let scope = context.tenant_scope(params.tenant.text())?;
    let query = UsageQuery { steps, by: aggregation.dimensions(), only: Vec::new(), under: scope };
    let mut usage = context.ledger().usage(&query, context.config(), context.now)?;
    for row in &mut usage.rows {
        inherit_namespace_labels(&mut row.by);
    }
    if usage.rows.windows(2).any(|pair| pair[0].currency != pair[1].currency) {
        return Err(ApiError::bad_request("the currency changes within this window; ask for each month separately"));
    }

    // Idle capacity belongs to the operator, so an answer that is narrowed to a tenant has none.
    let wants_idle = params.include_idle.is_true() || params.idle.is_true() || aggregation.share_idle;
    let idle = if wants_idle && query.under.is_empty() {
        context.ledger().idle_capacity(&query.steps, aggregation.idle_by_node, context.config(), context.now)?
    } else {
        Vec::new()
    };

    let mut sets = Vec::new();
    for step in &query.steps {
        let usage_rows = rows_starting_at(&usage.rows, step.start, |row| row.start);
        let idle_rows = rows_starting_at(&idle, step.start, |row| row.start);
        let window = Window { start: step.start, end: step.end };
        sets.push(SummarySet { allocations: aggregation.allocate(window, usage_rows, idle_rows, context.now), window });
    }
    Ok(Allocations { sets, simulated: usage.simulated })
}

fn plan_aggregation(context: &RequestContext, params: &AllocationParams) -> Result<Aggregation, ApiError> {
    let requested = &params.aggregate.items;
    let mut properties = if requested.is_empty() { Property::defaults() } else { requested.clone() };
    let mut filter = params.combined_filter()?;

    let dimensions: BTreeSet<_> = properties.iter().chain(filter.properties()).map(Property::dimension).collect();
    if dimensions.len() > MAX_DIMENSIONS {
        return Err(ApiError::bad_request("`aggregate` and the filters name too many properties"));
    }

    if properties.iter().chain(filter.properties()).any(Property::may_be_sanitized) {
        let attribute_names = context.ledger().attribute_names()?;
        for property in properties.iter_mut().chain(filter.properties_mut()) {
            property.add_real_names(&attribute_names);
        }
    }

    let idle_by_node = params.idle_by_node.is_true();
    Ok(Aggregation {
        properties,
        filter,
        share_idle: params.share_idle.is_true(),
        idle_by_node,
        split_idle: params.split_idle.is_true() || idle_by_node,
    })
}

/// Returns the rows of the step that begins at `start`. The rows must be sorted by their start.
fn rows_starting_at<Row>(rows: &[Row], start: Timestamp, start_of: fn(&Row) -> Timestamp) -> &[Row] {
    let first = rows.partition_point(|row| start_of(row) < start);
    let end = rows.partition_point(|row| start_of(row) <= start);
    &rows[first..end]
}

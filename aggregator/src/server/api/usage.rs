//! The routes that report usage and goodput.

use std::ops::Range;

use axum::Json;
use gpuledger_model::config::Moment;
use gpuledger_model::time::{Month, QUARTER_MS, Timestamp};
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ledger::usage::{Dimension, MAX_DIMENSIONS, Step, Usage, UsageQuery};
use crate::server::request::{CommaList, FromParam, Param, Query, Repeated, Reply, RequestContext};
use crate::store::GoodputRow;

/// The parameters of a usage report.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct UsageParams {
    /// The month to report, as YYYY-MM. The default is the current month.
    month: Param<Month>,
    /// The date or time at which the window starts, in place of `month`. Like `end`, it is rounded down to a quarter of
    /// an hour, except that 23:59:59 counts as midnight.
    start: Param<Moment>,
    /// The date or time before which the window ends. The default is now.
    end: Param<Moment>,
    /// Divide the window into steps of this length: hour, day, month, or a multiple of 15m.
    step: Param<Step>,
    /// The dimensions to group by, separated by commas. The default is `tenant`, and an empty value groups by nothing.
    by: CommaList<Dimension>,
    /// Include only usage with this DIMENSION=VALUE. It may be repeated, and values of one dimension are alternatives.
    filter: Repeated<FilterTerm>,
    /// Include only this tenant and its descendants.
    tenant: Param<String>,
}

/// One `DIMENSION=VALUE` of the parameter `filter`.
struct FilterTerm {
    dimension: Dimension,
    value: String,
}

impl FromParam for FilterTerm {
    fn from_param(text: &str) -> Result<Self, String> {
        let (dimension, value) = text.split_once('=').ok_or("expected DIMENSION=VALUE")?;
        Ok(FilterTerm { dimension: dimension.parse()?, value: value.to_owned() })
    }
}

/// The parameters of a goodput report.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GoodputParams {
    /// The month to report, as YYYY-MM. The default is the current month.
    month: Param<Month>,
    /// Give a row for each tenant, which is the default, or for each workload.
    by: Param<GoodputGrouping>,
    /// Include only this tenant and its descendants.
    tenant: Param<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum GoodputGrouping {
    Tenant,
    Workload,
}

impl FromParam for GoodputGrouping {
    fn from_param(text: &str) -> Result<Self, String> {
        match text {
            "tenant" => Ok(GoodputGrouping::Tenant),
            "workload" => Ok(GoodputGrouping::Workload),
            _ => Err("expected tenant or workload".to_owned()),
        }
    }
}

pub(crate) async fn usage(context: RequestContext, Query(params): Query<UsageParams>) -> Reply<Json<Usage>> {
    let report = move |context: &RequestContext| {
        let query = usage_query(context, params)?;
        Ok(Json(context.ledger().usage(&query, context.config(), context.now)?))
    };
    context.run_report(report).await
}

fn usage_query(context: &RequestContext, params: UsageParams) -> Result<UsageQuery, ApiError> {
    let window = usage_window(context, &params)?;

    let by = if params.by.is_present { params.by.items } else { vec![Dimension::column("tenant")] };
    let only = group_by_dimension(params.filter);
    if by.len() + only.len() > MAX_DIMENSIONS {
        return Err(ApiError::bad_request(format!(
            "`by` and `filter` have at most {MAX_DIMENSIONS} dimensions between them"
        )));
    }

    let step = params.step.value().unwrap_or(Step::Whole);
    let steps = step.divide(window, &context.config().timezone).map_err(ApiError::bad_request)?;
    Ok(UsageQuery { steps, by, only, under: context.tenant_scope(params.tenant.text())? })
}

fn usage_window(context: &RequestContext, params: &UsageParams) -> Result<Range<Timestamp>, ApiError> {
    let start = context.resolve_time("start", &params.start)?;
    let end = context.resolve_time("end", &params.end)?;
    match (start, end, params.month.value()) {
        (None, None, month) => {
            let month = month.unwrap_or(context.current_month());
            Ok(context.ledger().month_range(month, context.config(), context.now)?)
        }
        (Some(start), end, None) => Ok(start..end.unwrap_or(context.now.ceil(QUARTER_MS))),
        _ => Err(ApiError::bad_request("give `month`, or `start`, or `start` and `end`")),
    }
}

/// Collects the values that the filter allows for each dimension.
fn group_by_dimension(Repeated(terms): Repeated<FilterTerm>) -> Vec<(Dimension, Vec<String>)> {
    let mut groups: Vec<(Dimension, Vec<String>)> = Vec::new();
    for term in terms {
        match groups.iter_mut().find(|(dimension, _)| *dimension == term.dimension) {
            Some((_, values)) => values.push(term.value),
            None => groups.push((term.dimension, vec![term.value])),
        }
    }
    groups
}

pub(crate) async fn goodput(
    context: RequestContext,
    Query(params): Query<GoodputParams>,
) -> Reply<Json<Vec<GoodputRow>>> {
    let report = move |context: &RequestContext| {
        let month = params.month.value().unwrap_or(context.current_month());
        let by_workload = params.by.value() == Some(GoodputGrouping::Workload);
        let scope = context.tenant_scope(params.tenant.text())?;
        Ok(Json(context.ledger().goodput(month, by_workload, &scope, context.config(), context.now)?))
    };
    context.run_report(report).await
}

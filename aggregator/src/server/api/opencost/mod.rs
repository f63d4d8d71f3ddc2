//! OpenCost's `/allocation` with the costs of GPUs alone, for scripts that were written against that.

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
use gpuledger_service::http::Refusal;
use schemars::JsonSchema;
use serde::Serialize;

use self::allocation::{Set, Window};
use self::filter::Filter;
pub(super) use self::parameters::PARAMETERS;
use self::property::{Property, inherit_namespace_labels};
use super::call::{Call, json};
use super::route::Reply;
use crate::ledger::usage::{Dimension, MOST_DIMENSIONS, UsageQuestion};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AllocationSets")]
pub(super) struct Sets {
    code: u16,
    status: &'static str,
    /// One set for each step.
    data: Vec<Set>,
    simulated: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AllocationSummary")]
pub(super) struct Summary {
    code: u16,
    status: &'static str,
    data: SummaryRange,
    simulated: bool,
}

#[derive(Serialize, JsonSchema)]
struct SummaryRange {
    /// In nanoseconds.
    step: i64,
    sets: Vec<SummarySet>,
    window: Window,
}

#[derive(Serialize, JsonSchema)]
struct SummarySet {
    allocations: Set,
    window: Window,
}

fn flag(call: &Call, name: &str) -> Result<bool, Refusal> {
    let read = |own: &str| match own.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    };
    Ok(call.read(name, "true or false", read)? == Some(true))
}

/// Those of `all`, which is in order, that begin at `start`.
fn at<T>(all: &[T], start: Timestamp, start_of: fn(&T) -> Timestamp) -> &[T] {
    &all[all.partition_point(|own| start_of(own) < start)..all.partition_point(|own| start_of(own) <= start)]
}

fn compute(call: &Call) -> Result<(Vec<SummarySet>, bool), Refusal> {
    parameters::refuse_unknown(call)?;
    let steps = window::steps(call)?;
    let asked =
        call.list("aggregate").map(|own| own.parse().map_err(|own| Refusal::bad(format!("`aggregate`: {own}"))));
    let asked = Some(asked.collect::<Result<Vec<Property>, _>>()?).filter(|own| !own.is_empty());
    let mut aggregate = asked.unwrap_or_else(Property::usual);
    let mut filter = Filter::parse(call.text("filter")?.unwrap_or_default())
        .map_err(|own| Refusal::bad(format!("`filter`: {own}")))?;
    for (parameter, property) in filter::LISTS {
        filter
            .add_list(property, call.list(parameter))
            .map_err(|cause| Refusal::bad(format!("`{parameter}`: {cause}")))?;
    }
    let named: BTreeSet<_> = aggregate.iter().chain(filter.properties()).map(Property::dimension).collect();
    if named.len() > MOST_DIMENSIONS {
        return Err(Refusal::bad("`aggregate` and the filters name too many properties"));
    }
    if aggregate.iter().chain(filter.properties()).any(Property::may_be_sanitized) {
        let attribute_names = call.store().attribute_names()?;
        for property in aggregate.iter_mut().chain(filter.properties_mut()) {
            property.add_real_names(&attribute_names);
        }
    }

    let include = flag(call, "includeIdle")? | flag(call, "idle")?;
    let (share, by_node) = (flag(call, "shareIdle")?, flag(call, "idleByNode")?);
    let split_idle = flag(call, "splitIdle")? || by_node;

    // An allocation's properties include what its pod or its controller lies in, which makes no more rows.
    let mut by: Vec<Dimension> =
        aggregate.iter().chain(filter.properties()).flat_map(Property::sources).cloned().collect();
    let has = |names: &[&str]| by.iter().any(|own| names.contains(&own.name()));
    let around = [
        ("cluster", true),
        ("node", by_node || has(&["pod"])),
        ("namespace", has(&["pod", "container", "controller"])),
    ];
    by.extend(around.into_iter().filter(|own| own.1).map(|own| Dimension::column(own.0)));
    let by: Vec<Dimension> = BTreeSet::from_iter(by).into_iter().collect();
    let question = UsageQuestion { steps, by, only: Vec::new(), under: call.under()? };
    let mut usage = call.store().usage(&question, call.config(), call.now)?;
    for row in &mut usage.rows {
        inherit_namespace_labels(&mut row.by);
    }
    if usage.rows.windows(2).any(|pair| pair[0].currency != pair[1].currency) {
        return Err(Refusal::bad("the currency changes within this window; ask for each month apart"));
    }
    let with_idle = (include || share) && question.under.is_empty();
    let idle =
        if with_idle { call.store().idle(&question.steps, by_node, call.config(), call.now)? } else { Vec::new() };
    let how = allocation::Recipe { aggregate, filter, share, by_node, split_idle, now: call.now };
    let sets = question.steps.iter().map(|step| {
        let allocations =
            how.set(step, at(&usage.rows, step.start, |own| own.start), at(&idle, step.start, |own| own.start));
        SummarySet { allocations, window: Window { start: step.start, end: step.end } }
    });
    Ok((sets.collect(), usage.simulated))
}

pub(super) fn sets(call: &Call) -> Reply {
    let (sets, simulated) = compute(call)?;
    json(Sets { code: 200, status: "success", data: sets.into_iter().map(|own| own.allocations).collect(), simulated })
}

pub(super) fn summary(call: &Call) -> Reply {
    let (sets, simulated) = compute(call)?;
    let [first, last] = [sets.first(), sets.last()].map(|own| own.map(|own| own.window).unwrap_or_default());
    let (step, window) = ((first.end - first.start) * 1_000_000, Window { start: first.start, end: last.end });
    json(Summary { code: 200, status: "success", data: SummaryRange { step, sets, window }, simulated })
}

pub(super) fn refusal(refusal: Refusal) -> Response {
    let body = serde_json::json!({"code": refusal.status.as_u16(), "message": refusal.error, "error": refusal.error});
    let (head, _) = refusal.into_response().into_parts();
    Response::from_parts(head, Json(body).into_response().into_body())
}

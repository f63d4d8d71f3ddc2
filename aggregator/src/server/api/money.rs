//! Routes for statements, usage and goodput.

use std::collections::BTreeSet;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gpuledger_billing::Statement;
use gpuledger_billing::explanation::{DayCost, Explanation};
use gpuledger_billing::render::focus;
use gpuledger_model::time::{Month, QUARTER_MS};
use gpuledger_service::http::Refusal;

use super::call::{Call, failure, json};
use super::route::Reply;
use crate::ledger::form::{Form, Format, file_name};
use crate::ledger::usage::{Dimension, MOST_DIMENSIONS, Step, UsageQuestion};
use crate::ledger::{Pricing, Question};
use crate::store::StoreError;

/// The longest of a line's workloads that an answer holds.
const MOST_HOLDINGS: u32 = 10_000;

/// Cut down to what the caller may see and asks for.
pub(crate) fn own_statement(call: &Call, month: Month, by_day: bool) -> Result<(Statement, Vec<DayCost>), Refusal> {
    let under = call.under()?;
    let (mut statement, mut days) = match by_day {
        true => call.store().statement_by_day(month, call.config(), call.now)?,
        false => (call.store().statement(month, call.config(), call.now)?, Vec::new()),
    };
    under.iter().for_each(|name| statement.narrow_to(name));
    let unknown = |name: &String| call.caller.tenant() != Some(name) && call.config().tenants.policy(name).is_none();
    if statement.tenants.is_empty() && under.last().is_some_and(unknown) {
        return Err(Refusal::new(StatusCode::NOT_FOUND, format!("the statement of {month} has no such tenant")));
    }
    let seen: BTreeSet<&String> = statement.tenants.iter().map(|own| &own.tenant).collect();
    days.retain(|own| seen.contains(&own.tenant));
    Ok((statement, days))
}

pub(crate) fn own_line(call: &Call, month: Month) -> Result<Explanation, Refusal> {
    let owned = |name: &str| call.text(name).map(|own| own.map(str::to_owned));
    let line = Some(owned("line")?.ok_or_else(|| Refusal::bad("`line` is missing"))?);
    let question = Question {
        month,
        pricing: Pricing::AsClosed,
        line,
        tenant: None,
        workload: owned("workload")?,
        most_holdings: MOST_HOLDINGS,
        under: call.under()?,
    };
    let unknown =
        || Refusal::new(StatusCode::NOT_FOUND, format!("the statement of {month} has no one line of that id"));
    let line = match call.store().explain(&question, call.config(), call.now) {
        Err(StoreError::Refused(_)) => None,
        found => found?.pop(),
    };
    let line = line.ok_or_else(unknown)?;
    Ok(if call.caller.tenant().is_some() { line.for_tenant() } else { line })
}

pub(super) fn months(call: &Call) -> Reply {
    json(call.store().months(call.config(), call.now)?)
}

pub(super) fn statement(call: &Call) -> Reply {
    let (month, asked) = (call.month()?, call.choice::<Format>("format")?);
    let format = asked.unwrap_or(Format::Json);
    let form = Form { format, by: call.choice("by")?, focus_version: call.choice("focus_version")? };
    if format.is_focus() && form.by.is_some() {
        return Err(Refusal::bad("FOCUS has a row for each line, so it takes no `by`"));
    }
    if !format.is_focus() && form.focus_version.is_some() {
        return Err(Refusal::bad("`focus_version` is for the formats focus and focus-parquet"));
    }
    let (statement, days) = own_statement(call, month, format == Format::Html)?;
    let left_out =
        format.is_focus().then(|| [("gpuledger-unpriced-lines-left-out", focus::left_out(&statement).to_string())]);
    let tenant = call.under()?.pop();
    let bytes = form.render(statement, &days, tenant.as_deref()).map_err(failure)?;
    let named = asked.map(|format| {
        let whose = tenant.map(|own| format!("-{}", file_name(&own))).unwrap_or_default();
        let (what, ending) = (if format.is_focus() { "focus" } else { "statement" }, format.ending());
        [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{what}-{month}{whose}.{ending}\""))]
    });
    Ok((named, left_out, [(header::CONTENT_TYPE, format.media_type())], bytes).into_response())
}

pub(super) fn line(call: &Call) -> Reply {
    json(own_line(call, call.month()?)?)
}

pub(super) fn usage(call: &Call) -> Reply {
    let zone = &call.config().timezone;
    let (start, end) = (call.time("start")?, call.time("end")?);
    let window = match (start, end, call.named_month()?) {
        (None, None, _) => call.store().month_range(call.month()?, call.config(), call.now)?,
        (Some(start), end, None) => start..end.unwrap_or(call.now.ceil(QUARTER_MS)),
        _ => return Err(Refusal::bad("give `month`, or `start`, or `start` and `end`")),
    };
    let step = call.parsed("step", "hour, day, month, or a multiple of 15m")?.unwrap_or(Step::Whole);
    let dimension =
        |name: &str, text: &str| text.parse::<Dimension>().map_err(|own| Refusal::bad(format!("`{name}`: {own}")));
    let mut by = call.list("by").map(|own| dimension("by", own)).collect::<Result<Vec<_>, _>>()?;
    if !call.parameters.iter().any(|own| own.0 == "by") {
        by.push(Dimension::column("tenant"));
    }
    let mut only: Vec<(Dimension, Vec<String>)> = Vec::new();
    for term in call.all("filter") {
        let (name, value) = term.split_once('=').ok_or_else(|| Refusal::bad("`filter`: expected DIMENSION=VALUE"))?;
        let name = dimension("filter", name)?;
        match only.iter_mut().find(|own| own.0 == name) {
            Some(own) => own.1.push(value.to_owned()),
            None => only.push((name, vec![value.to_owned()])),
        }
    }
    if by.len() + only.len() > MOST_DIMENSIONS {
        return Err(Refusal::bad(format!("`by` and `filter` have at most {MOST_DIMENSIONS} dimensions between them")));
    }
    let steps = step.divide(window, zone).map_err(Refusal::bad)?;
    json(call.store().usage(&UsageQuestion { steps, by, only, under: call.under()? }, call.config(), call.now)?)
}

pub(super) fn goodput(call: &Call) -> Reply {
    let by_workload =
        call.read("by", "tenant or workload", |own| ["tenant", "workload"].iter().position(|&it| it == own))?;
    json(call.store().goodput(call.month()?, by_workload == Some(1), &call.under()?, call.config(), call.now)?)
}

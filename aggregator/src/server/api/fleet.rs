//! Routes for findings, control, nodes, and the aggregator itself.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gpuledger_model::finding::{Finding, Severity};
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_service::http::Refusal;
use prometheus_client::encoding::prometheus_text;

use super::call::{Call, failure, json};
use super::route::Reply;
use crate::ledger::FleetControl;

impl Call {
    /// Those that the caller may know of and asks for.
    pub fn own_findings(&self, all: Vec<Finding>) -> Result<Vec<Finding>, Refusal> {
        let (rules, under, node) = (&self.config().tenants, self.under()?, self.text("node")?);
        let severity = self.parsed::<Severity>("severity", "low, medium, high or critical")?;
        let kinds: Vec<&str> = self.list("kind").collect();
        // They are cut down first, or a filter could be used to probe for what has been cut.
        let mut all = self.caller.findings(all, rules);
        all.retain(|own| {
            under.iter().all(|name| own.tenants.iter().any(|own| rules.is_under(own, name)))
                && node.is_none_or(|name| own.node.as_deref() == Some(name))
                && (kinds.is_empty() || kinds.contains(&own.kind.as_str()))
                && severity <= Some(own.severity)
        });
        // A tenant is not told that a neighbour was capped for its sake.
        all.retain(|own| own.kind != "throttle" || own.action.is_some());
        Ok(all)
    }
}

pub(super) fn findings(call: &Call) -> Reply {
    json(call.own_findings(call.store().findings(call.time("since")?, call.config(), call.now)?)?)
}

pub(super) fn control(call: &Call) -> Reply {
    let since = call.time("since")?.unwrap_or(call.now + -DAY_MS);
    let FleetControl { pause, nodes, actions } = call.store().control(since, call.config(), call.now)?;
    let (pause, nodes) = if call.caller.tenant().is_some() { Default::default() } else { (pause, nodes) };
    json(FleetControl { pause, nodes, actions: call.own_findings(actions)? })
}

pub(super) fn nodes(call: &Call) -> Reply {
    json(call.store().nodes(call.month()?, call.config(), call.now)?)
}

pub(super) fn amendments(call: &Call) -> Reply {
    json(call.store().amendments()?)
}

pub(super) fn tokens(call: &Call) -> Reply {
    json(call.store().tokens().list())
}

pub(super) fn audit(call: &Call) -> Reply {
    json(call.store().audit(call.time("since")?.unwrap_or(Timestamp(0)))?)
}

pub(super) fn health(call: &Call) -> Reply {
    Ok(match call.api.parts.metrics.last_commit_failed() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "the last commit failed; see the log\n").into_response(),
        false => "ok\n".into_response(),
    })
}

pub(super) fn metrics(call: &Call) -> Reply {
    let mut text = String::new();
    call.api.parts.metrics.set_tokens(&call.store().tokens());
    prometheus_text::encode(&mut text, &call.api.parts.registry).map_err(failure)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}

//! Reads statements and findings on a caller's behalf, and removes from them what the caller may not see.
//!
//! The API and the web page both read through here, so a tenant sees the same in each.

use axum::http::StatusCode;
use gpuledger_billing::Statement;
use gpuledger_billing::explanation::{DayCost, Explanation};
use gpuledger_model::finding::{Finding, Severity};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::http::ApiError;

use super::{CommaList, Param, RequestContext};
use crate::ledger::{ExplainQuery, Pricing, Report, ReportQuery};
use crate::server::auth::Caller;
use crate::store::StoreError;

/// The explanation of a line lists at most this many of its workloads, those that held the longest.
const MAX_HOLDINGS: u32 = 10_000;

/// The conditions that a request puts on findings. The default accepts every finding.
#[derive(Default)]
pub(crate) struct FindingFilter<'a> {
    pub tenant: Option<&'a str>,
    pub node: Option<&'a str>,
    pub kinds: &'a [String],
    pub min_severity: Option<Severity>,
}

impl<'a> FindingFilter<'a> {
    /// Takes the conditions from a request's parameters.
    pub fn new(
        tenant: &'a Param<String>,
        node: &'a Param<String>,
        kinds: &'a CommaList<String>,
        severity: &Param<Severity>,
    ) -> FindingFilter<'a> {
        FindingFilter { tenant: tenant.text(), node: node.text(), kinds: &kinds.items, min_severity: severity.value() }
    }
}

impl RequestContext {
    /// Returns the tenants that an answer is narrowed to: first the caller's own, and then the one that it asks for.
    ///
    /// A row belongs in the answer if its tenant is, or descends from, every one of them.
    pub fn tenant_scope(&self, requested: Option<&str>) -> Result<Vec<String>, ApiError> {
        // The error is the same whether or not the requested tenant exists.
        if requested.is_some_and(|tenant| !self.caller.may_ask_for(tenant, &self.config().tenants, self.now)) {
            let message = match self.caller {
                Caller::Person(_) => "your groups do not give you access to that tenant",
                _ => "this token sees only its own tenant and its descendants",
            };
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        Ok([self.caller.tenant(), requested].into_iter().flatten().map(str::to_owned).collect())
    }

    /// Returns a month's statement, narrowed to `scope`. The daily costs are empty unless `with_days` is set.
    pub fn visible_statement(
        &self,
        month: Month,
        scope: &[String],
        with_days: bool,
    ) -> Result<(Statement, Vec<DayCost>), ApiError> {
        self.visible_report(&ReportQuery { month, pricing: Pricing::AsClosed, with_days, in_full: false }, scope)
    }

    /// Returns the statement that `query` asks for, narrowed to `scope`, and its daily costs.
    pub fn visible_report(&self, query: &ReportQuery, scope: &[String]) -> Result<(Statement, Vec<DayCost>), ApiError> {
        let month = query.month;
        let Report { statement, days } = self.ledger().report(query, scope, self.config(), self.now)?;

        let is_unknown =
            |tenant: &String| self.caller.tenant() != Some(tenant) && self.config().tenants.policy(tenant).is_none();
        if statement.tenants.is_empty() && scope.last().is_some_and(is_unknown) {
            return Err(ApiError::new(StatusCode::NOT_FOUND, format!("the statement of {month} has no such tenant")));
        }
        Ok((statement, days))
    }

    /// Explains one line of a statement. A line outside `scope` gives the same error as one that does not exist.
    pub fn visible_line(
        &self,
        month: Month,
        line_id: &str,
        workload: Option<&str>,
        scope: &[String],
    ) -> Result<Explanation, ApiError> {
        let query = ExplainQuery {
            month,
            pricing: Pricing::AsClosed,
            line: Some(line_id.to_owned()),
            tenant: None,
            workload: workload.map(str::to_owned),
            max_holdings: MAX_HOLDINGS,
            under: scope.to_vec(),
        };
        let explanation = match self.ledger().explain(&query, self.config(), self.now) {
            Ok(mut explanations) => explanations.pop(),
            Err(StoreError::Refused(_)) => None,
            Err(error) => return Err(error.into()),
        };
        let Some(explanation) = explanation else {
            let message = format!("that id does not name exactly one line in the statement of {month}");
            return Err(ApiError::new(StatusCode::NOT_FOUND, message));
        };
        Ok(if self.caller.tenant().is_some() { explanation.for_tenant() } else { explanation })
    }

    /// Returns the visible findings that match `filter` and are open, or have ended after `since`.
    pub fn query_findings(&self, since: Option<Timestamp>, filter: &FindingFilter) -> Result<Vec<Finding>, ApiError> {
        self.visible_findings(self.ledger().findings(since, self.config(), self.now)?, filter)
    }

    /// Returns the findings that concern the caller and match `filter`, in the form in which the caller may see them.
    pub fn visible_findings(&self, findings: Vec<Finding>, filter: &FindingFilter) -> Result<Vec<Finding>, ApiError> {
        let rules = &self.config().tenants;
        let scope = self.tenant_scope(filter.tenant)?;

        // Findings are redacted before they are filtered. Otherwise a filter could probe for what has been removed.
        let mut findings = self.caller.redact_findings(findings, rules);
        findings.retain(|finding| {
            scope
                .iter()
                .all(|ancestor| finding.tenants.iter().any(|tenant| rules.is_under(tenant, ancestor, finding.start)))
                && filter.node.is_none_or(|node| finding.node.as_deref() == Some(node))
                && (filter.kinds.is_empty() || filter.kinds.contains(&finding.kind))
                && filter.min_severity.is_none_or(|severity| finding.severity >= severity)
        });

        // A tenant is not told that a neighbour was capped for its sake.
        findings.retain(|finding| finding.kind != "throttle" || finding.action.is_some());
        Ok(findings)
    }
}

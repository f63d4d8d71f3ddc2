//! What a tenant may see of a statement, which is also the JSON form that it gets.
//!
//! Each field is copied by name, so a new field of a [`Statement`] reaches no tenant until it is added here. Pages and
//! files for a tenant are drawn from a statement that is made again from this view alone.

use std::collections::BTreeMap;

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Closed, Correction, Coverage, Group, JobLimit, Line, Overview, Statement, Status, TenantTotal, Throttle};

/// What a tenant sees in place of the operator's reason for an override, which may be about another tenant.
const WITHHELD_REASON: &str = "the reason is in the operator's statement";

/// The statement of one tenant and its descendants. Every total covers only those tenants.
#[derive(Debug, Serialize, JsonSchema)]
pub struct TenantStatement {
    month: Month,
    status: Status,
    currency: String,
    timezone: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    start: Timestamp,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    end: Timestamp,
    issuer: String,
    simulated: bool,
    total: Decimal,
    corrections_total: Decimal,
    gpu_hours: Decimal,
    gpu_seconds: Decimal,
    unpriced_gpu_hours: Decimal,
    imported_gpu_hours: Decimal,
    coverage: VisibleCoverage,
    closed: Option<VisibleClosed>,
    tenants: Vec<VisibleTotal>,
    parents: Vec<Group>,
    cost_centres: Vec<Group>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overview: Option<Overview>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct VisibleCoverage {
    /// This is the only figure that is about the whole fleet.
    share: Option<Decimal>,
    basis: BTreeMap<Basis, Decimal>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct VisibleClosed {
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    at: Timestamp,
    hash: String,
    previous_month: Option<Month>,
    previous_hash: Option<String>,
    override_reason: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct VisibleTotal {
    tenant: String,
    parent: Option<String>,
    ancestors: Vec<String>,
    cost_centre: Option<String>,
    gpu_hours: Decimal,
    gpu_seconds: Decimal,
    basis: BTreeMap<Basis, Decimal>,
    cost: Option<Decimal>,
    unpriced_gpu_hours: Decimal,
    lines: Vec<Line>,
    corrections: Vec<Correction>,
    throttles: Vec<Throttle>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    limits: Vec<JobLimit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overview: Option<Overview>,
}

impl TenantStatement {
    /// Takes what `tenant` may see from the whole statement.
    pub fn new(mut statement: Statement, tenant: &str) -> TenantStatement {
        statement.retain_under(tenant);
        TenantStatement {
            month: statement.month,
            status: statement.status,
            currency: statement.currency,
            timezone: statement.timezone,
            start: statement.start,
            end: statement.end,
            issuer: statement.issuer,
            simulated: statement.simulated,
            total: statement.total,
            corrections_total: statement.corrections_total,
            gpu_hours: statement.gpu_hours,
            gpu_seconds: statement.gpu_seconds,
            unpriced_gpu_hours: statement.unpriced_gpu_hours,
            imported_gpu_hours: statement.imported_gpu_hours,
            coverage: VisibleCoverage { share: statement.coverage.share, basis: statement.coverage.basis },
            closed: statement.closed.map(VisibleClosed::from),
            tenants: statement.tenants.into_iter().map(VisibleTotal::from).collect(),
            parents: statement.parents,
            cost_centres: statement.cost_centres,
            overview: statement.overview,
        }
    }
}

/// Makes a statement for rendering, in which everything that the tenant may not see is empty.
impl From<TenantStatement> for Statement {
    fn from(view: TenantStatement) -> Statement {
        Statement {
            month: view.month,
            status: view.status,
            currency: view.currency,
            timezone: view.timezone,
            start: view.start,
            end: view.end,
            issuer: view.issuer,
            simulated: view.simulated,
            total: view.total,
            corrections_total: view.corrections_total,
            gpu_hours: view.gpu_hours,
            gpu_seconds: view.gpu_seconds,
            unpriced_gpu_hours: view.unpriced_gpu_hours,
            imported_gpu_hours: view.imported_gpu_hours,
            coverage: Coverage { share: view.coverage.share, basis: view.coverage.basis },
            closed: view.closed.map(Closed::from),
            tenants: view.tenants.into_iter().map(TenantTotal::from).collect(),
            parents: view.parents,
            cost_centres: view.cost_centres,
            operator: Default::default(),
            pools: Vec::new(),
            fleet: Default::default(),
            overview: view.overview,
        }
    }
}

impl From<Closed> for VisibleClosed {
    fn from(closed: Closed) -> VisibleClosed {
        VisibleClosed {
            at: closed.at,
            hash: closed.hash,
            previous_month: closed.previous_month,
            previous_hash: closed.previous_hash,
            override_reason: closed.override_reason.map(|_| WITHHELD_REASON.to_owned()),
        }
    }
}

impl From<VisibleClosed> for Closed {
    fn from(view: VisibleClosed) -> Closed {
        Closed {
            at: view.at,
            hash: view.hash,
            previous_month: view.previous_month,
            previous_hash: view.previous_hash,
            override_reason: view.override_reason,
            tolerated: Vec::new(),
            overridden: Vec::new(),
        }
    }
}

impl From<TenantTotal> for VisibleTotal {
    fn from(total: TenantTotal) -> VisibleTotal {
        VisibleTotal {
            tenant: total.tenant,
            parent: total.parent,
            ancestors: total.ancestors,
            cost_centre: total.cost_centre,
            gpu_hours: total.gpu_hours,
            gpu_seconds: total.gpu_seconds,
            basis: total.basis,
            cost: total.cost,
            unpriced_gpu_hours: total.unpriced_gpu_hours,
            lines: total.lines,
            corrections: total.corrections,
            throttles: total.throttles,
            limits: total.limits,
            overview: total.overview,
        }
    }
}

impl From<VisibleTotal> for TenantTotal {
    fn from(view: VisibleTotal) -> TenantTotal {
        TenantTotal {
            tenant: view.tenant,
            parent: view.parent,
            ancestors: view.ancestors,
            cost_centre: view.cost_centre,
            gpu_hours: view.gpu_hours,
            gpu_seconds: view.gpu_seconds,
            basis: view.basis,
            cost: view.cost,
            unpriced_gpu_hours: view.unpriced_gpu_hours,
            lines: view.lines,
            corrections: view.corrections,
            throttles: view.throttles,
            limits: view.limits,
            overview: view.overview,
        }
    }
}

impl Statement {
    /// Removes everything that is not in the [`TenantStatement`] of `tenant`.
    pub fn narrow_to(&mut self, tenant: &str) {
        *self = TenantStatement::new(self.clone(), tenant).into();
    }
}

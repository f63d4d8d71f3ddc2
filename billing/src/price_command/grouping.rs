//! The steps `payers` and `reserved-cells`, which answer the caller's questions while it groups a month.

use gpuledger_model::config::Config;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::attributes::Attributes;
use gpuledger_model::workload::{Workload, WorkloadKind};
use serde::{Deserialize, Serialize};

use super::PriceError;
use super::snapshot::StoredTerms;
use crate::terms::{Cell, imported_job_tenant, reservations_for};

const PLACE_OF_TERMS: &str = "the terms of the request";

/// Some workloads of a month. A large number of them can be divided among several requests.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PayersRequest {
    terms: StoredTerms,
    workloads: Vec<WorkloadFacts>,
}

/// Everything that decides who pays for a workload. It has no id, so it can stand for many workloads.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadFacts {
    /// The rules that are in force at this time apply.
    rules_from_ms: Timestamp,
    cluster: String,
    kind: WorkloadKind,
    #[serde(default)]
    attributes: Attributes,
    /// The tenant that the node named for a metered workload.
    node_tenant: Option<String>,
    node_tenant_source: Option<TenantSource>,
    /// The tenant that the file named for an imported job. A metered workload has none.
    imported_tenant: Option<String>,
}

/// Who pays for each workload of the request.
#[derive(Serialize)]
pub(super) struct Payers {
    /// The tenants in the order of the workloads. One is null where the workload is unattributed.
    tenants: Vec<Option<String>>,
}

pub(super) fn payers(request: PayersRequest) -> Result<Payers, PriceError> {
    let config = request.terms.parse(PLACE_OF_TERMS)?;
    let tenants = request.workloads.into_iter().map(|facts| payer(&config, facts)).collect::<Result<_, _>>()?;
    Ok(Payers { tenants })
}

fn payer(config: &Config, facts: WorkloadFacts) -> Result<Option<String>, PriceError> {
    let WorkloadFacts { rules_from_ms: at, cluster, kind, attributes, .. } = facts;
    if let Some(name) = &facts.imported_tenant {
        return Ok(Some(imported_job_tenant(&config.tenants, &cluster, kind, attributes, name, at)));
    }

    let named_by_node = match (facts.node_tenant, facts.node_tenant_source) {
        (Some(name), Some(source)) => Some(Tenant { name, source }),
        (Some(name), None) => {
            return Err(PriceError::Invalid(format!("the node_tenant {name:?} has no node_tenant_source")));
        }
        (None, _) => None,
    };
    let workload = Workload { kind, id: String::new(), attributes };
    let tenant = config.tenants.decide_by(config.billing_version, &cluster, &workload, named_by_node, at);
    Ok(tenant.map(|tenant| tenant.name))
}

/// The cells of one pass over a month.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReservedCellsRequest {
    terms: StoredTerms,
    cells: Vec<Cell>,
}

/// The cells that must also be summed by the hour.
#[derive(Serialize)]
pub(super) struct ReservedCells {
    /// The indices of the cells that a reservation applies to.
    cells: Vec<usize>,
}

pub(super) fn reserved_cells(request: ReservedCellsRequest) -> Result<ReservedCells, PriceError> {
    let config = request.terms.parse(PLACE_OF_TERMS)?;
    let is_reserved = |&index: &usize| reservations_for(&config, &request.cells[index]).next().is_some();
    Ok(ReservedCells { cells: (0..request.cells.len()).filter(is_reserved).collect() })
}

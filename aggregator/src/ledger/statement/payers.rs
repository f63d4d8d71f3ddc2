//! Applies the tenant rules to metered workloads and to imported jobs.

use gpuledger_billing::imported_job_tenant;
use gpuledger_model::config::Config;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::workload::WorkloadKind;
use gpuledger_model::workload::attributes::Attributes;

use crate::store::StoreError;
use crate::store::month::{ImportedJob, MeteredWorkload};

/// Returns the tenant that pays for a metered workload, or `None` if it is unattributed.
pub(super) fn workload_payer(config: &Config, metered: MeteredWorkload) -> Option<String> {
    let MeteredWorkload { rules_from, cluster, workload, node_tenant } = metered;
    let tenant = config.tenants.decide_by(config.billing_version, &cluster, &workload, node_tenant, rules_from)?;
    Some(tenant.name)
}

/// Returns the tenant that pays for an imported job. If no rule matches, that is the one that the import named.
pub(in crate::ledger) fn job_payer(rules: &TenantRules, job: &ImportedJob) -> Result<String, StoreError> {
    let attributes = match job.kind {
        WorkloadKind::Imported => Attributes::default(),
        _ => serde_json::from_str(&job.attributes).map_err(StoreError::unreadable)?,
    };
    Ok(imported_job_tenant(rules, &job.cluster, job.kind, attributes, &job.tenant, job.rules_from))
}

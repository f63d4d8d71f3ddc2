//! Applies the tenant rules to metered workloads and to imported jobs.

use gpuledger_model::config::Config;
use gpuledger_model::tenant::{Tenant, TenantRules, TenantSource};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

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
    let ImportedJob { rules_from, cluster, tenant: named, attributes, kind } = job;
    let tenant = match *kind {
        kind @ WorkloadKind::Imported => {
            let workload = Workload::new(kind, named).with(Attribute::ImportedTenant, named);
            rules.decide(
                cluster,
                &workload,
                Some(Tenant { name: named.clone(), source: TenantSource::Import }),
                *rules_from,
            )
        }
        // A scheduler's history is billed as it would have been if it had been metered.
        kind => {
            let attributes = serde_json::from_str(attributes).map_err(StoreError::unreadable)?;
            rules.name_on_node(cluster, &Workload { kind, id: String::new(), attributes }, *rules_from)
        }
    };
    Ok(tenant.map_or_else(|| named.clone(), |tenant| tenant.name))
}

//! Applies the tenant rules to usage that the ledger has stored.

use std::collections::BTreeSet;

use gpuledger_model::tenant::{Tenant, TenantRules, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::attributes::Attributes;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use strum::VariantNames;

/// Returns who pays for an imported job under the rules in force `at` a time. `name` is the tenant that its file gave.
pub fn imported_job_tenant(
    rules: &TenantRules,
    cluster: &str,
    kind: WorkloadKind,
    attributes: Attributes,
    name: &str,
    at: Timestamp,
) -> String {
    let tenant = if kind == WorkloadKind::Imported {
        let workload = Workload::new(kind, name).with(Attribute::ImportedTenant, name);
        rules.decide(cluster, &workload, Some(Tenant { name: name.to_owned(), source: TenantSource::Import }), at)
    } else {
        // A scheduler's history is billed as it would have been if it had been metered.
        rules.name_on_node(cluster, &Workload { kind, id: String::new(), attributes }, at)
    };
    tenant.map_or_else(|| name.to_owned(), |tenant| tenant.name)
}

/// Returns the keys of the attributes that can affect who pays. Workloads that differ only in others have one payer.
pub(crate) fn deciding_attributes(rules: &TenantRules) -> BTreeSet<String> {
    let matched = rules.patterns().map(|(key, _)| key);
    let fallbacks = Attribute::VARIANTS.iter().copied().filter(|key| names_tenant_without_rules(key));
    matched.map(str::to_owned).chain(fallbacks.map(str::to_owned)).collect()
}

/// Whether the attribute gives a workload its tenant where no rule matches, as a namespace does.
fn names_tenant_without_rules(key: &str) -> bool {
    let mut workload = Workload::new(WorkloadKind::Container, "example");
    workload.attributes.extend([(key, "example")]);
    TenantRules::default().name_on_node("", &workload, Timestamp::default()).is_some()
}

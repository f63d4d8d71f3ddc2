//! Gives a workload's usage in one month to another tenant, whatever the rules say.

use std::collections::BTreeSet;

use gpuledger_billing::{Reassignment, short_id};
use gpuledger_model::config::Config;
use gpuledger_model::text::join_with_and;
use gpuledger_model::time::{Month, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StoredAmendment;
use crate::ledger::statement::{BillingContext, Depth, MonthReader};
use crate::ledger::{Ledger, refuse};
use crate::store::StoreError;
use crate::store::amendments::{NamedUsage, WorkloadPayer};
use crate::store::month::{Reassignments, Rollups};

/// A command to bill a workload's usage in one month to another tenant.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReassignOrder")]
pub struct ReassignCommand {
    pub month: Month,
    /// The workload's name or its id.
    pub workload: String,
    pub cluster: Option<String>,
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
}

impl Ledger {
    /// Stores a reassignment. Returns `None` if the workload belongs to that tenant already.
    pub fn reassign(
        &self,
        command: &ReassignCommand,
        config: &Config,
        now: Timestamp,
    ) -> Result<Option<StoredAmendment<Reassignment>>, StoreError> {
        self.write(&self.writers.commands, |transaction| {
            reassign(&BillingContext::load(transaction, config, now)?, command)
        })
    }
}

fn reassign(
    context: &BillingContext,
    command: &ReassignCommand,
) -> Result<Option<StoredAmendment<Reassignment>>, StoreError> {
    let ReassignCommand { month, workload, to, reason, .. } = command;
    let no_such_workload = || {
        refuse(format!(
            "no such workload {workload:?} has usage in {month}; `gpuledger explain` lists a line's workloads"
        ))
    };
    let Some(usage) = find_usage(context, command)? else { return no_such_workload() };
    let chosen = usage.paid_by(command.from.as_deref())?;
    let payers = chosen.payers()?;
    if payers.is_empty() {
        return no_such_workload();
    }

    let mut payers: BTreeSet<WorkloadPayer> =
        payers.into_iter().filter(|payer| payer.tenant.as_ref() != Some(to)).collect();
    if payers.len() > 1 {
        let names = payers.iter().map(|WorkloadPayer { cluster, tenant }| {
            format!("{} in {cluster:?}", tenant.as_deref().unwrap_or("nobody"))
        });
        return refuse(format!(
            "{workload:?} names workloads of {}; choose with --from or --cluster",
            join_with_and(names)
        ));
    }
    let Some(WorkloadPayer { cluster, tenant: from }) = payers.pop_first() else { return Ok(None) };

    let position = context.transaction.next_reassignment_position()?;
    let entry = Reassignment {
        id: short_id('R', &serde_json::json!([month, cluster, workload, to, position])),
        made: context.now,
        month: *month,
        workload: workload.clone(),
        from,
        to: to.clone(),
        reason: reason.clone(),
        billed_in: None,
    };
    chosen.reassign(&entry, position)?;
    Ok(Some(StoredAmendment { entry, shown_in: context.chain.months.next_open(*month), repeat: false, warning: None }))
}

/// Collects the month's usage by the workloads that the command names. It refuses a new tenant that nothing knows of,
/// since that is likely to be a mistyped name.
fn find_usage<'t>(
    context: &BillingContext<'t>,
    command: &ReassignCommand,
) -> Result<Option<NamedUsage<'t>>, StoreError> {
    let &BillingContext { transaction, ref chain, config, now } = context;
    let ReassignCommand { month, workload, cluster, to, .. } = command;
    let frozen = chain.months.get(*month).map(|closed| chain.config(closed)).transpose()?;
    let terms = chain.months.terms(*month, frozen.as_ref().unwrap_or(config), now);

    let mut named = None;
    let mut has_usage = false;
    MonthReader::new(transaction, &terms, Depth::Workloads, Reassignments::All)?.for_each_part(
        Rollups::Workloads,
        |usage| {
            has_usage |= usage.has_tenant(to)?;
            named = Some(usage.collect_workload(named.take(), workload, cluster.as_deref())?);
            Ok(())
        },
    )?;

    let is_configured = config.tenants.policy(to).is_some() || terms.config.tenants.policy(to).is_some();
    if !is_configured && !has_usage && !transaction.has_billed(to)? {
        return refuse(format!(
            "{to:?} is no [[tenant]], and has no usage in {month}; add it to the configuration first"
        ));
    }
    Ok(named)
}

//! Lists findings, reviews the fleet for new ones, and records that an operator accepts one.
//!
//! Nodes raise most findings and report them with their batches. The aggregator raises the rest, about silent nodes,
//! budgets and the like. It works those out afresh for each listing, and a periodic review stores when each began and
//! ended.

use std::collections::HashSet;

use gpuledger_billing::{BudgetStatus, GrantStatus};
use gpuledger_model::config::Config;
use gpuledger_model::finding::{self, Accepted, Finding};
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{Month, Timestamp};

use crate::fleet::{self, NodeState, TenantHolding};
use crate::ledger::statement::BillingContext;
use crate::ledger::{Ledger, refuse};
use crate::store::findings::{Acceptance, Episode};
use crate::store::nodes::RetiredNodes;
use crate::store::{StoreError, Transaction};

/// The fleet as a review has found it.
pub struct FleetReview {
    pub findings: Vec<Finding>,
    pub nodes: Vec<NodeState>,
    pub budget_statuses: Vec<BudgetStatus>,
    pub grant_statuses: Vec<GrantStatus>,
    pub holdings: Vec<TenantHolding>,
    pub currency: &'static str,
    pub timezone: Zone,
    pub paused: bool,
}

/// The status of the tenants' budgets and fair shares this month, and the findings that result from it.
struct MonthToDate {
    budget_statuses: Vec<BudgetStatus>,
    findings: Vec<Finding>,
}

impl Ledger {
    /// Returns the open findings, and with `since` those that ended after it. It changes nothing.
    pub fn findings(
        &self,
        since: Option<Timestamp>,
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<Finding>, StoreError> {
        self.store.transaction(|transaction| {
            let retired = transaction.retired_nodes()?;
            let nodes = self.node_states(&retired, config, now)?;

            // Pricing the month takes time, and only a budget or a fair share can make a finding of it.
            let rules = &config.tenants;
            let has_limits =
                rules.known_names().any(|name| rules.budget(name, now).is_some() || rules.fair_share(name).is_some());
            let context = BillingContext::load(transaction, config, now)?;
            let open_ids = open_ids(transaction)?;
            let mut of_tenants = if has_limits { month_to_date(&context, &open_ids)?.findings } else { Vec::new() };
            let grant_statuses = self.grants_in(&context, now)?;
            of_tenants.extend(gpuledger_billing::grant_findings(&grant_statuses, config, &open_ids, now));

            let open = fleet_findings(transaction, &nodes, of_tenants, config, now)?;
            with_stored(transaction, &retired, open, since, config, now)
        })
    }

    /// Reviews the fleet, and stores the starts and ends of the findings that the aggregator raises.
    pub fn review(&self, config: &Config, now: Timestamp) -> Result<FleetReview, StoreError> {
        self.store.transaction(|transaction| {
            let retired = transaction.retired_nodes()?;
            let nodes = self.node_states(&retired, config, now)?;
            let context = BillingContext::load(transaction, config, now)?;
            let open_ids = open_ids(transaction)?;
            let MonthToDate { budget_statuses, findings: mut of_tenants } = month_to_date(&context, &open_ids)?;
            let grant_statuses = self.grants_in(&context, now)?;
            of_tenants.extend(gpuledger_billing::grant_findings(&grant_statuses, config, &open_ids, now));
            let open = fleet_findings(transaction, &nodes, of_tenants, config, now)?;
            transaction.save_fleet_findings(&open, now)?;

            Ok(FleetReview {
                findings: with_stored(transaction, &retired, open, None, config, now)?,
                holdings: fleet::holdings_by_tenant(&nodes, config, now),
                nodes,
                budget_statuses,
                grant_statuses,
                currency: config.currency.code(),
                timezone: config.timezone.clone(),
                paused: self.pause().is_some(),
            })
        })
    }

    /// Accepts the open finding whose id begins with `id`, or withdraws its acceptance if `accepted` is `None`.
    /// Returns the finding as it then is.
    pub fn accept(
        &self,
        id: &str,
        accepted: Option<Accepted>,
        config: &Config,
        now: Timestamp,
    ) -> Result<Finding, StoreError> {
        let finding = self.open_finding(id, config, now)?;
        self.store.transaction(|transaction| transaction.replace_acceptance(&finding.id, accepted.as_ref(), now))?;
        self.open_finding(id, config, now)
    }

    /// Returns the one open finding whose id begins with `id`.
    fn open_finding(&self, id: &str, config: &Config, now: Timestamp) -> Result<Finding, StoreError> {
        let mut found = self.findings(None, config, now)?;
        found.retain(|finding| finding.id.starts_with(id));
        match found.first() {
            Some(first) if found.iter().all(|finding| finding.id == first.id) => Ok(first.clone()),
            Some(_) => refuse(format!("several findings' ids begin with {id:?}; give more of it")),
            None => refuse(format!("no open finding has the id {id:?}; see `gpuledger findings`")),
        }
    }
}

/// Returns the findings that are open or ended after `since`. Those of the aggregator are as of the last review.
pub(crate) fn as_last_reviewed(
    transaction: Transaction,
    since: Timestamp,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    with_stored(transaction, &transaction.retired_nodes()?, transaction.fleet_findings()?, Some(since), config, now)
}

/// Returns the ids of the aggregator's findings that were open at the last review.
fn open_ids(transaction: Transaction) -> Result<HashSet<String>, StoreError> {
    Ok(transaction.fleet_finding_starts()?.into_keys().collect())
}

fn month_to_date(context: &BillingContext, open_ids: &HashSet<String>) -> Result<MonthToDate, StoreError> {
    let &BillingContext { transaction, config, now, .. } = context;
    let statement = context.statement(Month::containing(now, &config.timezone))?;
    let since = transaction.first_usage_start()?;
    let budget_statuses = gpuledger_billing::budget_statuses(&statement, config, since, now);
    let findings = gpuledger_billing::budget_findings(&statement, &budget_statuses, config, open_ids, now);
    Ok(MonthToDate { budget_statuses, findings })
}

/// Returns all findings that the aggregator raises now. One whose episode is stored keeps that episode's start.
///
/// An episode is shown to the ancestors that its tenants had at its start, so a new one begins when a tenant moves.
/// Otherwise the former department would follow the team's figures for as long as a grant lasts.
fn fleet_findings(
    transaction: Transaction,
    nodes: &[NodeState],
    of_tenants: Vec<Finding>,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    let starts = transaction.fleet_finding_starts()?;
    let mut findings = [fleet::findings(nodes, config, now), of_tenants].concat();
    for finding in &mut findings {
        if let Some(&start) = starts.get(&finding.id) {
            let rules = &config.tenants;
            let has_moved = |tenant: &String| rules.lineage(tenant, start).ne(rules.lineage(tenant, now));
            finding.start = if finding.tenants.iter().any(has_moved) { now } else { start };
        }
    }
    Ok(findings)
}

/// Adds the stored findings that are open or ended after `since` to `findings`, which are those that the aggregator
/// raises now. Then it applies acceptances and the configuration to all of them, and sorts them.
fn with_stored(
    transaction: Transaction,
    retired: &RetiredNodes,
    mut findings: Vec<Finding>,
    since: Option<Timestamp>,
    config: &Config,
    now: Timestamp,
) -> Result<Vec<Finding>, StoreError> {
    let open_ids: HashSet<String> = findings.iter().map(|finding| finding.id.clone()).collect();
    for Episode { finding, was_open_at_last_review } in retired.episodes(since)? {
        let is_listed = was_open_at_last_review && open_ids.contains(&finding.id);
        let is_recent = finding.end.is_none_or(|end| since.is_some_and(|since| end >= since));
        if is_recent && !is_listed {
            findings.push(finding);
        }
    }

    let acceptances = transaction.acceptances()?;
    for finding in &mut findings {
        if let Some(acceptances) = acceptances.get(&finding.id) {
            apply_acceptance(finding, acceptances);
        }
        finding.apply_config(config, now);
    }
    finding::sort(&mut findings);
    Ok(findings)
}

/// Gives `finding` the last acceptance that was made before it ended, unless it came with one that lasts longer.
fn apply_acceptance(finding: &mut Finding, acceptances: &[Acceptance]) {
    let last = acceptances.iter().rfind(|acceptance| finding.end.is_none_or(|end| acceptance.made <= end));
    if let Some(Acceptance { accepted, .. }) = last
        && finding.accepted.as_ref().is_none_or(|existing| existing.until <= accepted.until)
    {
        finding.accepted = Some(accepted.clone());
    }
}

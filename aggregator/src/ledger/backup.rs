//! Writes a backup, or the views that reports read, into another database file. Ingest goes on meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gpuledger_billing::mig;
use gpuledger_billing::render::{grants, statement_sheet, view_sheets};
use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::{Month, Timestamp};
use serde::{Deserialize, Serialize};

use super::statement::{BillingContext, DetailedStatement};
use super::{Ledger, Pricing};
use crate::store::StoreError;
use crate::store::views::{DatabaseCopy, ShortView};

/// What a copy of the ledger contains.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum CopyContents {
    /// The whole ledger, and the views.
    Backup,
    /// Only the views, of one month or of all.
    Views(Option<Month>),
    /// The views of one closed month, worked out again under the configuration.
    WhatIf(Month),
}

impl Ledger {
    /// Writes a consistent copy to `path`, which must not exist yet.
    pub fn copy_to(
        &self,
        path: &Path,
        contents: CopyContents,
        config: &Config,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let findings = self.findings(Some(Timestamp(0)), config, now)?;
        self.store.write_copy(path, |transaction, copy| {
            let (only_month, pricing) = match contents {
                CopyContents::Views(month) => (month, Pricing::AsClosed),
                CopyContents::WhatIf(month) => (Some(month), Pricing::WhatIf),
                CopyContents::Backup => {
                    copy.add_ledger()?;
                    (None, Pricing::AsClosed)
                }
            };
            let context = BillingContext::load(transaction, config, now)?;
            write_statement_views(&context, copy, only_month, pricing)?;
            let as_of = only_month.map_or(now, |month| context.terms(month).range.end);
            copy.add_short_view(ShortView::Grants, &grants::sheet(&self.grants_in(&context, as_of)?))?;
            write_finding_views(&context, copy, only_month, &findings)
        })
    }
}

fn write_statement_views(
    context: &BillingContext,
    copy: &mut DatabaseCopy,
    only_month: Option<Month>,
    pricing: Pricing,
) -> Result<(), StoreError> {
    let &BillingContext { transaction, ref chain, config, now } = context;
    let mut months = match only_month {
        Some(month) => BTreeSet::from([month]),
        None => context.months_to_show()?,
    };
    if months.is_empty() {
        months.insert(Month::containing(now, &config.timezone));
    }

    // All months share the views' columns of money, so those get the most decimal places that any currency has.
    let mut frozen_configs = BTreeMap::new();
    for closed in chain.months.in_closing_order() {
        frozen_configs.insert(closed.month, chain.config(closed)?);
    }
    let places =
        frozen_configs.values().map(|frozen| frozen.currency.decimals()).fold(config.currency.decimals(), u32::max);

    let mut statements = Vec::new();
    let mut budget_statuses = Vec::new();
    let mut offers = Vec::new();
    for month in months {
        let DetailedStatement { statement, detail, fleet_time } = context.detailed_statement(month, pricing)?;
        let (nodes, month_config) = match fleet_time {
            Some(fleet_time) => (fleet_time.by_node()?, config),
            None => (transaction.closed_node_month(month)?, frozen_configs.get(&month).unwrap_or(config)),
        };
        copy.add_month(&context.stage_month(&statement, places)?, &detail, &nodes)?;

        let terms = chain.months.terms(month, month_config, now);
        for used in detail.models_with_known_memory()? {
            for offer in mig::offers(&terms, &statement.pools, &used.tenant, &used.cluster, &used.model) {
                offers.push((month, [used.tenant.clone(), used.cluster.clone(), used.model.clone()], offer));
            }
        }
        for status in gpuledger_billing::budget_statuses(&statement, terms.config, statement.start, now) {
            budget_statuses.push((month, view_sheets::TenantPlace::new(&terms, &status.tenant), status));
        }
        statements.push(statement);
    }

    copy.add_short_view(ShortView::Statements, &view_sheets::statements(&statements, now))?;
    copy.add_short_view(ShortView::StatementLines, &statement_sheet::lines(&statements, false))?;
    copy.add_short_view(ShortView::TenantMonths, &view_sheets::tenant_months(budget_statuses))?;
    copy.add_short_view(ShortView::MigOffers, &view_sheets::mig_offers(offers))
}

fn write_finding_views(
    context: &BillingContext,
    copy: &DatabaseCopy,
    only_month: Option<Month>,
    findings: &[Finding],
) -> Result<(), StoreError> {
    let during = only_month.map(|month| context.terms(month).range);
    let findings = findings.iter().filter(|finding| match &during {
        Some(range) => finding.start < range.end && finding.end.is_none_or(|end| end > range.start),
        None => true,
    });
    copy.add_short_view(ShortView::Findings, &view_sheets::findings(findings.clone()))?;
    copy.add_short_view(ShortView::ControlActions, &view_sheets::control_actions(findings))
}

//! Stores a month as closed, and records what its statement has billed.

use gpuledger_billing::{ClosedMonth, Statement, link_hash};
use gpuledger_model::config::{Config, IdleCost};
use gpuledger_model::money::BillingVersion;
use serde::Serialize;

use super::Chain;
use crate::ledger::statement::{BilledMonth, BillingContext};
use crate::store::StoreError;
use crate::store::closed_months::FrozenMonth;
use crate::store::month::{NodeMonth, OpenDetail};

/// A closed month's statement as the ledger keeps it. The month's hash so covers the billing version too.
#[derive(Serialize)]
struct FrozenStatement<'a> {
    billing_version: BillingVersion,
    #[serde(flatten)]
    statement: &'a Statement,
}

/// Adds the month to the chain, and gives `statement` its hash.
pub(super) fn freeze(
    context: &BillingContext,
    statement: &mut Statement,
    config_text: &str,
    corrections_detail: OpenDetail,
    nodes: NodeMonth,
) -> Result<(), StoreError> {
    let terms = Config::billing_keys(config_text).map_err(StoreError::unreadable)?;
    let frozen = FrozenStatement { billing_version: context.config.billing_version, statement };
    let json = serde_json::to_string(&frozen).map_err(StoreError::unreadable)?;
    let detail_sha256 = context.transaction.freeze_detail(statement.month, corrections_detail, nodes)?;
    let hash = link_hash(&terms, &json, &detail_sha256);

    context.transaction.add_closed_month(&FrozenMonth {
        position: context.chain.months.in_closing_order().len() + 1,
        month: statement.month,
        range: statement.start..statement.end,
        terms: &terms,
        statement: &json,
        detail_sha256: &detail_sha256,
        hash: &hash,
    })?;
    if let Some(closing) = &mut statement.closed {
        closing.hash = hash;
    }
    settle(context, statement)
}

/// Records that everything has been billed for the month, and for the months whose corrections it carried.
fn settle(before_close: &BillingContext, statement: &Statement) -> Result<(), StoreError> {
    let transaction = before_close.transaction;
    let chain = Chain::load(transaction)?;
    for closed in
        before_close.chain.months.carried_by(statement.month).into_iter().chain(chain.months.get(statement.month))
    {
        let fingerprint = transaction.usage_fingerprint(&closed.range)?;
        let was_settled = transaction.settled_fingerprint(closed.month)?.as_ref() == Some(&fingerprint);
        let mut corrections = statement.tenants.iter().flat_map(|tenant| &tenant.corrections);
        let is_untouched = was_settled && corrections.all(|correction| correction.corrects.month != closed.month);

        // A month with unpriced usage stays unsettled, so that it is worked out again in case a price has been added.
        let is_settled = is_untouched || !lacks_a_price(&chain, closed)?;
        transaction.set_settled_fingerprint(closed.month, is_settled.then_some(fingerprint.as_str()))?;
        transaction.mark_amendments_billed(closed.month, statement.month)?;
    }
    Ok(())
}

fn lacks_a_price(chain: &Chain, closed: &ClosedMonth) -> Result<bool, StoreError> {
    let BilledMonth { billed, statement } = BilledMonth::load(chain, closed)?;
    let has_unpriced_idle = statement.operator.lines.iter().any(|line| !line.unpriced_gpu_hours.is_zero());
    Ok(billed.has_unpriced_usage() || (has_unpriced_idle && chain.config(closed)?.billing.idle != IdleCost::Operator))
}

//! The goodput report of one month.

use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::{BillingContext, DetailedStatement, Pricing};
use crate::ledger::Ledger;
use crate::store::{GoodputRow, StoreError};

impl Ledger {
    /// Returns a row for each tenant, or for each workload. A tenant is included only if it is, or descends from, each
    /// tenant in `under`.
    pub fn goodput(
        &self,
        month: Month,
        by_workload: bool,
        under: &[String],
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<GoodputRow>, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let DetailedStatement { mut statement, detail, .. } =
                context.detailed_statement(month, Pricing::AsClosed)?;
            let mut rows = detail.goodput(&context.stage_month(&statement, statement.total.scale())?, by_workload)?;

            for name in under {
                statement.narrow_to(name);
            }
            rows.retain(|row| statement.tenants.iter().any(|visible| visible.tenant == row.tenant));
            Ok(rows)
        })
    }
}

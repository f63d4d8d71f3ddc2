//! The goodput report of one month.

use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::{BillingContext, DetailedStatement, Pricing};
use crate::ledger::Ledger;
use crate::store::{GoodputRow, StoreError};

impl Ledger {
    /// Returns a row for each tenant, or for each workload. It covers only the time in which the tenant was, or
    /// descended from, each tenant in `under`.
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
            let staged_month = context.stage_month(&statement, statement.total.scale())?;

            // A team that has moved is visible, but its time in another department is not.
            statement.tenants.retain(|total| total.all_lines().any(|line| total.line_is_within(line, under)));
            let hidden_lines = statement.tenants.iter().flat_map(|total| {
                total.all_lines().filter(|line| !total.line_is_within(line, under)).map(|line| line.id.as_str())
            });
            let mut rows = detail.without_lines(hidden_lines)?.goodput(&staged_month, by_workload)?;
            rows.retain(|row| statement.tenants.iter().any(|visible| visible.tenant == row.tenant));
            Ok(rows)
        })
    }
}

//! Finds the corrections that later statements carry for a closed month.

use gpuledger_billing::explanation::LaterCorrection;
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::chain::Chain;
use super::month::Depth;
use super::{Store, StoreError, statement};

impl Store {
    /// Only those of tenants that are each of `under`, or a descendant of it. The earliest statement's come first.
    pub fn later_corrections(
        &self,
        month: Month,
        under: &[String],
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<LaterCorrection>, StoreError> {
        self.transaction(|connection| {
            let chain = Chain::load(connection)?;
            let mut found = Vec::new();
            for billed_in in chain.showing(month).into_iter().filter(|&later| later != month) {
                let statement = statement::build(connection, &chain, billed_in, config, now, Depth::LINES)?;
                for tenant in statement.tenants.iter().filter(|tenant| under.iter().all(|name| tenant.is_under(name))) {
                    let corrections = tenant.corrections.iter().filter(|correction| correction.corrects.month == month);
                    found.extend(corrections.map(|correction| LaterCorrection {
                        billed_in,
                        tenant: tenant.tenant.clone(),
                        correction: correction.clone(),
                    }));
                }
            }
            Ok(found)
        })
    }
}

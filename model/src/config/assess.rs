//! Assesses a finding by a configuration: whether it is accepted, whether it pages, and what the lost time cost.
//!
//! Nodes and the aggregator each do this with their own configuration, and again whenever that changes.

use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;

use super::Config;
use crate::finding::Finding;
use crate::finding::contention::{Evidence, Impact};
use crate::time::Timestamp;

impl Finding {
    /// Sets `accepted`, `page` and the cost of lost time by `config`. An acceptance that the finding already has is
    /// kept until it expires.
    pub fn apply_config(&mut self, config: &Config, now: Timestamp) {
        let at = self.end.unwrap_or(now);
        let existing = self.accepted.take().filter(|accepted| at < accepted.until);
        let configured = config.accepted.iter().filter_map(|acceptance| acceptance.accept(self, at));
        self.accepted = configured.chain(existing).max_by_key(|accepted| accepted.until);

        let kind_pages = config.findings.page.iter().any(|kind| kind.name() == self.kind);
        let is_alarming = self.has_evidence(Evidence::Measured) && !self.is_limited_job();
        self.page = kind_pages && is_alarming && self.end.is_none() && self.accepted.is_none();

        if let Some(impact) = &mut self.impact {
            impact.lost_cost = lost_cost(config, impact, self.cluster.as_deref().unwrap_or_default(), self.start);
            impact.currency = impact.lost_cost.map(|_| config.currency.code().to_owned());
        }
    }
}

fn lost_cost(config: &Config, impact: &Impact, cluster: &str, at: Timestamp) -> Option<Decimal> {
    let price = config.hourly_price(&impact.victim, cluster, &impact.placement, at)?;
    let mut cost = price.checked_mul(Decimal::from_f64(impact.lost_gpu_hours?)?)?;
    // The cost has two more decimal places than the currency, since a short episode costs less than a cent.
    cost.rescale(config.currency.decimals() + 2);
    Some(cost)
}

//! A `[[rate]]` entry: a price, what it applies to, and when.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{BillBy, Config};
use crate::finding::contention::GpuPlacement;
use crate::money::{Amount, Currency, Price};
use crate::tenant::{Priority, TenantRules};
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::units::Parts;
use crate::usage::record::Sharing;
use crate::values::{Glob, Moment, Period};

/// A price and the usage that it applies to. The first rate that matches and is in force wins, except that a tenant's
/// negotiated rates come before all others.
#[derive(Clone, Debug)]
pub struct Rate {
    /// The line of the configuration that the entry begins on.
    pub line: usize,
    /// The tenant that has negotiated this rate, for itself and its descendants.
    pub tenant: Option<String>,
    pub model: Option<Glob>,
    pub profile: Option<Glob>,
    pub sharing: Option<Sharing>,
    pub cluster: Option<Glob>,
    /// The priority that the tenant must have.
    pub priority: Option<Priority>,
    pub price: RatePrice,
    pub unit: RateUnit,
    pub bill_by: BillBy,
    pub per_gib_hour: Option<Price>,
    pub per_kwh: Option<Price>,
    pub from: Option<Timestamp>,
    /// The end of the rate, which is exclusive.
    pub until: Option<Timestamp>,
}

impl Rate {
    /// Returns the rate's rank for a tenant with this lineage, or `None` if it is another's. The lowest rank wins: the
    /// tenant's own rates, then those of each ancestor, and last those for everyone.
    pub fn rank(&self, lineage: &[&str]) -> Option<usize> {
        match &self.tenant {
            Some(tenant) => lineage.iter().position(|name| name == tenant),
            None => Some(lineage.len()),
        }
    }

    /// Whether the rate applies to such usage, leaving aside the model, the cluster and the date.
    pub fn matches_usage(&self, priority: Priority, sharing: Option<Sharing>, profile: &str) -> bool {
        self.priority.is_none_or(|required| required == priority)
            && self.sharing.is_none_or(|required| Some(required) == sharing)
            && self.profile.as_ref().is_none_or(|glob| !profile.is_empty() && glob.matches(profile))
    }
}

impl Config {
    /// Returns what a GPU-hour at `placement` costs the tenant by its rate and its discount, ignoring reservations.
    /// It is `None` if no rate applies, or if the price is known only at the month's end.
    pub fn hourly_price(
        &self,
        tenant: &str,
        cluster: &str,
        placement: &GpuPlacement,
        at: Timestamp,
    ) -> Option<Decimal> {
        let matches = |glob: &Option<Glob>, text: &str| glob.as_ref().is_none_or(|glob| glob.matches(text));
        let lineage: Vec<&str> = self.tenants.lineage(tenant, at).collect();
        let matching = self.rates.iter().filter(|rate| {
            rate.matches_usage(self.tenants.priority(tenant), Some(placement.sharing), &placement.slice.profile)
                && at.is_within(rate.from, rate.until)
                && matches(&rate.model, &placement.model)
                && matches(&rate.cluster, cluster)
        });
        let ranked = matching.filter_map(|rate| Some((rate.rank(&lineage)?, rate)));
        let (_, rate) = ranked.min_by_key(|&(rank, _)| rank)?;
        let RatePrice::Fixed(price) = rate.price else { return None };
        let parts = if rate.unit == RateUnit::InstanceHour { placement.slice.weight } else { Parts::DEVICE };
        let percent_paid = Decimal::ONE_HUNDRED - self.tenants.discount(tenant, at).decimal();
        let numerator = price.decimal().checked_mul(percent_paid * Decimal::from(Parts::DEVICE.0))?;
        numerator.checked_div(Decimal::ONE_HUNDRED * Decimal::from(parts.0))
    }
}

/// How a rate's price is determined.
#[derive(Clone, Copy, Debug)]
pub enum RatePrice {
    Fixed(Price),
    /// The price is whatever brings in this many minor units a month.
    Recover(i128),
}

/// What a price is for one of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RateUnit {
    /// An hour of a whole device.
    GpuHour,
    /// An hour of one MIG instance, whatever it weighs.
    InstanceHour,
    /// A GiB of device memory in use for an hour.
    GibHour,
    Kwh,
}

/// A `[[rate]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    tenant: Option<String>,
    model: Option<Glob>,
    profile: Option<Glob>,
    sharing: Option<Sharing>,
    cluster: Option<Glob>,
    priority: Option<Priority>,
    per_gpu_hour: Option<Price>,
    per_instance_hour: Option<Price>,
    recover_per_month: Option<Amount>,
    bill_by: Option<BillBy>,
    per_gib_hour: Option<Price>,
    per_kwh: Option<Price>,
    from: Option<Moment>,
    until: Option<Moment>,
}

impl Entry {
    pub(super) fn resolve(
        &self,
        line: usize,
        bill_by: BillBy,
        currency: Currency,
        tenants: &TenantRules,
        zone: &Zone,
    ) -> Result<Rate, String> {
        let (price, unit) = match (self.per_gpu_hour, self.per_instance_hour, self.recover_per_month) {
            (Some(price), None, None) => (RatePrice::Fixed(price), RateUnit::GpuHour),
            (None, Some(price), None) if self.profile.is_some() => (RatePrice::Fixed(price), RateUnit::InstanceHour),
            (None, Some(_), None) => return Err("this rate has per_instance_hour, so it needs a MIG profile".into()),
            (None, None, Some(cost)) => (RatePrice::Recover(cost.minor_units(currency)?), RateUnit::GpuHour),
            _ => {
                return Err(
                    "this rate needs either per_gpu_hour or per_instance_hour, or else recover_per_month".into()
                );
            }
        };
        if let Some(tenant) = &self.tenant {
            tenants.check_known("[[rate]]", tenant)?;
            if self.recover_per_month.is_some() {
                return Err("a tenant's own rate needs a fixed price; for a fixed fee, use a [[reservation]]".into());
            }
        }
        let Period { from, until } = Period::resolve("rate", self.from, self.until, zone)?;
        Ok(Rate {
            line,
            tenant: self.tenant.clone(),
            model: self.model.clone(),
            profile: self.profile.clone(),
            sharing: self.sharing,
            cluster: self.cluster.clone(),
            priority: self.priority,
            price,
            unit,
            bill_by: self.bill_by.unwrap_or(bill_by),
            per_gib_hour: self.per_gib_hour,
            per_kwh: self.per_kwh,
            from,
            until,
        })
    }
}

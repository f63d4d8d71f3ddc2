//! A `[[grant]]` entry: an allowance of money or GPU-hours that a tenant's charges draw on.

use std::collections::HashMap;

use chrono::NaiveDate;
use rust_decimal::Decimal;
use serde::Deserialize;

use crate::money::{Amount, Currency};
use crate::tenant::TenantRules;
use crate::text::MAX_TEXT_BYTES;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::units::PART_MS_PER_GPU_HOUR;
use crate::values::{Moment, Period};

const MAX_GPU_HOURS: u64 = 1_000_000_000_000;
const GPU_HOUR_PLACES: u32 = 6;

/// What a grant is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantMeasure {
    Money,
    GpuTime,
}

/// An allowance for a tenant and its descendants. It changes no price.
#[derive(Clone, Debug)]
pub struct Grant {
    pub name: String,
    pub tenant: String,
    pub measure: GrantMeasure,
    /// The size in minor units of the currency, or in part-milliseconds.
    pub size: i128,
    /// The first day, in the configured time zone.
    pub from: Option<NaiveDate>,
    /// The day after the last.
    pub until: Option<NaiveDate>,
}

impl Grant {
    pub fn is_in_force(&self, day: NaiveDate) -> bool {
        self.from.is_none_or(|from| from <= day) && self.until.is_none_or(|until| day < until)
    }
}

/// A `[[grant]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    name: String,
    tenant: String,
    amount: Option<Amount>,
    gpu_hours: Option<GpuHours>,
    from: Option<Moment>,
    until: Option<Moment>,
}

/// A number of GPU-hours, as part-milliseconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct GpuHours(i128);

impl TryFrom<toml::Value> for GpuHours {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match Decimal::from_str_exact(text.trim()).map(|hours| hours.normalize()) {
            Ok(hours) if (Decimal::ZERO..MAX_GPU_HOURS.into()).contains(&hours) && hours.scale() <= GPU_HOUR_PLACES => {
                Ok(GpuHours(hours.mantissa() * i128::from(PART_MS_PER_GPU_HOUR) / 10_i128.pow(hours.scale())))
            }
            _ => Err(format!(
                "{text:?} is not a number of GPU-hours; write one such as 5000 or \"12.5\", above 0 and below \
                 {MAX_GPU_HOURS}, with up to {GPU_HOUR_PLACES} decimal places"
            )),
        }
    }
}

/// Resolves the entries of one file in turn, and remembers their names.
pub(super) struct Resolver<'a> {
    tenants: &'a TenantRules,
    currency: Currency,
    zone: &'a Zone,
    line_by_name: HashMap<String, usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(tenants: &'a TenantRules, currency: Currency, zone: &'a Zone) -> Self {
        Resolver { tenants, currency, zone, line_by_name: HashMap::new() }
    }

    pub fn resolve(&mut self, entry: &Entry, line: usize) -> Result<Grant, String> {
        let Entry { name, tenant, .. } = entry;
        if name.trim().is_empty() || name.len() > MAX_TEXT_BYTES {
            return Err(format!("a grant's name has 1 to {MAX_TEXT_BYTES} bytes"));
        }
        if let Some(first_line) = self.line_by_name.insert(name.clone(), line) {
            return Err(format!("the grant {name:?} is defined twice; the first is on line {first_line}"));
        }
        if !self.tenants.is_known(tenant) {
            return Err(format!("this grant is for {tenant:?}, which is neither a configured tenant nor a parent"));
        }

        let (measure, size) = match (entry.amount, entry.gpu_hours) {
            (Some(amount), None) => (GrantMeasure::Money, amount.minor_units(self.currency)?),
            (None, Some(GpuHours(part_ms))) => (GrantMeasure::GpuTime, part_ms),
            (None, None) => return Err("this grant needs `amount` or `gpu_hours`".to_owned()),
            (Some(_), Some(_)) => {
                return Err("this grant has both `amount` and `gpu_hours`; write a grant for each".to_owned());
            }
        };
        if size == 0 {
            return Err("this grant gives nothing: `amount` or `gpu_hours` must be above 0".to_owned());
        }

        let from = entry.from.map(|moment| self.whole_day(moment)).transpose()?;
        let until = entry.until.map(|moment| self.whole_day(moment)).transpose()?;
        Period::resolve("grant", entry.from, entry.until, self.zone)?;
        Ok(Grant { name: name.clone(), tenant: tenant.clone(), measure, size, from, until })
    }

    /// A closed month keeps its costs by the day, so no other time can divide them.
    fn whole_day(&self, moment: Moment) -> Result<NaiveDate, String> {
        let time = moment.in_zone(self.zone)?;
        let day = self.zone.date_at(time);
        if Timestamp::start_of_day(day, self.zone) != time {
            return Err(format!(
                "a grant begins and ends at midnight in {}, and {time} is not one; write a date, such as {day}",
                self.zone
            ));
        }
        Ok(day)
    }
}

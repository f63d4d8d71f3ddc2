//! A `[[reservation]]` entry: capacity that a tenant pays for whether or not it uses it.

use serde::Deserialize;

use crate::money::Price;
use crate::tenant::TenantRules;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::units::Parts;
use crate::values::{Glob, Moment, Period};

const MAX_GPUS: f64 = 1e6;

/// A number of GPUs that a tenant pays for every hour, used or not.
#[derive(Clone, Debug)]
pub struct Reservation {
    /// The line of the configuration that the entry begins on.
    pub line: usize,
    /// The tenant that pays the fee. Its descendants' usage is covered too.
    pub tenant: String,
    pub model: Option<Glob>,
    pub cluster: Option<Glob>,
    pub parts: Parts,
    pub price: Price,
    /// The price of held time above the reservation. Without it, the rates apply.
    pub burst_price: Option<Price>,
    pub from: Timestamp,
    /// The end of the reservation, which is exclusive.
    pub until: Option<Timestamp>,
}

/// A `[[reservation]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    tenant: String,
    model: Option<Glob>,
    cluster: Option<Glob>,
    gpus: f64,
    per_gpu_hour: Price,
    burst_per_gpu_hour: Option<Price>,
    from: Option<Moment>,
    until: Option<Moment>,
}

impl Entry {
    pub(super) fn resolve(&self, line: usize, tenants: &TenantRules, zone: &Zone) -> Result<Reservation, String> {
        if tenants.policy(&self.tenant).is_none() {
            return Err(format!("this reservation is for {:?}, which is not a configured [[tenant]]", self.tenant));
        }
        let parts = Parts::DEVICE.scaled(self.gpus);
        if parts.0 == 0 || self.gpus > MAX_GPUS {
            return Err(format!("a reservation's gpus is a number above 0 and at most {MAX_GPUS}"));
        }
        let Period { from, until } = Period::resolve("reservation", self.from, self.until, zone)?;
        Ok(Reservation {
            line,
            tenant: self.tenant.clone(),
            model: self.model.clone(),
            cluster: self.cluster.clone(),
            parts,
            price: self.per_gpu_hour,
            burst_price: self.burst_per_gpu_hour,
            from: from.ok_or("this reservation needs `from`, or every past month would be charged for it")?,
            until,
        })
    }
}

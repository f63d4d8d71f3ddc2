//! A `[[reservation]]` entry: capacity that a tenant pays for whether or not it uses it.

use serde::Deserialize;

use super::{Glob, Moment, in_force};
use crate::money::Price;
use crate::tenant::TenantRules;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::units::Parts;

const MOST_GPUS: f64 = 1e6;

#[derive(Clone, Debug)]
pub struct Reservation {
    /// Where the configuration has it.
    pub line: usize,
    /// It pays the fee. Its descendants' usage is covered too.
    pub tenant: String,
    pub model: Option<Glob>,
    pub cluster: Option<Glob>,
    pub parts: Parts,
    pub price: Price,
    /// For held time above the reservation. Without it, the rates apply.
    pub burst_price: Option<Price>,
    pub from: Timestamp,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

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
            return Err(format!("this reservation is for {:?}, which is no [[tenant]]", self.tenant));
        }
        let parts = Parts::DEVICE.scaled(self.gpus);
        if parts.0 == 0 || self.gpus > MOST_GPUS {
            return Err(format!("a reservation's gpus is a number above 0, up to {MOST_GPUS}"));
        }
        let [from, until] = in_force("reservation", [self.from, self.until], zone)?;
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

//! A `[[rate]]` entry: a price, what it applies to, and when.

use serde::{Deserialize, Serialize};

use super::{Glob, Moment, in_force};
use crate::money::Price;
use crate::record::Sharing;
use crate::time::Timestamp;
use crate::zone::Zone;

#[derive(Clone, Debug)]
pub struct Rate {
    pub model: Option<Glob>,
    pub profile: Option<Glob>,
    pub sharing: Option<Sharing>,
    pub cluster: Option<Glob>,
    pub price: Price,
    pub unit: RateUnit,
    pub from: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RateUnit {
    /// An hour of a whole device.
    GpuHour,
    /// An hour of one MIG instance, whatever it weighs.
    InstanceHour,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    model: Option<Glob>,
    profile: Option<Glob>,
    sharing: Option<Sharing>,
    cluster: Option<Glob>,
    per_gpu_hour: Option<Price>,
    per_instance_hour: Option<Price>,
    from: Option<Moment>,
    until: Option<Moment>,
}

impl Entry {
    pub(super) fn resolve(&self, zone: &Zone) -> Result<Rate, String> {
        let (price, unit) = match (self.per_gpu_hour, self.per_instance_hour) {
            (Some(price), None) => (price, RateUnit::GpuHour),
            (None, Some(price)) if self.profile.is_some() => (price, RateUnit::InstanceHour),
            (None, Some(_)) => return Err("this rate has per_instance_hour, so it needs a MIG profile".to_owned()),
            _ => return Err("this rate needs either per_gpu_hour or per_instance_hour".to_owned()),
        };
        let [from, until] = in_force("rate", [self.from, self.until], zone)?;
        let (model, profile, cluster) = (self.model.clone(), self.profile.clone(), self.cluster.clone());
        Ok(Rate { model, profile, sharing: self.sharing, cluster, price, unit, from, until })
    }
}

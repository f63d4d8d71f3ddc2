//! What a tenant declares about itself: its place in the hierarchy, its isolation, its targets and its terms.
//!
//! A [`Policy`] is serialised into the rules' digest, so the names and the order of its fields must not change.

use serde::{Deserialize, Serialize};

use super::Share;
use crate::money::Percent;
use crate::units::Parts;

/// How a tenant ranks when workloads compete for a GPU, from the lowest to the highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Priority {
    BestEffort,
    #[default]
    Normal,
    Protected,
}

/// How strictly a tenant must be isolated from others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    /// The tenant may run only on whole GPUs or MIG instances.
    Hard,
    #[default]
    Soft,
}

/// What a tenant has declared, or inherited from its ancestors.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy {
    /// The ancestors that the undated keys give it. Who pays at a time is told by `TenantRules::lineage` instead.
    pub(super) ancestors: Vec<String>,
    /// The cost centre that the undated keys give it. Who pays at a time is told by `TenantRules::funding` instead.
    pub(super) cost_centre: Option<String>,
    pub trust_domain: Option<String>,
    pub guarantee: Guarantee,
    /// The quota of the tenant and its descendants together.
    pub gpu_quota: Option<Parts>,
    pub priority: Priority,
    #[serde(skip_serializing_if = "Targets::is_empty")]
    pub targets: Targets,
    #[serde(skip_serializing_if = "Consent::is_empty")]
    pub consent: Consent,
}

/// The performance that a tenant expects of each of its workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Targets {
    pub latency_seconds: Option<f64>,
    pub percentile: Option<f64>,
    pub work_per_second: Option<f64>,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        *self == Targets::default()
    }

    /// Returns the quantile that "tail latency" means for the tenant.
    pub fn quantile(&self) -> f64 {
        self.percentile.unwrap_or(95.0) / 100.0
    }
}

/// What a tenant lets the control loop do. No descendant inherits it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Consent {
    pub cappable: bool,
    pub restartable: bool,
    pub restart_across_nodes: bool,
    /// The lowest cap that the tenant accepts, in percent of a slice's threads.
    pub floor: Option<u32>,
    /// An MPS v3 namespace that only this tenant uses.
    pub mps_namespace: Option<String>,
}

impl Consent {
    fn is_empty(&self) -> bool {
        *self == Consent::default()
    }
}

/// A tenant's own undated terms, without what it inherits. `dated` says which terms are in force at a time.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub parent: Option<String>,
    pub cost_centre: Option<Share>,
    pub account: Option<String>,
    pub owners: Vec<String>,
    pub discount: Option<Percent>,
    /// The monthly budget of the tenant and its descendants together.
    pub budget_minor_units: Option<i128>,
    /// The tenant's weight among the tenants that have a fair share.
    pub fair_share: Option<u32>,
}

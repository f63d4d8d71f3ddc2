//! What the MIG profiles of a model would cost a tenant, for right-sizing.

use gpuledger_model::config::RateUnit;
use gpuledger_model::mig;
use gpuledger_model::money::Percent;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Sharing};
use rust_decimal::Decimal;

use super::price::rate_tariff;
use super::{Cell, Pool, Terms};

/// A profile that a tenant could have had.
pub struct Offer {
    pub profile: &'static str,
    pub memory_mib: u32,
    pub weight: Parts,
    /// For one held instance, after the tenant's discount. `None` if no rate matches.
    pub per_hour: Option<Decimal>,
}

/// By the rates in force at the month's end, or now.
pub fn offers(terms: &Terms, pools: &[Pool], tenant: &str, cluster: &str, model: &str) -> Vec<Offer> {
    let offer = |&(profile, memory_mib): &(&'static str, u32)| {
        let weight = mig::weight(model, profile)?;
        let cell = Cell {
            period: (terms.range.end + -1).min(terms.now).max(terms.range.start),
            state: "held".to_owned(),
            tenant: Some(tenant.to_owned()),
            cluster: cluster.to_owned(),
            model: model.to_owned(),
            profile: profile.to_owned(),
            slice_parts: weight.0.into(),
            sharing: Some(Sharing::Mig),
            slurm_type: false,
            basis: Basis::Estimated,
            active_basis: None,
            energy_basis: None,
            held: 0,
            active: None,
            larger: 0,
            energy_mj: None,
            memory_kib_ms: None,
        };
        let per_hour = terms.rate_for(&cell).and_then(|position| {
            let tariff = rate_tariff(terms, position, terms.config.tenants.terms(tenant).discount);
            let derived = || pools.iter().find(|pool| pool.entry == position + 1)?.per_gpu_hour;
            let parts = if tariff.unit == RateUnit::InstanceHour { Parts::DEVICE } else { weight };
            let share = Decimal::from(i128::from(parts.0) * (Percent::WHOLE - tariff.discount.millionths()))
                / Decimal::from(i128::from(Parts::DEVICE.0) * Percent::WHOLE);
            Some((tariff.price.map(|own| own.decimal()).or_else(derived)? * share).round_dp(9))
        });
        Some(Offer { profile, memory_mib, weight, per_hour })
    };
    mig::profiles(model).iter().filter_map(offer).collect()
}

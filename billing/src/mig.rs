//! Prices the MIG profiles of a GPU model for a tenant, so that a report can suggest a smaller slice.

use gpuledger_model::config::RateUnit;
use gpuledger_model::mig;
use gpuledger_model::money::Percent;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Sharing};
use rust_decimal::Decimal;

use crate::exact::PRICE_PLACES;
use crate::pricing::Tariff;
use crate::statement::Pool;
use crate::terms::{Cell, Terms};

/// A MIG profile that a tenant could have used, and its price.
pub struct Offer {
    pub profile: &'static str,
    pub memory_mib: u32,
    pub weight: Parts,
    /// The cost of holding one instance for an hour, after the tenant's discount. It is `None` if no rate matches.
    pub per_hour: Option<Decimal>,
}

/// Prices each profile of `model` at the rates in force at the month's end, or now if the month is still running.
pub fn offers(terms: &Terms, pools: &[Pool], tenant: &str, cluster: &str, model: &str) -> Vec<Offer> {
    let last_instant = terms.last_instant();
    let discount = terms.config.tenants.discount(tenant, last_instant);

    let mut offers = Vec::new();
    for &(profile, memory_mib) in mig::profiles(model) {
        let Some(weight) = mig::weight(model, profile) else { continue };
        // Rates are matched against cells, so this is the cell that such usage would be in.
        let cell = Cell {
            period: last_instant,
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
        let per_hour = instance_price(terms, pools, &cell, weight, discount);
        offers.push(Offer { profile, memory_mib, weight, per_hour });
    }
    offers
}

fn instance_price(terms: &Terms, pools: &[Pool], cell: &Cell, weight: Parts, discount: Percent) -> Option<Decimal> {
    let index = terms.rate_for(cell)?;
    let tariff = Tariff::from_rate(terms, index, discount);
    let unit_price = match tariff.fixed_price {
        Some(price) => price.decimal(),
        None => pools.iter().find(|pool| pool.entry == index + 1)?.per_gpu_hour?,
    };
    let billed_parts = if tariff.unit == RateUnit::InstanceHour { Parts::DEVICE } else { weight };
    let share = Decimal::from(i128::from(billed_parts.0) * (Percent::WHOLE - discount.millionths()))
        / Decimal::from(i128::from(Parts::DEVICE.0) * Percent::WHOLE);
    Some((unit_price * share).round_dp(PRICE_PLACES))
}

//! What is known of MIG profiles without a device to ask: for imports, and for right-sizing.

use gpuledger_model::config::RateUnit;
use gpuledger_model::money::Percent;
use gpuledger_model::record::{Basis, Sharing};
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;

use super::price::rate_tariff;
use super::{Cell, Pool, Terms};

/// The words of a model's name, its compute slices, and its profiles below the whole with their usable MiB.
type Board = (&'static [&'static str], u64, &'static [(&'static str, u32)]);

/// The first that fits a name counts.
const BOARDS: [Board; 8] = [
    (
        &["a100", "40gb"],
        7,
        &[("1g.5gb", 4_864), ("1g.10gb", 9_856), ("2g.10gb", 9_856), ("3g.20gb", 19_968), ("4g.20gb", 19_968)],
    ),
    (
        &["a100", "80gb"],
        7,
        &[("1g.10gb", 9_856), ("1g.20gb", 19_968), ("2g.20gb", 19_968), ("3g.40gb", 40_192), ("4g.40gb", 40_192)],
    ),
    (&["h100", "nvl"], 7, &[]),
    (
        &["h100"],
        7,
        &[("1g.10gb", 9_984), ("1g.20gb", 20_096), ("2g.20gb", 20_096), ("3g.40gb", 40_448), ("4g.40gb", 40_448)],
    ),
    (
        &["h200"],
        7,
        &[("1g.18gb", 16_384), ("1g.35gb", 33_280), ("2g.35gb", 33_280), ("3g.71gb", 71_424), ("4g.71gb", 71_424)],
    ),
    (&["b200"], 7, &[("1g.23gb", 20_992), ("1g.45gb", 45_312), ("2g.45gb", 45_312)]),
    (&["a30"], 4, &[("1g.6gb", 5_836), ("2g.12gb", 11_672)]),
    (&["rtx", "pro", "6000"], 4, &[("1g.24gb", 24_192), ("2g.48gb", 48_512)]),
];

fn board(model: &str) -> Option<&'static Board> {
    let model = model.to_ascii_lowercase();
    let words: Vec<&str> = model.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    BOARDS.iter().find(|board| board.0.iter().all(|word| words.contains(word)))
}

/// A profile's compute slices over its device's: `3g.40gb`, or `1c.3g.40gb`. `None` if it is no profile.
pub fn weight(model: &str, profile: &str) -> Option<Parts> {
    let slices: u64 = profile.split('.').next()?.strip_suffix(['g', 'c'])?.parse().ok()?;
    let only_on_four = ["1g.6gb", "2g.12gb", "4g.24gb", "4g.96gb"].iter().any(|own| profile.contains(own));
    let whole = board(model).map_or(if only_on_four { 4 } else { 7 }, |board| board.1);
    (1..=whole).contains(&slices).then(|| Parts(Parts::DEVICE.0 / whole * slices))
}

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
        let weight = weight(model, profile)?;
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
    board(model).into_iter().flat_map(|board| board.2).filter_map(offer).collect()
}

//! Builds the statement from the queries' rows. Sums are taken on exact integers and rounded last.

use gpuledger_model::config::Config;
use gpuledger_model::record::{Basis, Sharing};
use gpuledger_model::time::Month;
use gpuledger_model::units::{PART_MS_PER_GPU_HOUR, PART_MS_PER_GPU_SECOND};
use rust_decimal::Decimal;

use super::{Balance, Fleet, Line, LineRate, ModelBalance, STATES, Statement, TenantTotal};

const MJ_PER_KWH: u64 = 3_600_000_000;

/// A row of `queries/statement_lines.sql`.
pub struct LineRow {
    pub tenant: String,
    pub model: String,
    pub profile: String,
    pub sharing: Option<Sharing>,
    pub rate_position: Option<usize>,
    pub held_part_ms: i128,
    pub quantity_part_ms: i128,
    pub cost_minor_units: Option<i128>,
    pub by_basis: Vec<(Basis, i128)>,
    pub active_part_ms: Option<i128>,
    pub active_bases: Vec<Basis>,
    pub activity_unknown_part_ms: i128,
    pub energy_mj: Option<i128>,
    pub energy_bases: Vec<Basis>,
}

/// A row of `queries/fleet_balance.sql`.
pub struct BalanceRow {
    pub model: String,
    pub gpus: u64,
    pub simulated: bool,
    pub capacity_part_ms: i128,
    pub part_ms: [i128; STATES.len()],
    pub energy_mj: Option<i128>,
}

/// `lines` are in order of tenant.
pub fn assemble(month: Month, config: &Config, lines: &[LineRow], balances: &[BalanceRow]) -> Statement {
    let money = |minor_units| Decimal::from_i128_with_scale(minor_units, config.currency.decimals());
    let tenants = lines.chunk_by(|a, b| a.tenant == b.tenant).map(|own| TenantTotal {
        tenant: own[0].tenant.clone(),
        parent: config.tenants.policy(&own[0].tenant).and_then(|policy| policy.ancestors.first().cloned()),
        cost_centre: config.tenants.policy(&own[0].tenant).and_then(|policy| policy.cost_centre.clone()),
        gpu_hours: gpu_hours(held(own)),
        gpu_seconds: gpu_seconds(held(own)),
        cost: cost(own).map(money),
        unpriced_gpu_hours: unpriced(own),
        lines: own.iter().map(|row| line(row, config, row.cost_minor_units.map(money))).collect(),
    });
    let imported = lines.iter().flat_map(|row| &row.by_basis).filter(|(basis, _)| *basis == Basis::Imported);
    let models = balances.chunks(1).map(|row| ModelBalance { model: row[0].model.clone(), balance: balance(row) });
    Statement {
        month,
        status: "open".to_owned(),
        currency: config.currency.code().to_owned(),
        timezone: config.timezone.name().to_owned(),
        simulated: balances.iter().any(|row| row.simulated),
        total: money(cost(lines).unwrap_or(0)),
        gpu_hours: gpu_hours(held(lines)),
        gpu_seconds: gpu_seconds(held(lines)),
        unpriced_gpu_hours: unpriced(lines),
        imported_gpu_hours: gpu_hours(imported.map(|(_, part_ms)| part_ms).sum()),
        tenants: tenants.collect(),
        fleet: Fleet { all: balance(balances), models: models.collect() },
    }
}

/// To six decimal places.
pub fn gpu_hours(part_ms: i128) -> Decimal {
    quotient(part_ms, PART_MS_PER_GPU_HOUR, 6)
}

fn gpu_seconds(part_ms: i128) -> Decimal {
    quotient(part_ms, PART_MS_PER_GPU_SECOND, 3)
}

fn kwh(millijoules: i128) -> Decimal {
    quotient(millijoules, MJ_PER_KWH, 6)
}

fn quotient(amount: i128, unit: u64, decimals: u32) -> Decimal {
    let unit = i128::from(unit);
    Decimal::from_i128_with_scale((amount * 10_i128.pow(decimals) + unit / 2) / unit, decimals)
}

fn held(rows: &[LineRow]) -> i128 {
    rows.iter().map(|row| row.held_part_ms).sum()
}

fn cost(rows: &[LineRow]) -> Option<i128> {
    rows.iter().filter_map(|row| row.cost_minor_units).reduce(|a, b| a + b)
}

fn unpriced(rows: &[LineRow]) -> Decimal {
    gpu_hours(rows.iter().filter(|row| row.cost_minor_units.is_none()).map(|row| row.held_part_ms).sum())
}

fn line(row: &LineRow, config: &Config, cost: Option<Decimal>) -> Line {
    let rate = row.rate_position.map(|position| &config.rates[position]).map(|rate| LineRate {
        price: rate.price.decimal(),
        unit: rate.unit,
        quantity: gpu_hours(row.quantity_part_ms),
        from: rate.from.map(|time| time.to_string()),
        until: rate.until.map(|time| time.to_string()),
    });
    Line {
        model: row.model.clone(),
        profile: Some(row.profile.clone()).filter(|profile| !profile.is_empty()),
        sharing: row.sharing,
        gpu_hours: gpu_hours(row.held_part_ms),
        basis: row.by_basis.iter().map(|&(basis, part_ms)| (basis, gpu_hours(part_ms))).collect(),
        rate,
        cost,
        active_gpu_hours: row.active_part_ms.map(gpu_hours),
        active_basis: row.active_bases.clone(),
        activity_unknown_gpu_hours: gpu_hours(row.activity_unknown_part_ms),
        energy_kwh: row.energy_mj.map(kwh),
        energy_basis: row.energy_bases.clone(),
    }
}

fn balance(rows: &[BalanceRow]) -> Balance {
    let [held, unattributed, idle, stranded, down, unobserved] =
        std::array::from_fn(|state| gpu_hours(rows.iter().map(|row| row.part_ms[state]).sum()));
    Balance {
        gpus: rows.iter().map(|row| row.gpus).sum(),
        capacity_gpu_hours: gpu_hours(rows.iter().map(|row| row.capacity_part_ms).sum()),
        held_gpu_hours: held,
        unattributed_gpu_hours: unattributed,
        idle_gpu_hours: idle,
        stranded_gpu_hours: stranded,
        down_gpu_hours: down,
        unobserved_gpu_hours: unobserved,
        energy_kwh: rows.iter().filter_map(|row| row.energy_mj).reduce(|a, b| a + b).map(kwh),
    }
}

//! Builds the statement of a priced month. Hours are summed exactly and rounded last, and money is the sum of rounded
//! lines.

use std::collections::BTreeMap;

use gpuledger_model::config::RateUnit;
use rust_decimal::Decimal;

use super::{PricedMonth, gpu_hours_by_basis, held_time, split};
use crate::corrections::{completed_payer, with_payers_of};
use crate::exact::{gpu_hours, gpu_seconds, known_sum, quantity};
use crate::statement::{
    Balance, Correction, Coverage, Fleet, Line, ModelBalance, Payer, STATES, Statement, Status, TenantTotal,
};
use crate::terms::{Cell, Terms};

/// One GPU model's capacity in the month and what became of it, which is a row of `queries/steps/fleet_balance.sql`.
pub struct BalanceRow {
    pub model: String,
    pub gpus: u64,
    pub simulated: bool,
    pub capacity_part_ms: i128,
    /// The time in each of the [`STATES`].
    pub part_ms: [i128; STATES.len()],
    pub energy_mj: Option<i128>,
}

impl BalanceRow {
    /// Returns the time of which nobody knows who used it.
    fn unknown_part_ms(&self) -> i128 {
        let [_held, unattributed, _idle, _stranded, _down, unobserved] = self.part_ms;
        unattributed + unobserved
    }
}

/// Everything that belongs to one tenant in the month.
#[derive(Default)]
struct TenantParts<'a> {
    cells: Vec<&'a Cell>,
    lines: Vec<Line>,
    corrections: Vec<Correction>,
}

/// Returns each line with the name of its tenant, in the order of a statement.
pub fn tenant_lines(terms: &Terms, priced: &PricedMonth) -> Vec<(String, Line)> {
    let mut lines = Vec::new();
    for charge in &priced.charges {
        lines.push((charge.key.tenant.clone(), charge.to_line(terms.month, &priced.cells, terms.config.currency)));
    }
    lines
}

/// Makes the statement of an open month. Each of `corrections` comes with the name of its tenant.
pub fn assemble(
    terms: &Terms,
    priced: &PricedMonth,
    corrections: Vec<(String, Correction)>,
    balances: &[BalanceRow],
) -> Statement {
    let config = terms.config;
    let mut held_cells: Vec<&Cell> = Vec::new();
    let mut by_tenant: BTreeMap<String, TenantParts> = BTreeMap::new();
    for cell in priced.cells.iter().filter(|cell| cell.held > 0) {
        if let Some(tenant) = &cell.tenant {
            held_cells.push(cell);
            by_tenant.entry(tenant.clone()).or_default().cells.push(cell);
        }
    }
    for (tenant, line) in tenant_lines(terms, priced) {
        by_tenant.entry(tenant).or_default().lines.push(line);
    }
    for (tenant, correction) in corrections {
        by_tenant.entry(tenant).or_default().corrections.push(correction);
    }

    let mut statement = Statement {
        month: terms.month,
        status: Status::Open,
        currency: config.currency.code().to_owned(),
        timezone: config.timezone.name().to_owned(),
        start: terms.range.start,
        end: terms.range.end,
        issuer: config.billing.issuer.clone(),
        simulated: balances.iter().any(|row| row.simulated),
        total: config.currency.to_decimal(0),
        corrections_total: Decimal::ZERO,
        gpu_hours: gpu_hours(held_time(&held_cells)),
        gpu_seconds: gpu_seconds(held_time(&held_cells)),
        unpriced_gpu_hours: Decimal::ZERO,
        imported_gpu_hours: Decimal::ZERO,
        coverage: Coverage { share: covered_share(balances), basis: gpu_hours_by_basis(&held_cells) },
        closed: None,
        tenants: by_tenant.into_iter().map(|(tenant, parts)| tenant_total(terms, tenant, parts)).collect(),
        parents: Vec::new(),
        cost_centres: Vec::new(),
        operator: priced.operator.clone(),
        pools: priced.pools.clone(),
        fleet: fleet(balances),
        overview: None,
    };
    statement.update_totals();
    statement
}

fn tenant_total(terms: &Terms, tenant: String, parts: TenantParts) -> TenantTotal {
    let TenantParts { cells, lines, corrections } = parts;
    let config = terms.config;
    let last_payer = Payer::in_force(&config.tenants, &tenant, terms.last_instant());
    let mut total = TenantTotal {
        tenant,
        parent: last_payer.ancestors.first().cloned(),
        cost_centre: last_payer.only_cost_centre().cloned(),
        ancestors: last_payer.ancestors,
        gpu_hours: gpu_hours(held_time(&cells)),
        gpu_seconds: gpu_seconds(held_time(&cells)),
        basis: gpu_hours_by_basis(&cells),
        cost: None,
        unpriced_gpu_hours: Decimal::ZERO,
        lines,
        corrections: Vec::new(),
        throttles: Vec::new(),
        limits: Vec::new(),
        overview: None,
    };

    for correction in corrections {
        // A credit for this very month follows its lines, which were not known until now.
        let follows_lines = correction.corrects.month == terms.month && correction.line.payer.is_none();
        let parts = if follows_lines { with_payers_of(correction, &total.lines) } else { vec![correction] };
        for mut part in parts {
            part.line.payer = Some(completed_payer(&part, &total.tenant, config));
            total.corrections.push(part);
        }
    }
    split::divide_among_cost_centres(&mut total, terms.month, config.currency.code());
    total.update_totals(config.currency.code(), config.currency.decimals());
    total
}

/// Returns the share of capacity that was neither unattributed nor unobserved, rounded down to six decimal places.
fn covered_share(balances: &[BalanceRow]) -> Option<Decimal> {
    let capacity: i128 = balances.iter().map(|row| row.capacity_part_ms).sum();
    let unknown: i128 = balances.iter().map(BalanceRow::unknown_part_ms).sum();
    let millionths = ((capacity - unknown) * 1_000_000).checked_div(capacity)?;
    Some(Decimal::from_i128_with_scale(millionths, 6))
}

fn fleet(rows: &[BalanceRow]) -> Fleet {
    let models =
        rows.iter().map(|row| ModelBalance { model: row.model.clone(), balance: balance(std::slice::from_ref(row)) });
    Fleet { all: balance(rows), models: models.collect() }
}

fn balance(rows: &[BalanceRow]) -> Balance {
    let [held, unattributed, idle, stranded, down, unobserved] =
        std::array::from_fn(|state| gpu_hours(rows.iter().map(|row| row.part_ms[state]).sum()));
    let energy_mj = known_sum(rows.iter().map(|row| row.energy_mj));
    Balance {
        gpus: rows.iter().map(|row| row.gpus).sum(),
        capacity_gpu_hours: gpu_hours(rows.iter().map(|row| row.capacity_part_ms).sum()),
        held_gpu_hours: held,
        unattributed_gpu_hours: unattributed,
        idle_gpu_hours: idle,
        stranded_gpu_hours: stranded,
        down_gpu_hours: down,
        unobserved_gpu_hours: unobserved,
        energy_kwh: energy_mj.map(|energy_mj| quantity(energy_mj, RateUnit::Kwh)),
    }
}

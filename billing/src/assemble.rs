//! Builds the statement. Hours are summed exactly and rounded last, and money is the sum of rounded lines.

use std::collections::BTreeMap;

use gpuledger_model::config::RateUnit;
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::exact::{gpu_hours, gpu_seconds, known_sum, quantity};
use super::{
    Balance, Cell, Correction, Coverage, Fleet, Group, Line, ModelBalance, Priced, STATES, Statement, Status,
    TenantTotal, Terms,
};

/// A row of `queries/steps/fleet_balance.sql`.
pub struct BalanceRow {
    pub model: String,
    pub gpus: u64,
    pub simulated: bool,
    pub capacity_part_ms: i128,
    pub part_ms: [i128; STATES.len()],
    pub energy_mj: Option<i128>,
}

/// Each line with its tenant, in order.
pub fn tenant_lines(terms: &Terms, priced: &Priced) -> Vec<(String, Line)> {
    let line = |charge: &super::Charge| charge.line(terms.month, &priced.cells, terms.config.currency);
    priced.charges.iter().map(|charge| (charge.key.tenant.clone(), line(charge))).collect()
}

pub fn assemble(
    terms: &Terms,
    priced: &Priced,
    corrections: Vec<(String, Correction)>,
    balances: &[BalanceRow],
) -> Statement {
    let config = terms.config;
    let held: Vec<&Cell> = priced.cells.iter().filter(|cell| cell.tenant.is_some() && cell.held > 0).collect();
    type Own<'a> = (Vec<&'a Cell>, Vec<Line>, Vec<Correction>);
    let mut parts: BTreeMap<String, Own> = BTreeMap::new();
    held.iter().for_each(|&cell| parts.entry(cell.tenant.clone().unwrap_or_default()).or_default().0.push(cell));
    tenant_lines(terms, priced).into_iter().for_each(|(tenant, line)| parts.entry(tenant).or_default().1.push(line));
    corrections.into_iter().for_each(|(tenant, own)| parts.entry(tenant).or_default().2.push(own));

    let tenants = parts.into_iter().map(|(tenant, (cells, lines, corrections))| {
        let policy = config.tenants.policy(&tenant);
        // A correction in an earlier currency counts by what it is exchanged for.
        let carried = corrections.iter().filter(|own| own.currency == config.currency.code()).map(|own| &own.line);
        let cost = known_sum(lines.iter().chain(carried).map(|line| line.cost));
        TenantTotal {
            parent: policy.and_then(|policy| policy.ancestors.first().cloned()),
            ancestors: policy.map(|policy| policy.ancestors.clone()).unwrap_or_default(),
            cost_centre: policy.and_then(|policy| policy.cost_centre.clone()),
            gpu_hours: gpu_hours(sum(&cells)),
            gpu_seconds: gpu_seconds(sum(&cells)),
            basis: by_basis(&cells),
            cost: cost.map(|cost| to_places(cost, config.currency.decimals())),
            unpriced_gpu_hours: to_places(lines.iter().map(Line::unpriced_gpu_hours).sum(), 6),
            tenant,
            lines,
            corrections,
            throttles: Vec::new(),
        }
    });
    let models = balances.chunks(1).map(|row| ModelBalance { model: row[0].model.clone(), balance: balance(row) });
    let capacity: i128 = balances.iter().map(|row| row.capacity_part_ms).sum();
    let unknown: i128 = balances.iter().map(BalanceRow::unknown_part_ms).sum();
    let share =
        ((capacity - unknown) * 1_000_000).checked_div(capacity).map(|own| Decimal::from_i128_with_scale(own, 6));
    let mut statement = Statement {
        month: terms.month,
        status: Status::Open,
        currency: config.currency.code().to_owned(),
        timezone: config.timezone.name().to_owned(),
        start: terms.range.start,
        end: terms.range.end,
        issuer: config.billing.issuer.clone(),
        simulated: balances.iter().any(|row| row.simulated),
        total: config.currency.sum(0),
        corrections_total: Decimal::ZERO,
        gpu_hours: gpu_hours(sum(&held)),
        gpu_seconds: gpu_seconds(sum(&held)),
        unpriced_gpu_hours: Decimal::ZERO,
        imported_gpu_hours: Decimal::ZERO,
        coverage: Coverage { share, basis: by_basis(&held) },
        closed: None,
        tenants: tenants.collect(),
        parents: Vec::new(),
        cost_centres: Vec::new(),
        operator: priced.operator.clone(),
        pools: priced.pools.clone(),
        fleet: Fleet { all: balance(balances), models: models.collect() },
    };
    statement.add_up();
    statement
}

impl BalanceRow {
    pub(super) fn unknown_part_ms(&self) -> i128 {
        let unknown =
            STATES.iter().zip(self.part_ms).filter(|(state, _)| ["unattributed", "unobserved"].contains(state));
        unknown.map(|(_, part_ms)| part_ms).sum()
    }
}

impl Statement {
    /// In its currency.
    pub fn sum(&self, minor_units: i128) -> Decimal {
        Decimal::from_i128_with_scale(minor_units, self.total.scale())
    }

    /// Leaves only `name` and its descendants among the tenants, and the totals of those.
    pub(super) fn retain_under(&mut self, name: &str) {
        self.tenants.retain(|tenant| tenant.is_under(name));
        self.gpu_hours = to_places(self.tenants.iter().map(|tenant| tenant.gpu_hours).sum(), 6);
        self.gpu_seconds = to_places(self.tenants.iter().map(|tenant| tenant.gpu_seconds).sum(), 3);
        self.coverage.basis.clear();
        for (&basis, &hours) in self.tenants.iter().flat_map(|tenant| &tenant.basis) {
            *self.coverage.basis.entry(basis).or_default() += hours;
        }
        self.add_up();
    }

    fn add_up(&mut self) {
        let places = self.total.scale();
        let corrections = self.tenants.iter().flat_map(|tenant| &tenant.corrections);
        let carried = corrections.filter(|own| own.currency == self.currency).filter_map(|own| own.line.cost);
        self.corrections_total = to_places(carried.sum(), places);
        self.total = to_places(self.tenants.iter().filter_map(|tenant| tenant.cost).sum(), places);
        self.unpriced_gpu_hours = to_places(self.tenants.iter().map(|tenant| tenant.unpriced_gpu_hours).sum(), 6);
        self.imported_gpu_hours = self.coverage.basis.get(&Basis::Imported).copied().unwrap_or(gpu_hours(0));

        let above: BTreeMap<&String, Option<&String>> = (self.tenants.iter())
            .flat_map(|own| own.ancestors.iter().enumerate().map(|(at, name)| (name, own.ancestors.get(at + 1))))
            .collect();
        let group = |name: Option<&String>, within: Option<&String>, belongs: &dyn Fn(&TenantTotal) -> bool| {
            let members: Vec<&TenantTotal> = self.tenants.iter().filter(|own| belongs(own)).collect();
            (!members.is_empty()).then(|| Group {
                name: name.cloned(),
                within: within.cloned(),
                tenants: members.iter().map(|own| own.tenant.clone()).collect(),
                gpu_hours: to_places(members.iter().map(|own| own.gpu_hours).sum(), 6),
                cost: known_sum(members.iter().map(|own| own.cost)).map(|cost| to_places(cost, places)),
            })
        };
        let parents = above.iter().filter_map(|(name, within)| group(Some(name), *within, &|own| own.is_under(name)));
        let orphans = group(None, None, &|own| own.parent.is_none() && !above.contains_key(&own.tenant));
        let mut centres: Vec<_> =
            self.tenants.iter().map(|own| (own.cost_centre.is_none(), own.cost_centre.as_ref())).collect();
        centres.sort();
        centres.dedup();
        let centres =
            centres.into_iter().filter_map(|(_, name)| group(name, None, &|own| own.cost_centre.as_ref() == name));
        (self.parents, self.cost_centres) = (parents.chain(orphans).collect(), centres.collect());
    }
}

/// A sum that comes to nothing loses its decimal places, and may have a sign.
fn to_places(sum: Decimal, places: u32) -> Decimal {
    let mut sum = if sum.is_zero() { Decimal::ZERO } else { sum };
    sum.rescale(places);
    sum
}

fn sum(cells: &[&Cell]) -> i128 {
    cells.iter().map(|cell| cell.held).sum()
}

fn by_basis(cells: &[&Cell]) -> BTreeMap<Basis, Decimal> {
    let mut held = BTreeMap::new();
    cells.iter().for_each(|cell| *held.entry(cell.basis).or_default() += cell.held);
    held.into_iter().map(|(basis, held)| (basis, gpu_hours(held))).collect()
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
        energy_kwh: rows
            .iter()
            .filter_map(|row| row.energy_mj)
            .reduce(|a, b| a + b)
            .map(|own| quantity(own, RateUnit::Kwh)),
    }
}

//! Turns statements into rows: each line and correction, then each model's capacity that no tenant held.
//! A line that cost centres share has a row for each of them. No row is a total, so a column's sum is meaningful.

use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::groups::GroupRow;
use super::sheet::Type::{Flag, Number, Text};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use super::words;
use crate::statement::{BilledPart, Correction, Kind, Line, LinePart, LineRate, STATES, Statement, TenantTotal};

/// A line, a correction, a model's time in one state, or a cost that stays with the operator.
#[derive(Clone, Copy)]
struct Row<'a> {
    statement: &'a Statement,
    state: &'a str,
    model: &'a str,
    gpu_hours: Option<Decimal>,
    tenant: Option<&'a TenantTotal>,
    line: Option<&'a Line>,
    part: Option<&'a LinePart>,
    correction: Option<&'a Correction>,
    operator_cost: Option<Decimal>,
}

impl<'a> Row<'a> {
    fn new(statement: &'a Statement, state: &'a str, model: &'a str) -> Row<'a> {
        Row {
            statement,
            state,
            model,
            gpu_hours: None,
            tenant: None,
            line: None,
            part: None,
            correction: None,
            operator_cost: None,
        }
    }

    /// Returns the line if it is the month's own usage. Only those rows have hours, so no sum counts a correction.
    fn usage(&self) -> Option<&'a Line> {
        self.line.filter(|line| line.kind == Kind::Usage && self.correction.is_none())
    }

    fn rate(&self) -> Option<&'a LineRate> {
        self.line?.rate.as_ref()
    }

    fn hours_with_basis(&self, basis: Basis) -> Value {
        self.usage().map(|line| line.basis.get(&basis).copied().unwrap_or_default()).into()
    }

    fn pricing(&self) -> Option<&'static str> {
        self.line.map(|line| match line.cost {
            Some(_) => "priced",
            None if line.is_unpriced() => "unpriced",
            None => "unknown",
        })
    }
}

fn basis_list(bases: Option<&Vec<Basis>>) -> Value {
    bases.map(|bases| Value::unless_empty(&words::basis_names(bases, " "))).into()
}

fn columns<'a>() -> Vec<Column<Row<'a>>> {
    vec![
        ("month", Text, |row| row.statement.month.into()),
        ("state", Text, |row| row.state.into()),
        ("tenant", Text, |row| row.tenant.map(|tenant| &tenant.tenant).into()),
        ("model", Text, |row| Value::unless_empty(row.model)),
        ("profile", Text, |row| row.line.and_then(|line| line.profile.as_ref()).into()),
        ("sharing", Text, |row| row.line.and_then(|line| line.sharing).map(<&str>::from).into()),
        ("gpu_hours", HOURS, |row| row.gpu_hours.or(row.usage().map(|line| line.gpu_hours)).into()),
        ("cost", MONEY, |row| row.line.and_then(|line| line.cost).into()),
        ("currency", Text, |row| {
            row.correction.map_or(&row.statement.currency, |correction| &correction.currency).into()
        }),
        ("pricing", Text, |row| row.pricing().into()),
        ("price", Number(2), |row| row.rate().map(|rate| rate.price).into()),
        ("unit", Text, |row| row.rate().map(|rate| <&str>::from(rate.unit)).into()),
        ("quantity", HOURS, |row| row.rate().and_then(|rate| rate.quantity).into()),
        ("measured_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Measured)),
        ("sampled_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Sampled)),
        ("estimated_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Estimated)),
        ("bridged_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Bridged)),
        ("imported_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Imported)),
        ("active_gpu_hours", HOURS, |row| row.usage().and_then(|line| line.active_gpu_hours).into()),
        ("active_basis", Text, |row| basis_list(row.usage().map(|line| &line.active_basis))),
        ("activity_unknown_gpu_hours", HOURS, |row| row.usage().map(|line| line.activity_unknown_gpu_hours).into()),
        ("energy_kwh", HOURS, |row| row.usage().and_then(|line| line.energy_kwh).into()),
        ("energy_basis", Text, |row| basis_list(row.line.map(|line| &line.energy_basis))),
        ("simulated", Flag, |row| row.statement.simulated.into()),
        ("parent", Text, |row| row.part.and_then(LinePart::parent).into()),
        ("cost_centre", Text, |row| row.part.and_then(|part| part.cost_centre.as_ref()).into()),
        ("status", Text, |row| row.statement.status.to_string().into()),
        ("line", Text, |row| row.line.map(|line| &line.id).into()),
        ("kind", Text, |row| row.line.map(|line| <&str>::from(line.kind)).into()),
        ("price_origin", Text, |row| row.rate().map(|rate| <&str>::from(rate.origin)).into()),
        ("bill_by", Text, |row| row.rate().map(|rate| <&str>::from(rate.bill_by)).into()),
        ("discount_percent", Number(4), |row| row.rate().map(|rate| rate.discount_percent).into()),
        ("reserved_gpu_hours", HOURS, |row| row.usage().map(|line| line.reserved_gpu_hours).into()),
        ("corrects_month", Text, |row| row.correction.map(|correction| correction.corrects.month).into()),
        ("corrects_line", Text, |row| row.correction.and_then(|correction| correction.corrects.line.as_ref()).into()),
        ("corrected_gpu_hours", HOURS, |row| row.correction.map(|correction| correction.line.gpu_hours).into()),
        ("cause", Text, |row| row.correction.map(|correction| <&str>::from(correction.cause)).into()),
        ("reason", Text, |row| row.correction.and_then(|correction| correction.reason.as_ref()).into()),
        ("operator_cost", MONEY, |row| row.operator_cost.into()),
        // This is apart from the other bases, so that a reader that counts columns finds those where they were.
        ("reported_gpu_hours", HOURS, |row| row.hours_with_basis(Basis::Reported)),
        ("share", Number(6), |row| row.part.map(|part| part.share).into()),
    ]
}

/// Returns the rows of some statements. If those are `narrowed` to one tenant, the whole fleet's rows are left out.
pub fn lines(statements: &[Statement], narrowed: bool) -> Sheet {
    let parts: Vec<Vec<BilledPart>> = statements.iter().map(Statement::billed_parts).collect();
    let mut rows = Vec::new();
    for (statement, parts) in statements.iter().zip(&parts) {
        rows.extend(parts.iter().map(|part| tenant_row(statement, part)));
        if !narrowed {
            rows.extend(fleet_rows(statement));
        }
    }
    Sheet::new(&columns(), rows)
}

fn tenant_row<'a>(statement: &'a Statement, billed: &'a BilledPart) -> Row<'a> {
    let &BilledPart { tenant, correction, ref part } = billed;
    let state = if correction.is_some() { "correction" } else { "held" };
    Row {
        tenant: Some(tenant),
        line: Some(&part.line),
        part: Some(part),
        correction,
        ..Row::new(statement, state, &part.line.model)
    }
}

/// Returns the rows of the capacity that no tenant held, and of the costs that no tenant pays.
fn fleet_rows(statement: &Statement) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for model in &statement.fleet.models {
        for (state, hours) in STATES.into_iter().zip(model.balance.gpu_hours()) {
            if state != "held" && !hours.is_zero() {
                rows.push(Row { gpu_hours: Some(hours), ..Row::new(statement, state, &model.model) });
            }
        }
    }
    let idle_costs = statement.operator.lines.iter().filter_map(|line| Some((&line.model, line.cost?)));
    let unrecovered_costs = statement.pools.iter().map(|pool| (&pool.model, pool.unrecovered));
    for (model, cost) in idle_costs.chain(unrecovered_costs) {
        if !cost.is_zero() {
            rows.push(Row { operator_cost: Some(cost), ..Row::new(statement, "operator", model) });
        }
    }
    rows
}

/// Returns the totals by parent or by cost centre. `heading` is the name of the column of names.
///
/// A parent that has no members has no row, as in the usage API.
pub fn groups(statement: &Statement, heading: &'static str, groups: &[GroupRow]) -> Sheet {
    let columns: [Column<(&Statement, &GroupRow)>; 11] = [
        ("month", Text, |(statement, _)| statement.month.into()),
        (heading, Text, |(_, group)| group.name.into()),
        ("within", Text, |(_, group)| group.within.into()),
        ("tenants", Number(0), |(_, group)| group.members.tenants.into()),
        ("gpu_hours", HOURS, |(_, group)| group.members.gpu_hours.into()),
        ("cost", MONEY, |(_, group)| group.members.cost.into()),
        ("currency", Text, |(statement, _)| (&statement.currency).into()),
        ("simulated", Flag, |(statement, _)| statement.simulated.into()),
        ("status", Text, |(statement, _)| statement.status.to_string().into()),
        ("group_gpu_hours", HOURS, |(_, group)| group.family.map(|family| family.gpu_hours).into()),
        ("group_cost", MONEY, |(_, group)| group.family.and_then(|family| family.cost).into()),
    ];
    let with_members = groups.iter().filter(|group| group.members.tenants > 0);
    Sheet::new(&columns, with_members.map(|group| (statement, group)))
}

//! The statement as rows: each line and correction, then each model's capacity that no tenant held.
//! No row is a total, so a column's sum is meaningful.

use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::groups::GroupRow;
use super::sheet::Type::{Flag, Number, Text};
use super::sheet::{Column, HOURS, MONEY, Sheet, Value};
use crate::{Correction, Kind, Line, LineRate, STATES, Statement, TenantTotal};

#[derive(Clone, Copy)]
struct Row<'a> {
    statement: &'a Statement,
    state: &'a str,
    model: &'a str,
    gpu_hours: Option<Decimal>,
    tenant: Option<&'a TenantTotal>,
    line: Option<&'a Line>,
    correction: Option<&'a Correction>,
    operator_cost: Option<Decimal>,
}

impl<'a> Row<'a> {
    /// Only the month's own usage has hours, so that corrections are in no sum of them.
    fn usage(&self) -> Option<&'a Line> {
        self.line.filter(|line| line.kind == Kind::Usage && self.correction.is_none())
    }

    fn rate(&self) -> Option<&'a LineRate> {
        self.line?.rate.as_ref()
    }

    fn hours_on(&self, basis: Basis) -> Value {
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

fn words(bases: Option<&Vec<Basis>>) -> Value {
    bases.filter(|own| !own.is_empty()).map(|own| own.iter().map(<&str>::from).collect::<Vec<_>>().join(" ")).into()
}

fn columns<'a>() -> Vec<Column<Row<'a>>> {
    vec![
        ("month", Text, |row| row.statement.month.into()),
        ("state", Text, |row| row.state.into()),
        ("tenant", Text, |row| row.tenant.map(|own| &own.tenant).into()),
        ("model", Text, |row| Some(row.model).filter(|own| !own.is_empty()).into()),
        ("profile", Text, |row| row.line.and_then(|line| line.profile.as_ref()).into()),
        ("sharing", Text, |row| row.line.and_then(|line| line.sharing).map(<&str>::from).into()),
        ("gpu_hours", HOURS, |row| row.gpu_hours.or(row.usage().map(|line| line.gpu_hours)).into()),
        ("cost", MONEY, |row| row.line.and_then(|line| line.cost).into()),
        ("currency", Text, |row| row.correction.map_or(&row.statement.currency, |own| &own.currency).into()),
        ("pricing", Text, |row| row.pricing().into()),
        ("price", Number(2), |row| row.rate().map(|rate| rate.price).into()),
        ("unit", Text, |row| row.rate().map(|rate| <&str>::from(rate.unit)).into()),
        ("quantity", HOURS, |row| row.rate().and_then(|rate| rate.quantity).into()),
        ("measured_gpu_hours", HOURS, |row| row.hours_on(Basis::Measured)),
        ("sampled_gpu_hours", HOURS, |row| row.hours_on(Basis::Sampled)),
        ("estimated_gpu_hours", HOURS, |row| row.hours_on(Basis::Estimated)),
        ("bridged_gpu_hours", HOURS, |row| row.hours_on(Basis::Bridged)),
        ("imported_gpu_hours", HOURS, |row| row.hours_on(Basis::Imported)),
        ("active_gpu_hours", HOURS, |row| row.usage().and_then(|line| line.active_gpu_hours).into()),
        ("active_basis", Text, |row| words(row.usage().map(|line| &line.active_basis))),
        ("activity_unknown_gpu_hours", HOURS, |row| row.usage().map(|line| line.activity_unknown_gpu_hours).into()),
        ("energy_kwh", HOURS, |row| row.usage().and_then(|line| line.energy_kwh).into()),
        ("energy_basis", Text, |row| words(row.line.map(|line| &line.energy_basis))),
        ("simulated", Flag, |row| row.statement.simulated.into()),
        ("parent", Text, |row| row.tenant.and_then(|own| own.parent.as_ref()).into()),
        ("cost_centre", Text, |row| row.tenant.and_then(|own| own.cost_centre.as_ref()).into()),
        ("status", Text, |row| row.statement.status.to_string().into()),
        ("line", Text, |row| row.line.map(|line| &line.id).into()),
        ("kind", Text, |row| row.line.map(|line| <&str>::from(line.kind)).into()),
        ("price_origin", Text, |row| row.rate().map(|rate| <&str>::from(rate.origin)).into()),
        ("bill_by", Text, |row| row.rate().map(|rate| <&str>::from(rate.bill_by)).into()),
        ("discount_percent", Number(4), |row| row.rate().map(|rate| rate.discount_percent).into()),
        ("reserved_gpu_hours", HOURS, |row| row.usage().map(|line| line.reserved_gpu_hours).into()),
        ("corrects_month", Text, |row| row.correction.map(|own| own.corrects.month).into()),
        ("corrects_line", Text, |row| row.correction.and_then(|own| own.corrects.line.as_ref()).into()),
        ("corrected_gpu_hours", HOURS, |row| row.correction.map(|own| own.line.gpu_hours).into()),
        ("cause", Text, |row| row.correction.map(|own| <&str>::from(own.cause)).into()),
        ("reason", Text, |row| row.correction.and_then(|own| own.reason.as_ref()).into()),
        ("operator_cost", MONEY, |row| row.operator_cost.into()),
    ]
}

/// With `narrowed`, it leaves out what is the whole fleet's.
pub fn lines(statements: &[Statement], narrowed: bool) -> Sheet {
    let mut rows = Vec::new();
    for statement in statements {
        let blank = Row {
            statement,
            state: "",
            model: "",
            gpu_hours: None,
            tenant: None,
            line: None,
            correction: None,
            operator_cost: None,
        };
        for tenant in &statement.tenants {
            let lines = tenant.lines.iter().map(|line| (STATES[0], line, None));
            for (state, line, correction) in
                lines.chain(tenant.corrections.iter().map(|own| ("correction", &own.line, Some(own))))
            {
                rows.push(Row {
                    state,
                    model: &line.model,
                    tenant: Some(tenant),
                    line: Some(line),
                    correction,
                    ..blank
                });
            }
        }
        if narrowed {
            continue;
        }
        for model in &statement.fleet.models {
            let states =
                STATES.into_iter().zip(model.balance.gpu_hours()).skip(1).filter(|(_, hours)| !hours.is_zero());
            rows.extend(states.map(|(state, hours)| Row {
                state,
                model: &model.model,
                gpu_hours: Some(hours),
                ..blank
            }));
        }
        let idle = statement.operator.lines.iter().filter_map(|own| Some((&own.model, own.cost?)));
        let costs = idle
            .chain(statement.pools.iter().map(|pool| (&pool.model, pool.unrecovered)))
            .filter(|own| !own.1.is_zero());
        rows.extend(costs.map(|(model, cost)| Row { state: "operator", model, operator_cost: Some(cost), ..blank }));
    }
    Sheet::of(&columns(), rows)
}

/// `what` heads the column of names. A parent that has no members has no row, as in the usage API.
pub fn groups(statement: &Statement, what: &'static str, groups: &[GroupRow]) -> Sheet {
    let columns: [Column<(&Statement, &GroupRow)>; 11] = [
        ("month", Text, |row| row.0.month.into()),
        (what, Text, |row| row.1.name.into()),
        ("within", Text, |row| row.1.within.into()),
        ("tenants", Number(0), |row| row.1.members.tenants.into()),
        ("gpu_hours", HOURS, |row| row.1.members.gpu_hours.into()),
        ("cost", MONEY, |row| row.1.members.cost.into()),
        ("currency", Text, |row| (&row.0.currency).into()),
        ("simulated", Flag, |row| row.0.simulated.into()),
        ("status", Text, |row| row.0.status.to_string().into()),
        ("group_gpu_hours", HOURS, |row| row.1.family.map(|family| family.gpu_hours).into()),
        ("group_cost", MONEY, |row| row.1.family.and_then(|family| family.cost).into()),
    ];
    Sheet::of(&columns, groups.iter().filter(|group| group.members.tenants > 0).map(|group| (statement, group)))
}

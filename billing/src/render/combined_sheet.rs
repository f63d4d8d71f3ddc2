//! The combined statement of several aggregators as CSV. No row is a total, so `gpu_hours` and `cost` can be summed.

use super::sheet::Type::{Flag, Number, Text};
use super::sheet::{Column, HOURS, MONEY, Sheet};
use crate::statement::{CombinedStatement, Correction, Line, LinePart, LineRate, Statement};

/// One line or correction, or one cost centre's part of it.
struct Row<'a> {
    aggregator: &'a str,
    /// The statement of that aggregator alone.
    statement: &'a Statement,
    tenant: &'a str,
    line: &'a Line,
    part: &'a LinePart,
    correction: Option<&'a Correction>,
}

impl Row<'_> {
    fn rate(&self) -> Option<&LineRate> {
        self.line.rate.as_ref()
    }
}

fn columns<'a>() -> Vec<Column<Row<'a>>> {
    vec![
        ("month", Text, |row| row.statement.month.into()),
        ("aggregator", Text, |row| row.aggregator.into()),
        ("status", Text, |row| row.statement.status.to_string().into()),
        ("tenant", Text, |row| row.tenant.into()),
        ("state", Text, |row| if row.correction.is_some() { "correction".into() } else { "held".into() }),
        ("id", Text, |row| (&row.line.id).into()),
        ("kind", Text, |row| <&str>::from(row.line.kind).into()),
        ("model", Text, |row| (&row.line.model).into()),
        ("profile", Text, |row| row.line.profile.as_ref().into()),
        ("sharing", Text, |row| row.line.sharing.map(<&str>::from).into()),
        ("gpu_hours", HOURS, |row| row.correction.is_none().then_some(row.line.gpu_hours).into()),
        ("corrected_gpu_hours", HOURS, |row| row.correction.map(|correction| correction.line.gpu_hours).into()),
        ("quantity", HOURS, |row| row.line.quantity().into()),
        ("unit", Text, |row| row.rate().map(|rate| <&str>::from(rate.unit)).into()),
        ("price", Number(2), |row| row.rate().map(|rate| rate.price).into()),
        ("discount_percent", Number(4), |row| row.rate().map(|rate| rate.discount_percent).into()),
        ("cost", MONEY, |row| row.line.cost.into()),
        ("currency", Text, |row| {
            row.correction.map_or(&row.statement.currency, |correction| &correction.currency).into()
        }),
        ("corrected_month", Text, |row| row.correction.map(|correction| correction.corrects.month).into()),
        ("corrected_line", Text, |row| row.correction.and_then(|correction| correction.corrects.line.as_ref()).into()),
        ("cause", Text, |row| row.correction.map(|correction| <&str>::from(correction.cause)).into()),
        ("reason", Text, |row| row.correction.and_then(|correction| correction.reason.as_ref()).into()),
        ("simulated", Flag, |row| row.statement.simulated.into()),
        ("parent", Text, |row| row.part.parent().into()),
        ("cost_centre", Text, |row| row.part.cost_centre.as_ref().into()),
        ("share", Number(6), |row| row.part.share.into()),
    ]
}

/// Writes a row for each line and correction. The lines end in CRLF.
pub(crate) fn csv(combined: &CombinedStatement) -> Result<Vec<u8>, csv::Error> {
    let mut parts = Vec::new();
    for tenant in &combined.tenants {
        let lines = tenant.lines.iter().map(|line| (line.source, line.entry, None));
        let corrections = tenant.corrections.iter();
        let corrections =
            corrections.map(|correction| (correction.source, &correction.entry.line, Some(correction.entry)));
        for (source, line, correction) in lines.chain(corrections) {
            parts.extend(source.total.line_parts(line).into_iter().map(|part| (source, part, correction)));
        }
    }
    let rows = parts.iter().map(|&(source, ref part, correction)| Row {
        aggregator: source.aggregator,
        statement: source.statement,
        tenant: &source.total.tenant,
        line: &part.line,
        part,
        correction,
    });
    Sheet::new(&columns(), rows).csv_with_line_end(csv::Terminator::CRLF)
}

//! Reads a snapshot, and works out which of its months must be priced for one month's statement.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_model::time::Month;
use serde::Deserialize;

use super::PriceError;
use super::snapshot::{ClosedMonthRow, Snapshot, StoredTerms};
use crate::closing::{ClosedMonth, ClosedMonths, link_hash};
use crate::corrections::BilledLines;
use crate::statement::Statement;
use crate::terms::{Period, Terms};

/// One aggregator's snapshot, checked and parsed as far as the statement of `month` needs it.
pub(super) struct Ledger<'a> {
    pub snapshot: &'a Snapshot,
    pub month: Month,
    pub chain: ClosedMonths,
    /// The terms that `month` is billed under.
    month_terms: ParsedTerms,
    /// The closed months that the statement needs.
    closed: BTreeMap<Month, ParsedClosedMonth>,
}

#[derive(Clone)]
struct ParsedTerms {
    stored: StoredTerms,
    config: Config,
}

struct ParsedClosedMonth {
    terms: ParsedTerms,
    statement: Statement,
}

/// A month whose usage must be grouped and priced.
pub(super) struct MonthToPrice<'a> {
    pub terms: Terms<'a>,
    pub stored_terms: &'a StoredTerms,
    pub passes: Vec<Pass>,
}

impl MonthToPrice<'_> {
    /// Returns the periods that its cells are in. No step needs costs by the day, so they are as few as can be.
    pub fn periods(&self) -> Vec<Period> {
        self.terms.periods(false)
    }
}

/// One pricing of a month. A closed month can need both kinds, which keeps late usage apart from reassigned usage.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// Only the reassignments that have been billed apply, so any difference comes from the usage.
    BilledReassignments,
    /// All the month's reassignments apply.
    AllReassignments,
}

impl<'a> Ledger<'a> {
    /// Reads all the terms that the statement needs, so that a refusal comes before any work.
    pub fn new(snapshot: &'a Snapshot, month: Month) -> Result<Ledger<'a>, PriceError> {
        let chain = verified_chain(snapshot)?;

        // A credit falls on those who paid its month, so that month is needed even if its usage has not changed.
        let credits = snapshot.unbilled_credits();
        let mut needed = vec![month];
        for carried in chain.carried_by(month) {
            let is_credited = credits.iter().any(|credit| credit.month == carried.month);
            if is_credited || !correction_passes(snapshot, carried.month).is_empty() {
                needed.push(carried.month);
                needed.extend(chain.closed_after(carried.month).map(|later| later.month));
            }
        }
        let mut closed = BTreeMap::new();
        for row in snapshot.closed_months.iter().filter(|row| needed.contains(&row.month)) {
            closed.insert(row.month, parse_closed_month(&snapshot.aggregator, row)?);
        }

        let month_terms = match closed.get(&month) {
            Some(closed_month) => closed_month.terms.clone(),
            None => {
                let terms = parse_open_terms(snapshot)?;
                check_time_zone_rules(snapshot, &chain, month, &terms.config)?;
                terms
            }
        };
        Ok(Ledger { snapshot, month, chain, month_terms, closed })
    }

    /// Returns the terms of the statement's month.
    pub fn terms(&self) -> Terms<'_> {
        let now = self.chain.get(self.month).map_or(self.snapshot.taken_ms, |closed| closed.range.end);
        self.chain.terms(self.month, &self.month_terms.config, now)
    }

    /// Returns a month's statement as it was closed. It is `None` if the month is open, or if nothing here needs it.
    pub fn closed_statement(&self, month: Month) -> Option<&Statement> {
        self.closed.get(&month).map(|closed| &closed.statement)
    }

    /// Returns the statement of a credited month, and those that were closed after it. An open month has none.
    pub fn statements_since(&self, month: Month) -> Vec<&Statement> {
        let later = self.closed_after(month).map(|later| &later.statement);
        self.closed_statement(month).into_iter().chain(later).collect()
    }

    /// Returns the statement's own month, which needs pricing only while it is open.
    pub fn own_month(&self) -> MonthToPrice<'_> {
        let passes = vec![Pass::AllReassignments];
        MonthToPrice { terms: self.terms(), stored_terms: &self.month_terms.stored, passes }
    }

    /// Returns the closed months that must be priced again for their corrections, the oldest first.
    pub fn months_to_correct(&self) -> Vec<MonthToPrice<'_>> {
        let mut months = Vec::new();
        for carried in self.chain.carried_by(self.month) {
            let passes = correction_passes(self.snapshot, carried.month);
            if passes.is_empty() {
                continue;
            }
            let frozen = &self.closed[&carried.month].terms;
            let mut terms = self.chain.terms(carried.month, &frozen.config, carried.range.end);
            for later in self.closed_after(carried.month) {
                terms.add_fallback_rates(&later.terms.config);
            }
            terms.add_fallback_rates(&self.month_terms.config);
            months.push(MonthToPrice { terms, stored_terms: &frozen.stored, passes });
        }
        months
    }

    /// Returns what has been billed so far for one of the [`Ledger::months_to_correct`].
    pub fn billed(&self, month: Month) -> BilledLines {
        BilledLines::new(&self.closed[&month].statement, self.closed_after(month).map(|later| &later.statement))
    }

    fn closed_after(&self, month: Month) -> impl Iterator<Item = &ParsedClosedMonth> {
        self.chain.closed_after(month).map(|later| &self.closed[&later.month])
    }
}

/// Returns the passes that a closed month needs, which are none if nothing has changed since it was last billed.
fn correction_passes(snapshot: &Snapshot, month: Month) -> Vec<Pass> {
    let mut passes = Vec::new();
    if !snapshot.ledger.settled.contains(&month) {
        passes.push(Pass::BilledReassignments);
    }
    if !snapshot.unbilled_reassignments(month).is_empty() {
        passes.push(Pass::AllReassignments);
    }
    passes
}

/// Checks each closed month against its hash, and puts them in the order of their closing.
fn verified_chain(snapshot: &Snapshot) -> Result<ClosedMonths, PriceError> {
    let mut rows: Vec<&ClosedMonthRow> = snapshot.closed_months.iter().collect();
    rows.sort_by_key(|row| row.link);

    let mut months = Vec::new();
    for row in rows {
        if link_hash(&row.config, &row.statement, &row.detail_sha256) != row.hash {
            return Err(PriceError::ClosedMonthChanged { aggregator: snapshot.aggregator.clone(), month: row.month });
        }
        months.push(ClosedMonth { month: row.month, range: row.start_ms..row.end_ms, hash: row.hash.clone() });
    }
    Ok(ClosedMonths::new(months))
}

fn parse_closed_month(aggregator: &str, row: &ClosedMonthRow) -> Result<ParsedClosedMonth, PriceError> {
    /// The key that a stored statement has beside those of a [`Statement`].
    #[derive(Deserialize)]
    struct Versioned {
        billing_version: Option<String>,
    }

    let subject = format!("the closed month {} of {aggregator}", row.month);
    let unsupported = |error: serde_json::Error| PriceError::Unsupported {
        subject: subject.clone(),
        what: format!("its statement ({error})"),
    };
    let Versioned { billing_version } = serde_json::from_str(&row.statement).map_err(unsupported)?;
    let stored = StoredTerms { toml: row.config.clone(), billing_version };
    let config = stored.parse(&format!("the terms of {subject}"))?;
    let statement = serde_json::from_str(&row.statement).map_err(unsupported)?;
    Ok(ParsedClosedMonth { terms: ParsedTerms { stored, config }, statement })
}

fn parse_open_terms(snapshot: &Snapshot) -> Result<ParsedTerms, PriceError> {
    let subject = format!("the terms of {}", snapshot.aggregator);
    let stored = StoredTerms { toml: snapshot.terms.clone(), billing_version: snapshot.ledger.billing_version.clone() };
    let config = stored.parse(&subject)?;

    let decimals = snapshot.ledger.currency_decimals;
    if config.currency.decimals() != decimals {
        let what = format!("{} with {decimals} decimal places", config.currency.code());
        return Err(PriceError::Unsupported { subject, what });
    }
    Ok(ParsedTerms { stored, config })
}

/// Checks that an open month starts and ends here when it does in the aggregator.
fn check_time_zone_rules(
    snapshot: &Snapshot,
    chain: &ClosedMonths,
    month: Month,
    config: &Config,
) -> Result<(), PriceError> {
    for (neighbour, starting) in [(month.previous(), month), (month.next(), month.next())] {
        // A closed neighbour fixes the boundary, whatever the rules say.
        if chain.get(neighbour).is_some() {
            continue;
        }
        let start = starting.range(&config.timezone).start;
        if snapshot.ledger.month_starts_ms.get(&starting).is_some_and(|&noted| noted != start) {
            return Err(PriceError::TimeZoneRules {
                aggregator: snapshot.aggregator.clone(),
                month: starting,
                timezone: config.timezone.name().to_owned(),
            });
        }
    }
    Ok(())
}

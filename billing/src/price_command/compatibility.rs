//! Checks that the statements of several aggregators can be added up.

use gpuledger_model::config::{Rate, RatePrice, Reservation};
use gpuledger_model::time::Month;

use super::PriceError;
use super::ledger::Ledger;
use super::snapshot::Snapshot;
use crate::terms::Terms;

/// Reads the snapshots for a month's statement, and fails unless there is at least one and they can be added up.
pub(super) fn read_ledgers(
    snapshots: &[Snapshot],
    month: Month,
    allow_repeated_terms: bool,
) -> Result<Vec<Ledger<'_>>, PriceError> {
    if snapshots.is_empty() {
        return Err(PriceError::Invalid("it has no snapshot".to_owned()));
    }
    let ledgers: Vec<Ledger> =
        snapshots.iter().map(|snapshot| Ledger::new(snapshot, month)).collect::<Result<_, _>>()?;
    for (index, first) in ledgers.iter().enumerate() {
        for second in &ledgers[index + 1..] {
            check_pair(first, second, allow_repeated_terms)?;
        }
    }
    Ok(ledgers)
}

fn check_pair(first: &Ledger, second: &Ledger, allow_repeated_terms: bool) -> Result<(), PriceError> {
    if first.snapshot.aggregator == second.snapshot.aggregator {
        return Err(PriceError::Invalid(format!("it has two snapshots of {}", first.snapshot.aggregator)));
    }
    let aggregators = format!("{} and {}", first.snapshot.aggregator, second.snapshot.aggregator);
    let month = first.month;
    let first = first.terms();
    let second = second.terms();

    if first.config.currency != second.config.currency {
        return Err(PriceError::DifferentCurrencies {
            aggregators,
            month,
            first: first.config.currency.code(),
            second: second.config.currency.code(),
        });
    }
    if first.range != second.range {
        return Err(PriceError::DifferentMonths { aggregators, month, first: first.range, second: second.range });
    }
    if !allow_repeated_terms && let Some(entries) = repeated_entries(&first, &second) {
        return Err(PriceError::RepeatedTerms { aggregators, entries });
    }
    Ok(())
}

/// Names a reservation or a pool that both terms have in force. Each aggregator would charge it in full.
fn repeated_entries(first: &Terms, second: &Terms) -> Option<String> {
    let both_have_run = |from, until| [first, second].iter().all(|terms| !terms.elapsed(from, until).is_empty());

    for (index, reservation) in first.config.reservations.iter().enumerate() {
        let twin = second.config.reservations.iter().position(|other| is_same_reservation(reservation, other));
        if let Some(twin) = twin
            && both_have_run(Some(reservation.from), reservation.until)
        {
            return Some(format!("reservation {} and reservation {}", index + 1, twin + 1));
        }
    }
    for (index, rate) in first.config.rates.iter().enumerate() {
        let twin = second.config.rates.iter().position(|other| is_same_pool(rate, other));
        if let Some(twin) = twin
            && both_have_run(rate.from, rate.until)
        {
            return Some(format!("rate {} and rate {}", index + 1, twin + 1));
        }
    }
    None
}

fn is_same_reservation(first: &Reservation, second: &Reservation) -> bool {
    first.tenant == second.tenant
        && first.model == second.model
        && first.cluster == second.cluster
        && first.parts == second.parts
        && first.price == second.price
        && first.burst_price == second.burst_price
        && first.from == second.from
        && first.until == second.until
}

fn is_same_pool(first: &Rate, second: &Rate) -> bool {
    let (RatePrice::Recover(first_cost), RatePrice::Recover(second_cost)) = (first.price, second.price) else {
        return false;
    };
    first_cost > 0
        && first_cost == second_cost
        && first.model == second.model
        && first.profile == second.profile
        && first.sharing == second.sharing
        && first.cluster == second.cluster
        && first.priority == second.priority
        && first.bill_by == second.bill_by
        && first.per_gib_hour == second.per_gib_hour
        && first.per_kwh == second.per_kwh
        && first.from == second.from
        && first.until == second.until
}

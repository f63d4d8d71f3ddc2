//! Joins the rows that give a tenant's cost centres one by one, each with its share, as finance systems export a split.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use toml::{Table, Value};

use super::Fault;
use super::field::Field;
use super::row::Row;
use super::values::{Share, weight_value};

/// Gives each row that has a share the whole split of its tenant and its dates as its cost centre.
pub(super) fn join(rows: &mut [Row]) -> Result<(), Fault> {
    let mut splits: BTreeMap<_, Vec<&mut Row>> = BTreeMap::new();
    for row in rows.iter_mut().filter(|row| row.share.is_some()) {
        let dates = [&row.from, &row.until].map(|bound| bound.as_ref().map(|bound| bound.at));
        splits.entry((row.tenant.clone(), dates)).or_default().push(row);
    }
    for rows in splits.into_values() {
        let Some(split) = read_split(&rows)? else { continue };
        for (field, value) in rows.into_iter().flat_map(|row| &mut row.values) {
            if *field == Field::CostCentre {
                *value = split.clone().into();
            }
        }
    }
    Ok(())
}

/// Returns the weight of each cost centre, or `None` if one pays everything.
fn read_split(rows: &[&mut Row]) -> Result<Option<Table>, Fault> {
    let mut shares: BTreeMap<&str, Share> = BTreeMap::new();
    for row in rows {
        let Some((centre, share)) = row.value(Field::CostCentre).and_then(Value::as_str).zip(row.share) else {
            return Err(Fault::at(&row.place, "a row with a share needs exactly one cost centre"));
        };
        if shares.insert(centre, share).is_some_and(|earlier| earlier != share) {
            let message =
                format!("{:?} has another share for {centre:?} in an earlier row; make them agree", row.tenant);
            return Err(Fault::at(&row.place, message));
        }
    }

    // A lone share of 60 has lost its other row, although as a weight it would pay everything.
    let sum = shares.values().fold(Decimal::ZERO, |sum, share| sum.saturating_add(share.number));
    let is_weighted = shares.values().all(|share| !share.is_percent) && (shares.len() > 1 || sum == Decimal::ONE);
    let Row { tenant, place, .. } = &*rows[0];
    if !is_weighted && sum != Decimal::ONE_HUNDRED {
        let message = format!("the shares of {tenant:?} in the rows with these dates add up to {sum}%, not 100%");
        return Err(Fault::at(place, message));
    }

    let mut split = Table::new();
    for (centre, share) in shares {
        let weight = weight_value(share.number).ok_or_else(|| Fault::at(place, "a share is too large"))?;
        split.insert(centre.to_owned(), weight);
    }
    Ok((split.len() > 1).then_some(split))
}

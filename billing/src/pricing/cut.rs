//! Cuts the lines of a tenant whose parent or funding changes in the month, so that each line has one payer.
//!
//! A line is priced and rounded as a whole first, and its cost is then divided. Who pays therefore never changes what
//! is paid.

use std::collections::BTreeMap;

use super::charge::{Charge, LineKey};
use crate::exact::apportion;
use crate::terms::{Cell, Terms};

/// Returns the charges with their payers. The charges of one tenant should follow one another.
pub(super) fn by_payer(terms: &Terms, cells: &[Cell], charges: &[Charge]) -> Vec<Charge> {
    let changes = terms.payer_changes();
    let mut cut = Vec::new();
    for tenant_charges in charges.chunk_by(|charge, next| charge.key.tenant == next.key.tenant) {
        let payers = terms.payers(&tenant_charges[0].key.tenant, &changes);
        for whole in tenant_charges {
            let mut parts: BTreeMap<usize, Charge> = BTreeMap::new();
            for piece in &whole.pieces {
                let index = payers.partition_point(|payer| payer.until.is_some_and(|until| until <= piece.period));
                let part = parts.entry(index).or_insert_with(|| Charge {
                    key: LineKey { payer_from: payers[index].from, ..whole.key.clone() },
                    tariff: whole.tariff.clone(),
                    payer: payers[index].clone(),
                    ..Charge::default()
                });
                part.pieces.push(piece.clone());
            }
            cut.extend(divide_cost(whole.cost, parts.into_values().collect(), cells));
        }
    }
    cut
}

/// Divides a line's cost among its parts, in proportion to what each is billed for.
fn divide_cost(cost: Option<i128>, mut parts: Vec<Charge>, cells: &[Cell]) -> Vec<Charge> {
    if let [only] = parts.as_mut_slice() {
        only.cost = cost;
        return parts;
    }
    let quantities: Vec<Option<i128>> = parts.iter().map(|part| part.quantity(cells)).collect();
    let weights: Vec<i128> = quantities.iter().map(|quantity| quantity.unwrap_or(0)).collect();
    let shares = apportion(cost.unwrap_or(0), &weights);
    for ((part, quantity), share) in parts.iter_mut().zip(quantities).zip(shares) {
        let has_cost = part.needs_no_rate(cells) || (cost.is_some() && quantity.is_some());
        part.cost = has_cost.then_some(share);
    }
    parts
}

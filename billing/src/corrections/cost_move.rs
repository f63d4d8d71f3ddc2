//! Moves cost of a closed month from one of a tenant's cost centres to another.
//!
//! A move is worked out once, when it is entered, from what the cost centre has been charged by then. The next open
//! month carries it as a pair of corrections that add up to nothing, so the tenant owes what it did before.

use std::collections::BTreeMap;

use gpuledger_model::time::{Month, Timestamp, rfc3339};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::exact::{apportion_decimal, with_places};
use crate::statement::{Cause, Corrected, Correction, CostShare, Kind, Line, Payer, Statement, TenantTotal};

/// An operator's order to move a sum of a tenant's closed month to another cost centre.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostMove {
    pub id: String,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub made: Timestamp,
    pub month: Month,
    pub tenant: String,
    /// The cost centre that the sum leaves. It is null for cost that fell on none.
    pub from: Option<String>,
    /// The cost centre that gets the sum. It is null if that is none.
    pub to: Option<String>,
    pub amount: Decimal,
    pub currency: String,
    /// The amount, divided among the parts of the month in which the tenant had different payers.
    pub parts: Vec<MovedPart>,
    pub reason: String,
    /// The closed month whose statement has billed it, once there is one.
    pub billed_in: Option<Month>,
}

/// The part of a move that was charged under one payer. It stays with that payer's departments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MovedPart {
    /// The payer's dates and ancestors. Its list of cost centres is empty.
    pub payer: Payer,
    pub amount: Decimal,
}

/// What each cost centre has been charged for one tenant's closed month. `None` stands for no cost centre.
pub struct ChargedCentres {
    by_centre: BTreeMap<Option<String>, BTreeMap<Payer, Decimal>>,
    /// The decimal places of the month's currency.
    places: u32,
}

impl CostMove {
    /// Returns the corrections that a statement shows for the move, each with the name of the tenant. There is a pair
    /// for each part.
    pub fn corrections(&self) -> Vec<(String, Correction)> {
        let mut corrections = Vec::new();
        for (number, part) in (1..).zip(&self.parts) {
            for (direction, cost_centre, cost) in [("out", &self.from, -part.amount), ("in", &self.to, part.amount)] {
                let whole = cost_centre.iter().map(|name| CostShare::new(name.clone(), Decimal::ONE_HUNDRED));
                let line = Line {
                    kind: Kind::CostMove,
                    payer: Some(Payer { cost_centres: whole.collect(), ..part.payer.clone() }),
                    ..Line::from_money(format!("{}-{number}-{direction}", self.id), cost)
                };
                let correction = Correction {
                    corrects: Corrected { month: self.month, line: None },
                    cause: Cause::CostMove,
                    reason: Some(self.reason.clone()),
                    currency: self.currency.clone(),
                    line,
                };
                corrections.push((self.tenant.clone(), correction));
            }
        }
        corrections
    }
}

impl ChargedCentres {
    /// Adds up the tenant's lines in `closed`, and the corrections of that month in it and in the `later` statements.
    pub fn new(closed: &Statement, later: &[Statement], tenant: &str) -> ChargedCentres {
        let mut charged = ChargedCentres { by_centre: BTreeMap::new(), places: closed.total.scale() };
        for statement in std::iter::once(closed).chain(later) {
            let Some(total) = statement.tenants.iter().find(|total| total.tenant == tenant) else { continue };
            let is_own_month = statement.month == closed.month;
            if is_own_month {
                for line in &total.lines {
                    charged.add(total, line);
                }
            }
            for correction in &total.corrections {
                // A later exchange takes a correction into another currency, and the cost centre still bears it.
                let is_charge = is_own_month || correction.cause != Cause::Exchange;
                if is_charge && correction.corrects.month == closed.month && correction.currency == closed.currency {
                    charged.add(total, &correction.line);
                }
            }
        }
        charged
    }

    fn add(&mut self, total: &TenantTotal, line: &Line) {
        let payer = Payer { cost_centres: Vec::new(), ..total.payer_of(line).into_owned() };
        for part in total.parts_of(line) {
            let by_payer = self.by_centre.entry(part.name).or_default();
            *by_payer.entry(payer.clone()).or_default() += part.cost.unwrap_or_default();
        }
    }

    /// Whether any line or correction has fallen on this cost centre, even if it bears nothing now.
    pub fn has_named(&self, name: &str) -> bool {
        self.by_centre.contains_key(&Some(name.to_owned()))
    }

    /// Returns the cost centres that bear some cost, with that cost.
    pub fn balances(&self) -> BTreeMap<Option<String>, Decimal> {
        let mut balances = BTreeMap::new();
        for (cost_centre, by_payer) in &self.by_centre {
            let balance: Decimal = by_payer.values().sum();
            if balance > Decimal::ZERO {
                balances.insert(cost_centre.clone(), with_places(balance, self.places));
            }
        }
        balances
    }

    /// Divides `amount` among the payers under which a cost centre was charged, in proportion to those charges.
    pub fn divide(&self, cost_centre: &Option<String>, amount: Decimal) -> Vec<MovedPart> {
        let charges = self.by_centre.get(cost_centre).into_iter().flatten();
        let (payers, weights): (Vec<&Payer>, Vec<Decimal>) =
            charges.filter(|(_, cost)| **cost > Decimal::ZERO).map(|(payer, &cost)| (payer, cost)).unzip();
        let amounts = apportion_decimal(amount, self.places, &weights);
        let parts = payers.into_iter().zip(amounts).map(|(payer, amount)| MovedPart { payer: payer.clone(), amount });
        parts.filter(|part| !part.amount.is_zero()).collect()
    }
}

//! Remembers each month's charges by day, so that a year's grant does not price twelve months at every review.
//!
//! Each entry is kept with a key of everything that it was worked out from, and is used only while that key holds. A
//! closed month is read once. An open month that has ended is priced again when its usage or the configuration changes,
//! and only the present month is priced each time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gpuledger_billing::{ClosedMonth, DatedCharges, GrantStatus};
use gpuledger_model::config::Config;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::threads::lock;
use serde_json::{Value, json};

use crate::ledger::statement::BillingContext;
use crate::store::StoreError;

/// A scheduler is given no older balance than this. A server's reviews are a minute apart at most, unless they are slow.
const MAX_BALANCE_AGE_MS: i64 = 5 * 60 * 1_000;

/// The charges that are worked out together.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    /// A closed month's lines and corrections.
    Closed(&'a ClosedMonth),
    /// An open month's own lines and credits.
    Open(Month),
    /// The corrections and credits that an open month carries for closed ones.
    Carried(Month),
}

/// All grants' statuses, as they were last worked out for the present.
pub(super) struct Latest {
    config_digest: Digest,
    pub as_of: Timestamp,
    pub statuses: Vec<GrantStatus>,
}

struct Entry {
    key: Value,
    charges: Arc<DatedCharges>,
}

/// What is remembered of the grants. Nothing in it is stored.
#[derive(Default)]
pub(in crate::ledger) struct GrantCache {
    lines: Mutex<BTreeMap<Month, Entry>>,
    carried: Mutex<BTreeMap<Month, Entry>>,
    latest: Mutex<Option<Arc<Latest>>>,
}

impl GrantCache {
    pub(super) fn charges(&self, context: &BillingContext, part: Part) -> Result<Arc<DatedCharges>, StoreError> {
        let key = key(context, part)?;
        // The lock is held during the work, so that requests which come together do it once.
        let (mut entries, month) = match part {
            Part::Closed(closed) => (lock(&self.lines), closed.month),
            Part::Open(month) => (lock(&self.lines), month),
            Part::Carried(month) => (lock(&self.carried), month),
        };
        if let Some(entry) = entries.get(&month).filter(|entry| entry.key == key) {
            return Ok(entry.charges.clone());
        }

        let charges = Arc::new(match part {
            Part::Closed(closed) => context.closed_charges(closed)?,
            Part::Open(month) => context.open_charges(month)?,
            Part::Carried(month) => context.carried_charges(month)?,
        });
        entries.insert(month, Entry { key, charges: charges.clone() });
        Ok(charges)
    }

    pub(super) fn latest(&self, config: &Config, now: Timestamp) -> Option<Arc<Latest>> {
        let latest = lock(&self.latest).clone()?;
        let is_recent = (now - latest.as_of).abs() <= MAX_BALANCE_AGE_MS;
        (is_recent && latest.config_digest == config.text_digest).then_some(latest)
    }

    pub(super) fn set_latest(&self, config: &Config, as_of: Timestamp, statuses: Vec<GrantStatus>) {
        *lock(&self.latest) = Some(Arc::new(Latest { config_digest: config.text_digest, as_of, statuses }));
    }
}

/// Returns a value that changes whenever the charges can have changed.
fn key(context: &BillingContext, part: Part) -> Result<Value, StoreError> {
    let &BillingContext { transaction, ref chain, config, now } = context;
    let config_digest = config.text_digest.to_string();
    Ok(match part {
        Part::Closed(closed) => json!(closed.hash),
        Part::Open(month) => {
            let range = context.terms(month).range;
            let mut reassignments = transaction.reassignments()?;
            reassignments.retain(|reassignment| reassignment.month == month);
            let mut credits = transaction.credits()?;
            credits.retain(|credit| credit.month == month);
            // Fees and pools accrue until the month's end.
            let accrued_until = now.min(range.end);
            json!([config_digest, range, accrued_until, transaction.usage_fingerprint(&range)?, reassignments, credits])
        }
        Part::Carried(month) => {
            let mut corrected = Vec::new();
            for closed in chain.months.carried_by(month) {
                corrected.push((&closed.hash, transaction.usage_fingerprint(&closed.range)?));
            }
            json!([config_digest, corrected, transaction.credits()?, transaction.reassignments()?])
        }
    })
}

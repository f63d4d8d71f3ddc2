//! Checks that every GPU-second is counted once and that the closed months are intact.

use gpuledger_model::time::Month;
use serde::{Deserialize, Serialize};

use super::closing::Chain;
use super::{Ledger, SetAside, booking};
use crate::store::StoreError;

const MAX_FAULTS_SHOWN: usize = 50;

/// The result of checking the ledger.
#[derive(Debug, Serialize, Deserialize)]
pub struct Verification {
    pub fault_count: u64,
    /// Descriptions of the first few faults.
    pub faults: Vec<String>,
    pub devices: u64,
    pub records: u64,
    pub imported_rows: u64,
    pub simulated: bool,
    /// These batches were never booked, so they are not faults.
    pub set_aside: Vec<SetAside>,
    /// The number of spools that have yet to resend a batch that the ledger lacks.
    pub spools_behind: u64,
    /// Each closed month with its hash, in the order of closing.
    pub closed: Vec<(Month, String)>,
}

impl Ledger {
    pub fn verify(&self) -> Result<Verification, StoreError> {
        self.store.transaction(|transaction| {
            let balance_faults = transaction.balance_faults(MAX_FAULTS_SHOWN)?;
            let mut faults = Vec::new();
            for fault in balance_faults.first {
                let device = fault.gpu_uuid.as_deref().unwrap_or("no device");
                let time = fault.start.map(|start| format!(" from {start}")).unwrap_or_default();
                faults.push(format!("{device}{time}: {}", fault.description));
            }

            let chain = Chain::load(transaction)?;
            let chain_faults = chain.faults()?;
            let fault_count = balance_faults.count + chain_faults.len() as u64;
            faults.extend(chain_faults);

            let counts = transaction.row_counts()?;
            Ok(Verification {
                fault_count,
                faults,
                devices: counts.devices,
                records: counts.records,
                imported_rows: counts.imported_rows,
                simulated: counts.simulated_series > 0,
                set_aside: booking::list_set_aside(transaction)?,
                closed: chain
                    .months
                    .in_closing_order()
                    .iter()
                    .map(|closed| (closed.month, closed.hash.clone()))
                    .collect(),
                spools_behind: counts.spools_behind,
            })
        })
    }
}

//! Tracks usage that the samples show, but that cannot be billed from them.
//!
//! A backfill with such usage is refused, unless the operator agrees to leave that usage out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuledger_billing::gpu_hours;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;

use super::BackfillError;
use super::gpu_key::GpuKey;

/// A kind of usage that cannot be billed from the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Omission {
    /// Leave out GPUs that KAI or Run:ai had divided, which show only a reservation pod
    Fractions,
    /// Leave out series with the label hpc_job, which name no account
    SlurmJobs,
    /// Leave out GPUs whose exporter does not name the pod and its namespace
    Unowned,
    /// Leave out the time between scrapes that are further apart than --longest-gap
    Sparse,
}

impl Omission {
    fn remedy(self) -> &'static str {
        match self {
            Omission::Fractions => "Import that usage from the scheduler's records, as a CSV file",
            Omission::SlurmJobs => "Import sacct's output for those jobs",
            Omission::Unowned => {
                "dcgm-exporter names them only with --kubernetes. Import that usage from sacct or a CSV file"
            }
            Omission::Sparse => "Give a --longest-gap above the scrape interval",
        }
    }
}

/// How much there is of one kind of omission.
struct Measured {
    /// The time, summed over GPUs.
    total_ms: i64,
    /// The first GPU that had it, which the message gives as an example.
    first_gpu: String,
}

/// The usage that a backfill could not bill.
#[derive(Default)]
pub(super) struct Omissions {
    measured: BTreeMap<Omission, Measured>,
    /// A sentence on each kind whose time is unknown.
    unmeasured: BTreeMap<Omission, String>,
}

/// Converts milliseconds of whole GPUs to GPU-hours.
pub(super) fn whole_gpu_hours(ms: i64) -> Decimal {
    gpu_hours(i128::from(ms) * i128::from(Parts::DEVICE.0))
}

impl Omissions {
    pub fn add(&mut self, kind: Omission, gpu: &GpuKey, ms: i64) {
        if ms > 0 {
            let measured =
                self.measured.entry(kind).or_insert_with(|| Measured { total_ms: 0, first_gpu: gpu.to_string() });
            measured.total_ms += ms;
        }
    }

    /// Records that a GPU was scraped too seldom. `gap_ms` is the time until its next scrape, if it has one.
    pub fn add_sparse(&mut self, gpu: &GpuKey, at: Timestamp, gap_ms: Option<i64>) {
        self.unmeasured.entry(Omission::Sparse).or_insert_with(|| {
            let next = gap_ms.map_or("never again".to_owned(), |ms| {
                let gap = Duration::from_secs(ms.unsigned_abs().div_ceil(1_000));
                format!("next after {}", humantime::format_duration(gap))
            });
            format!("Some pods were scraped too seldom to tell how long they ran: {gpu} at {at}, and {next}")
        });
    }

    /// Explains why a backfill has no rows, unless another omission does.
    pub fn add_no_pods(&mut self) {
        if self.measured.is_empty() && self.unmeasured.is_empty() {
            self.unmeasured.insert(Omission::Unowned, "No series names a pod and its namespace".to_owned());
        }
    }

    /// Returns a note on each kind that was left out, or refuses the backfill if a kind is not in `leave_out`.
    pub fn into_notes(self, leave_out: &BTreeSet<Omission>) -> Result<Vec<String>, BackfillError> {
        let mut found = self.unmeasured;
        for (kind, Measured { total_ms, first_gpu }) in self.measured {
            let problem = match kind {
                Omission::Fractions => "of KAI's or Run:ai's fractions name no tenant",
                Omission::SlurmJobs => "of Slurm jobs name no account",
                Omission::Unowned | Omission::Sparse => "of work name no pod with its namespace",
            };
            found.insert(kind, format!("{} GPU-hours {problem}, as on {first_gpu}", whole_gpu_hours(total_ms)));
        }
        if found.keys().all(|kind| leave_out.contains(kind)) {
            return Ok(found.values().map(|sentence| format!("Left out: {sentence}.")).collect());
        }

        let faults =
            found.iter().map(|(kind, sentence)| format!("  {}.\n    {}.\n", printable(sentence), kind.remedy()));
        let kinds: Vec<String> = found.keys().map(Omission::to_string).collect();
        Err(BackfillError::Refused(format!(
            "some of its usage cannot be billed from these samples.\n\n{}\nTo import the rest without it, add --leave-out {}",
            faults.collect::<String>(),
            kinds.join(",")
        )))
    }
}

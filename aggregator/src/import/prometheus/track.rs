//! Turns one GPU's scrapes into intervals. What a scrape shows is taken to hold until the next scrape.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuledger_model::time::Timestamp;

use super::BackfillError;
use super::gpu_key::GpuKey;
use super::omissions::Omission;
use super::output::Output;
use super::scrape::{GpuFacts, Scrape, Share};

/// This many long gaps in a row show that the scrape interval is long, and are not outages.
const MIN_GAPS_FOR_SPARSE: u32 = 3;

/// A scrape whose time has not been accounted for, because its end depends on the next scrape.
struct Observation {
    at: Timestamp,
    scrape: Scrape,
    shares: Vec<Share>,
}

/// The history of one GPU, as far as it has been read.
#[derive(Default)]
pub(super) struct Track {
    /// The latest facts that any of the GPU's series gave.
    pub facts: GpuFacts,
    pub machine: Option<String>,
    /// The usual time between two samples of one series.
    pub interval_ms: Option<i64>,
    pub has_had_owner: bool,
    /// The time in which the GPU ran kernels and nobody held it.
    pub busy_without_owner_ms: i64,
    last: Option<Observation>,
    long_gaps_in_a_row: u32,
    /// The shares whose intervals may still grow.
    open: BTreeMap<Share, Range<Timestamp>>,
}

impl Track {
    /// Accounts for the time of the previous scrape, and writes out the intervals that have ended. `next` is `None` at
    /// the end of the history.
    pub fn step(
        &mut self,
        gpu: &GpuKey,
        next: Option<(Timestamp, Scrape)>,
        output: &mut Output,
    ) -> Result<(), BackfillError> {
        if let Some(last) = self.last.take() {
            self.account_for(gpu, last, next.as_ref().map(|(at, _)| *at), output);
        }
        if let Some((at, scrape)) = next {
            let shares = scrape.shares()?.into_iter().map(|share| self.continued(share)).collect();
            self.last = Some(Observation { at, scrape, shares });
        }

        // A scrape can lack its pods, so a holding stays open for a while unless another takes the slice.
        let longest_gap_ms = output.request.longest_gap_ms;
        let continues = |share: &Share, during: &Range<Timestamp>| {
            self.last.as_ref().is_some_and(|next| {
                let is_free = || next.shares.iter().all(|other| other.holding.instance != share.holding.instance);
                next.at - during.end <= longest_gap_ms && (next.shares.contains(share) || is_free())
            })
        };
        for (share, during) in self.open.extract_if(.., |share, during| !continues(share, during)) {
            output.push(gpu, &self.facts, &share, during)?;
        }
        Ok(())
    }

    /// Returns the open share that equals `share` apart from its dialect, or else `share` itself.
    fn continued(&self, share: Share) -> Share {
        // A shared slice is never merged, because the replicas of one pod must stay apart.
        if share.is_shared || self.open.contains_key(&share) {
            return share;
        }
        let cluster = &share.holding.gpu.cluster;
        let is_same = |open: &&Share| {
            let open_cluster = &open.holding.gpu.cluster;
            open.parts == share.parts
                && !open.is_shared
                && open.holding.is_same(&share.holding)
                && (open_cluster == cluster || open_cluster.is_empty() || cluster.is_empty())
        };
        self.open.keys().find(is_same).cloned().unwrap_or(share)
    }

    /// Extends the shares of the `last` scrape until the next one if that came on time, and otherwise by one interval.
    /// Time that cannot be billed is counted in `output`.
    fn account_for(&mut self, gpu: &GpuKey, last: Observation, next: Option<Timestamp>, output: &mut Output) {
        let Observation { at, scrape, shares } = last;
        let longest_gap_ms = output.request.longest_gap_ms;
        let gap_ms = next.map(|next| next - at);
        let interval_ms = self.interval_ms.or(output.fleet_interval_ms).or(gap_ms.filter(|&ms| ms <= longest_gap_ms));
        let is_on_time = |next: &Timestamp| *next - at <= interval_ms.unwrap_or(0) * 3 / 2;
        let end = next.filter(is_on_time).unwrap_or(at + interval_ms.unwrap_or(0));

        let after_long_gap = next.filter(|next| *next - at > longest_gap_ms && !is_on_time(next));
        self.long_gaps_in_a_row = if after_long_gap.is_some() { self.long_gaps_in_a_row + 1 } else { 0 };
        if let Some(next) = after_long_gap {
            output.unwatched_ms += output.within_period_ms(end..next);
        }
        let is_sparse = interval_ms.is_none() || self.long_gaps_in_a_row >= MIN_GAPS_FOR_SPARSE;
        let uncertain_ms = output.within_period_ms(at..next.unwrap_or(at + 1));
        if is_sparse && !shares.is_empty() && uncertain_ms > 0 {
            output.omissions.add_sparse(gpu, at, gap_ms);
        }

        let held_ms = output.within_period_ms(at..end);
        let has_pod = !shares.is_empty() || !self.open.is_empty();
        self.has_had_owner |= has_pod || scrape.has_slurm_job;
        if scrape.has_slurm_job && (!has_pod || scrape.has_instances) {
            output.omissions.add(Omission::SlurmJobs, gpu, held_ms);
        } else if scrape.has_pod_without_namespace && (!has_pod || scrape.has_instances) {
            output.omissions.add(Omission::Unowned, gpu, held_ms);
        } else if scrape.is_busy && !has_pod {
            self.busy_without_owner_ms += held_ms;
        }
        for share in shares {
            self.open.entry(share).or_insert(at..end).end = end;
        }
    }
}

//! A deterministic simulation that runs the production meter, spool, ingest and close under injected faults.
//!
//! Each seed is a small fleet with its own cluster, GPUs and tenants. Time passes in ticks, which are sampling
//! intervals, and ticks are grouped in rounds. In each round the exporters sample and flush, and then send their
//! batches to the aggregator, while the seed decides what goes wrong with disks, clocks, processes and the network.
//! After a last round without faults the spools drain, and the [`auditor`] checks that no GPU-second was doubled, and
//! that none was lost without a reported cause.
//!
//! A commit costs the same for one batch as for hundreds, so a group of seeds shares an aggregator and its faults.
//! Seeds do not affect one another, so a failing seed can be run again alone.

mod aggregator;
pub mod auditor;
mod disk;
mod exporter;
mod fault_rng;
mod fleet;
mod host;
mod network;

use std::collections::BTreeMap;
use std::ops::Range;

use self::aggregator::{Aggregator, CommitFault};
use self::auditor::{Journal, LedgerContents};
pub use self::fault_rng::Fault;
use self::fault_rng::FaultRng;
use self::fleet::Fleet;

/// The environment variable that chooses the seeds, as `7` or `0..10000`.
pub const SEEDS_VARIABLE: &str = "GPULEDGER_SEEDS";
const TICK_MS: i64 = 300_000;
const TICKS_PER_ROUND: i64 = 3;
const ROUNDS: i64 = 10;
/// The end of November 2026, in UTC.
const MONTH_END_MS: i64 = 1_796_083_200_000;
/// November ends in the fourth round.
const START_MS: i64 = MONTH_END_MS - 11 * TICK_MS;

/// Returns the seeds that share an aggregator with this one. Groups are small for the first thousand seeds, to try
/// many of the aggregator's faults, and large after that, for speed.
fn seed_group(seed: u64) -> Range<u64> {
    let size = if seed < 1_000 { 50 } else { 250 };
    seed / size * size..(seed / size + 1) * size
}

/// What one seed leaves behind for the auditor.
pub struct SeedResult {
    seed: u64,
    /// All that happened, in order.
    pub events: Vec<String>,
    injected: Vec<Fault>,
    pub journal: Journal,
    pub contents: LedgerContents,
}

impl SeedResult {
    /// Audits the seed, and describes each violation.
    pub fn violations(&self) -> Vec<String> {
        self.journal.audit(&self.contents)
    }
}

/// Runs and audits the seeds that the environment names, or else `usual`. Returns the number of seeds
/// in which each fault happened.
pub fn check(usual: Range<u64>) -> BTreeMap<Fault, u64> {
    let seeds = std::env::var(SEEDS_VARIABLE).map_or(usual, |text| match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed: u64| seed..seed + 1).unwrap(),
    });
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} names no seed");
    let mut injected = BTreeMap::new();
    let mut failed = Vec::new();
    for first in seeds.clone().filter(|&seed| seed == seeds.start || seed == seed_group(seed).start) {
        let group = first..seeds.end.min(seed_group(first).end);
        for result in run(group.clone()) {
            for &fault in &result.injected {
                *injected.entry(fault).or_default() += 1;
            }
            let violations = result.violations();
            if seeds.end - seeds.start == 1 {
                println!("{}", result.events.join("\n"));
            }
            if !violations.is_empty() {
                println!("seed {}: {}", result.seed, violations[..violations.len().min(4)].join("; "));
                failed.push(result.seed);
            }
        }
        println!("seeds {}..{} have run, and {} failed", seeds.start, group.end, failed.len());
    }
    println!("seeds struck by each fault: {injected:?}");
    assert!(failed.is_empty(), "to see one of {failed:?} again, set {SEEDS_VARIABLE} to it");
    injected
}

/// Runs `seeds`, which must all belong to one group.
pub fn run(seeds: Range<u64>) -> Vec<SeedResult> {
    // The simulation decides what a power cut undoes, so it needs no real disk.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut rng = FaultRng::new(!(seed_group(seeds.start).start / 50));
    let backup_round = rng.within(1..ROUNDS - 2);
    let restore_round = rng.within(backup_round + 1..ROUNDS);
    let close_round = rng.within(4..ROUNDS);
    let kill_round = rng.within(1..ROUNDS);
    let torn_commit_round = rng.within(1..ROUNDS);
    let clock_errors_ms = clock_errors_ms(seed_group(seeds.start).start);

    let mut aggregator = Aggregator::new(folder.path());
    let mut fleets: Vec<_> = seeds.map(|seed| Fleet::new(seed, folder.path())).collect();
    // The first and the last round have no faults.
    for round in 0..=ROUNDS {
        let fault_free = round % ROUNDS == 0;
        for fleet in &mut fleets {
            fleet.run_ticks(round * TICKS_PER_ROUND..(round + 1) * TICKS_PER_ROUND, fault_free);
        }

        aggregator.now_ms = START_MS + (round + 1) * TICKS_PER_ROUND * TICK_MS;
        aggregator.clock_error_ms = clock_errors_ms[round as usize];
        if aggregator.clock_error_ms != 0 {
            for fleet in &mut fleets {
                fleet.record_aggregator_clock(aggregator.clock_error_ms);
            }
        }

        // This is drawn in every round, although only one round uses it.
        let written_share = rng.share();
        if round == kill_round {
            exchange(&mut fleets, &mut aggregator, Some(CommitFault::KilledAfterCommit));
        }
        if round == torn_commit_round {
            exchange(&mut fleets, &mut aggregator, Some(CommitFault::KilledInCommit(written_share)));
        }
        for _ in 0..rng.within(1..4) {
            exchange(&mut fleets, &mut aggregator, None);
        }

        aggregator.review();
        if round == close_round {
            aggregator.close();
        }
        if round == backup_round {
            aggregator.back_up();
            for fleet in &mut fleets {
                fleet.record_backup();
            }
        }
        if round == restore_round {
            aggregator.restore();
            for fleet in &mut fleets {
                fleet.record_restore();
            }
        }
    }

    assert!((0..200).any(|_| !exchange(&mut fleets, &mut aggregator, None)), "the spools never drain");
    let mut contents = aggregator.finish();
    fleets.into_iter().map(|fleet| fleet.finish(&mut contents)).collect()
}

/// Draws the error of the aggregator's clock in each round. It is behind in up to three consecutive rounds, and ahead
/// in one other.
fn clock_errors_ms(seed_group: u64) -> Vec<i64> {
    const ERROR_MS: i64 = 400 * 86_400_000;
    let mut rng = FaultRng::new(u64::MAX / 2 + seed_group);
    let mut errors = vec![0; ROUNDS as usize + 1];
    let first = rng.within(1..ROUNDS);
    let end = (first + rng.within(1..4)).min(ROUNDS);
    errors[first as usize..end as usize].fill(-ERROR_MS);
    let others: Vec<_> = (1..ROUNDS).filter(|round| !(first..end).contains(round)).collect();
    errors[others[rng.index(others.len())] as usize] = ERROR_MS;
    errors
}

/// Has each exporter send its next batch, and commits those that arrive. Returns whether any arrived.
fn exchange(fleets: &mut [Fleet], aggregator: &mut Aggregator, commit_fault: Option<CommitFault>) -> bool {
    let sent: Vec<_> = fleets.iter_mut().map(Fleet::send).collect();
    let batches: Vec<_> = sent.iter().flatten().map(|in_flight| in_flight.batch.clone()).collect();
    let any_arrived = !batches.is_empty();
    let mut receipts = aggregator.commit(batches, commit_fault).into_iter();
    for (fleet, sent) in fleets.iter_mut().zip(sent) {
        fleet.handle_receipts(sent.into_iter().zip(receipts.by_ref()).collect(), commit_fault);
    }
    any_arrived
}

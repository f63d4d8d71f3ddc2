//! Scores the contention detectors against the simulator's truth. `docs/detector-scores.md` has the method.

mod score;
mod table;
mod watch;

use std::process::ExitCode;

use gpuledger_simulator::contention::measured::{Half, Measured};

const USAGE: &str = "usage: judge DATA_FOLDER [--tuning] [SHARED_GPU_DAYS]";
/// Tuning has the seeds below this.
const FIRST_SCORING_SEED: u64 = 1 << 33;

fn run() -> Result<bool, String> {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let tuning = arguments.extract_if(.., |own| own == "--tuning").count() > 0;
    let (folder, days) = match &arguments[..] {
        [folder] if !folder.starts_with('-') => (folder, 2_000_u32),
        [folder, days] => (folder, days.parse().map_err(|_| USAGE)?),
        _ => return Err(USAGE.into()),
    };
    let (half, first_seed) = if tuning { (Half::Tuning, 0) } else { (Half::Scoring, FIRST_SCORING_SEED) };
    let scores = score::Scores::over(&Measured::load(folder.as_ref(), half)?, first_seed, days.into());
    print!("{}", table::markdown(&scores));
    Ok(table::targets(&scores).iter().all(|own| own.met))
}

fn main() -> ExitCode {
    run().map(|met| ExitCode::from(u8::from(!met))).unwrap_or_else(|cause| {
        eprintln!("{cause}");
        ExitCode::from(2)
    })
}

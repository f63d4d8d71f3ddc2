//! The command line that the two judges share.

use std::process::ExitCode;

use gpuledger_simulator::contention::measured::{Half, Measured};

/// Tuning has the seeds below this.
const FIRST_SCORING_SEED: u64 = 1 << 33;

/// `judge` gets the data, the first seed and the days, and says whether the targets are met.
pub fn run(name: &str, usual_days: u32, judge: fn(&Measured, u64, u32) -> bool) -> ExitCode {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let tuning = arguments.extract_if(.., |own| own == "--tuning").count() > 0;
    let (half, first_seed) = if tuning { (Half::Tuning, 0) } else { (Half::Scoring, FIRST_SCORING_SEED) };
    let wanted = match &arguments[..] {
        [folder] if !folder.starts_with('-') => Some((folder, usual_days)),
        [folder, days] => days.parse().ok().map(|days| (folder, days)),
        _ => None,
    };
    let wanted = wanted.ok_or_else(|| format!("usage: {name} DATA_FOLDER [--tuning] [DAYS]"));
    match wanted.and_then(|(folder, days)| Ok(judge(&Measured::load(folder.as_ref(), half)?, first_seed, days))) {
        Ok(met) => ExitCode::from(u8::from(!met)),
        Err(cause) => {
            eprintln!("{cause}");
            ExitCode::from(2)
        }
    }
}

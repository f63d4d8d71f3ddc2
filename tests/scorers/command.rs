//! The command line that the two scorers share.

use std::process::ExitCode;

use gpuledger_simulator::contention::reference::{DataSplit, ReferenceData};

/// The seeds below this one are for tuning.
const FIRST_SCORING_SEED: u64 = 1 << 33;

/// `score` gets the data, the first seed and the number of days, and returns whether the targets are met.
pub fn run(name: &str, default_days: u32, score: fn(&ReferenceData, u64, u32) -> bool) -> ExitCode {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_tuning = arguments.extract_if(.., |argument| argument == "--tuning").count() > 0;
    let (split, first_seed) = if is_tuning { (DataSplit::Tuning, 0) } else { (DataSplit::Scoring, FIRST_SCORING_SEED) };
    let parsed = match &arguments[..] {
        [folder] if !folder.starts_with('-') => Some((folder, default_days)),
        [folder, days] => days.parse().ok().map(|days| (folder, days)),
        _ => None,
    };
    let Some((folder, days)) = parsed else {
        eprintln!("usage: {name} DATA_FOLDER [--tuning] [DAYS]");
        return ExitCode::from(2);
    };

    match ReferenceData::load(folder.as_ref(), split) {
        Ok(data) if score(&data, first_seed, days) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("{cause}");
            ExitCode::from(2)
        }
    }
}

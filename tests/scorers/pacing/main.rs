//! The command line of the scorer. `docs/reference/noisy-neighbour-scores.md` has the method.

use std::process::ExitCode;
use std::str::FromStr;

use gpuledger_pacing_scorer::{Scope, Scores, replay};
use gpuledger_simulator::contention::reference::DataSplit;
use gpuledger_simulator::kernels::{KernelData, Scenario};

const USAGE: &str = "\
usage: pacing DATA_FOLDER (--tuning | --held-out) [OPTION]...
  --days N        simulate N days, of 12 scenarios each (10)
  --first-seed N  begin with this seed (0 for --tuning, 2^33 for --held-out)
  --threads N     use N threads (all cores)
  --no-dry-run    leave out detection in a dry run, which is faster
  --no-pacing     leave out the rows on mending, which is faster
  --verbose       list each miss, false finding and unmended slowdown, with its seed
  --replay SEED   log each window of one scenario; with --dry-run, of its dry run";

const SCENARIOS_PER_DAY: f64 = 12.0;
/// The seeds below this one are for tuning.
const FIRST_HELD_OUT_SEED: u64 = 1 << 33;

/// The arguments that have not been used yet.
struct Arguments(Vec<String>);

impl Arguments {
    fn flag(&mut self, name: &str) -> bool {
        self.0.extract_if(.., |argument| argument == name).count() > 0
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, String> {
        let Some(index) = self.0.iter().position(|argument| argument == name) else { return Ok(None) };
        let value = self.0.get(index + 1).and_then(|text| text.parse().ok());
        let value = value.ok_or_else(|| format!("{name} needs a number\n{USAGE}"))?;
        self.0.drain(index..index + 2);
        Ok(Some(value))
    }
}

/// Returns whether the targets are met.
fn run(mut arguments: Arguments) -> Result<bool, String> {
    let (split, default_seed) = match (arguments.flag("--tuning"), arguments.flag("--held-out")) {
        (true, false) => (DataSplit::Tuning, 0),
        (false, true) => (DataSplit::Scoring, FIRST_HELD_OUT_SEED),
        _ => return Err(USAGE.to_owned()),
    };
    let days: f64 = arguments.number("--days")?.unwrap_or(10.0);
    let first_seed = arguments.number("--first-seed")?.unwrap_or(default_seed);
    let threads = arguments.number("--threads")?.or(std::thread::available_parallelism().ok());
    let replayed_seed = arguments.number("--replay")?;
    let scope = Scope {
        has_pacing: !arguments.flag("--no-pacing"),
        has_dry_run: !arguments.flag("--no-dry-run"),
        threads: threads.map_or(1, usize::from),
    };
    let is_verbose = arguments.flag("--verbose");
    let replays_dry_run = replayed_seed.is_some() && arguments.flag("--dry-run");
    let [folder] = &arguments.0[..] else { return Err(USAGE.to_owned()) };

    let data = KernelData::load(folder.as_ref(), split)?;
    if let Some(seed) = replayed_seed {
        print!("{}", replay(&Scenario::generate(&data, seed), replays_dry_run));
        return Ok(true);
    }
    let seeds = first_seed..first_seed.saturating_add((days * SCENARIOS_PER_DAY).ceil() as u64);
    let scores = Scores::simulate(&data, seeds, scope);
    if is_verbose {
        println!("{}\n", scores.failures.join("\n"));
    }
    print!("{}", scores.markdown());
    Ok(scores.missed_targets().is_empty())
}

fn main() -> ExitCode {
    match run(Arguments(std::env::args().skip(1).collect())) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("{cause}");
            ExitCode::from(2)
        }
    }
}

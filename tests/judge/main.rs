//! Scores the contention detectors against the simulator's truth. `docs/reference/noisy-neighbour-scores.md` has the
//! method.

mod command;
mod score;
mod sight;
mod table;
mod watch;

fn main() -> std::process::ExitCode {
    command::run("judge", 2_000, |measured, first_seed, days| {
        let scores = score::Scores::over(measured, first_seed, days.into());
        print!("{}", table::markdown(&scores));
        table::targets(&scores).iter().all(|own| own.met)
    })
}

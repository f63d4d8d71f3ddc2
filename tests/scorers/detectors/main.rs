//! Scores the contention detectors against the simulator's truth. `docs/reference/noisy-neighbour-scores.md` has the
//! method.

#[path = "../command.rs"]
mod command;
#[path = "../observer.rs"]
mod observer;
mod score;
mod table;
mod truth;
mod verdicts;

fn main() -> std::process::ExitCode {
    command::run("judge", 2_000, |data, first_seed, days| {
        let scores = score::Scores::simulate(data, first_seed, days.into());
        print!("{}", table::markdown(&scores));
        table::targets(&scores).iter().all(|target| target.met)
    })
}

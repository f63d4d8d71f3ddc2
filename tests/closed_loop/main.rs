//! Scores the control loop in closed-loop simulation. `docs/reference/noisy-neighbour-scores.md` has the method.

#[path = "../judge/command.rs"]
mod command;
mod day;
mod score;
#[path = "../judge/sight.rs"]
mod sight;

fn main() -> std::process::ExitCode {
    command::run("closed_loop", 1_000, |measured, first_seed, days| {
        let scores = score::Scores::over(measured, first_seed, days);
        print!("{}", scores.markdown());
        scores.mended_shares()[0] >= 0.9 && scores.victim_does_best()
    })
}

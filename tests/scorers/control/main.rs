//! Scores the control loop in closed-loop simulation. `docs/reference/noisy-neighbour-scores.md` has the method.

#[path = "../command.rs"]
mod command;
mod day;
#[path = "../observer.rs"]
mod observer;
mod score;

fn main() -> std::process::ExitCode {
    command::run("closed_loop", 1_000, |data, first_seed, days| {
        let scores = score::Scores::simulate(data, first_seed, days);
        print!("{}", scores.markdown());
        let [share_of_fixable, _] = scores.resolved_shares();
        share_of_fixable >= 0.9 && scores.victim_does_best()
    })
}

//! Runs more seeds of the fault simulation, as part of the second suite.

#![allow(clippy::unwrap_used)]

mod simulation;

#[test]
fn no_gpu_second_is_lost_or_doubled_in_hundreds_of_seeds() {
    simulation::check(100..400);
}

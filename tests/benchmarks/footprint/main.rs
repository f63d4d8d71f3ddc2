//! The footprint benchmark. `tests/benchmarks/footprint/run` builds and starts it, and `docs/reference/performance.md` has its
//! method.

#![allow(clippy::unwrap_used)]

mod calls;
mod cluster;
mod measure;
mod peers;

use std::process::ExitCode;

/// Prints each target with its figure, and remembers a miss.
#[derive(Default)]
struct Targets {
    missed: bool,
}

impl Targets {
    fn at_most(&mut self, what: &str, figure: f64, limit: f64) {
        let met = figure <= limit;
        println!("{}  {what}: {figure:.3}, at most {limit:.3}", if met { "met   " } else { "MISSED" });
        self.missed |= !met;
    }
}

fn main() -> ExitCode {
    let links = std::fs::read_to_string("/proc/net/dev").unwrap();
    assert!(
        links.lines().skip(2).all(|line| line.trim().starts_with("lo:")),
        "start this with tests/benchmarks/footprint/run"
    );
    let mut parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        parts = ["peers", "growth", "churn"].map(str::to_owned).into();
    }
    let mut targets = Targets::default();
    println!("Every GPU here is simulated.");
    for part in parts {
        match part.as_str() {
            "peers" => peers::compare(&mut targets),
            "growth" => cluster::growth(&mut targets),
            "churn" => cluster::churn(&mut targets),
            other => panic!("{other:?} is not peers, growth or churn"),
        }
    }
    if targets.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

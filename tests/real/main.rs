//! Tests against real components and real data. A missing part is a failure, not a skip.
//!
//! They need root; `prometheus`, `promtool` and a `python3` with nvidia-ml-py on the path; and the
//! reference data in `GPULEDGER_REFERENCE_DATA`. `.ci/run` sets all of that up.

#![allow(clippy::unwrap_used)]

mod captures;
mod cgroups;
mod philly;
mod prometheus;

use std::path::PathBuf;

use gpuledger_tests::{Identity, mixed_node};

fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("GPULEDGER_REFERENCE_DATA").expect("set GPULEDGER_REFERENCE_DATA; see docs/testing.md");
    let path = PathBuf::from(root).join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

#[test]
fn processes_of_real_users_are_billed_through_the_real_proc() {
    mixed_node::meter_and_bill(Identity::Real);
}

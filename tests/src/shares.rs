//! Waits for a GPU to be divided as a test expects.

use crate::{Daemon, Scrape, eventually};

const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const UNHELD: &str = "gpuledger_unheld_gpu_seconds_total";
const STATES: [&str; 4] = ["idle", "stranded", "unobserved", "unattributed"];

/// Returns once half a second of the GPU has been booked in exactly these shares. Each share belongs to a tenant, or to
/// a state such as `idle`. Under load the exporter can miss samples or learn of a pod late, so it gets several tries.
#[track_caller]
pub fn wait_for_shares(exporter: &Daemon, gpu_uuid: &str, expected: &[(&str, f64)]) {
    let gpu = ("gpu_uuid", gpu_uuid);
    let total = |scrape: &Scrape| [HELD, UNHELD].iter().filter_map(|metric| scrape.sum(metric, &[gpu])).sum::<f64>();
    let booked = |scrape: &Scrape, holder: &str| {
        let (metric, label) = if STATES.contains(&holder) { (UNHELD, "state") } else { (HELD, "tenant") };
        scrape.sum(metric, &[gpu, (label, holder)]).unwrap_or(0.0)
    };
    let mut before = exporter.scrape();
    eventually(&format!("{gpu_uuid} to be divided as {expected:?}"), || {
        let after = exporter.scrape();
        let seconds = total(&after) - total(&before);
        if seconds < 0.5 {
            return None;
        }
        let share = |holder| (booked(&after, holder) - booked(&before, holder)) / seconds;
        let found: Vec<f64> = expected.iter().map(|(holder, _)| share(holder)).collect();
        before = after;
        eprintln!("{gpu_uuid}: {found:?}");
        expected.iter().zip(found).all(|((_, share), found)| (share - found).abs() < 1e-5).then_some(())
    });
}

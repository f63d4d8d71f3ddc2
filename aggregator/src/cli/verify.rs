//! `gpuledger verify` checks that the ledger counts every GPU-second once, and that its closed months are intact.

use std::io::Write;

use gpuledger_model::text::printable;

use super::CommonArgs;
use super::set_aside::format_seconds;
use crate::ledger::{SetAside, Verification};

pub fn run(common: &CommonArgs) -> anyhow::Result<()> {
    let verification = common.ledger_to_read()?.verify()?;
    let Verification { fault_count, devices, records, imported_rows, spools_behind, .. } = verification;
    let mut out = std::io::stdout().lock();
    for fault in &verification.faults {
        writeln!(out, "Fault: {}", printable(fault))?;
    }
    for SetAside { node, reason, batches, latest_detail, .. } in &verification.set_aside {
        let node = printable(node.as_deref().unwrap_or("an unknown node"));
        let detail = printable(latest_detail);
        writeln!(out, "Set aside ({reason}): {batches} batches from {node}. The latest: {detail}")?;
    }
    if spools_behind > 0 {
        writeln!(out, "Missing batches: {spools_behind} nodes have yet to resend batches that the ledger lacks.")?;
    }

    anyhow::ensure!(fault_count == 0, "the ledger does not balance: {fault_count} faults");
    let unbooked = verification.set_aside.iter().filter_map(|group| group.unbooked.as_ref());
    let unbooked_ms: u64 = unbooked.map(|usage| usage.gpu_ms).sum();
    anyhow::ensure!(
        unbooked_ms == 0,
        "{} GPU-seconds were set aside, and are in no statement; book or dismiss them with `gpuledger set-aside`",
        format_seconds(unbooked_ms)
    );

    if let Some((month, hash)) = verification.closed.last() {
        writeln!(
            out,
            "Closed months, all intact: {}. The last is {month}, with the hash {hash}.",
            verification.closed.len()
        )?;
    }
    let simulated = if verification.simulated { " Simulated usage is among them." } else { "" };
    Ok(writeln!(
        out,
        "The ledger balances: {records} records of {devices} GPUs, and {imported_rows} imported rows.{simulated}"
    )?)
}

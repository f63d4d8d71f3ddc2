//! Writes the status of enforcement as text: a few sentences, and then a table each of caps, daemons, clients and
//! recent actions.

use std::fmt::{self, Write};

use gpuledger_model::text::{printable, table};
use gpuledger_node::control::{ActionRecord, CapSummary};

use crate::enforce::{ClientStatus, Status};

pub(super) fn status(status: &Status) -> Result<String, fmt::Error> {
    let mut text = format!("The control mode is {}.\n", <&str>::from(status.state));
    if let Some(pause) = &status.pause {
        writeln!(
            text,
            "Enforcement has been paused on the whole fleet since {}: {}.",
            pause.since,
            printable(&pause.reason)
        )?;
    }
    for problem in &status.problems {
        writeln!(text, "Note: {}.", printable(problem))?;
    }
    for target in &status.unrestored {
        writeln!(text, "A limit is not yet restored on {}.", printable(target))?;
    }
    if status.caps.is_empty() {
        text.push_str("No tenant is capped. A client keeps the limits that it started under.\n");
    }

    let header = ["Capped tenant", "Slice", "Cap", "State", "Mechanism", "Note"];
    write_table(&mut text, header, status.caps.iter().map(cap_row))?;

    let daemons = status.daemons.iter().map(|daemon| {
        let state = daemon.failure.clone().unwrap_or_else(|| "answers".to_owned());
        [daemon.pipe_directory.display().to_string(), daemon.protocol.clone().unwrap_or_default(), state]
    });
    write_table(&mut text, ["Daemon", "Protocol", "State"], daemons)?;

    let header = ["Client", "Tenant", "Workload", "Slice", "Server", "Threads", "Memory", "Priority", "Cap applies"];
    write_table(&mut text, header, status.clients.iter().map(client_row))?;

    let header = ["Ended", "Tenant", "Step", "Change", "Outcome", "Reason"];
    write_table(&mut text, header, status.recent.iter().map(action_row))?;
    Ok(text)
}

/// Appends a table, unless it has no rows.
fn write_table<const N: usize>(
    text: &mut String,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell)).into()).collect();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(text, "\n{}", table::layout(header.map(str::to_owned).into(), rows, []))
}

fn cap_row(cap: &CapSummary) -> [String; 6] {
    let action = cap.open.as_ref().map(|record| &record.action);
    let state = match action {
        _ if cap.dry_run => "dry run".to_owned(),
        Some(action) => format!("{} {}", action.step, action.stage),
        None => "settled".to_owned(),
    };
    let mechanism =
        action.and_then(|action| action.mechanism).map(|mechanism| mechanism.to_string()).unwrap_or_default();
    let note = action.and_then(|action| action.remark.clone()).unwrap_or_default();
    [cap.key.tenant.clone(), cap.key.slice_id.to_string(), format!("{}%", cap.percent), state, mechanism, note]
}

fn client_row(client: &ClientStatus) -> [String; 9] {
    let or_unknown = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let server = client.scope.as_ref().map(|scope| match &scope.namespace {
        Some(namespace) => format!("{}/{namespace}", scope.server),
        None => scope.server.clone(),
    });
    let limits = client.limits;
    [
        client.pid.to_string(),
        client.tenant.clone(),
        client.workload.clone(),
        client.slice.to_string(),
        or_unknown(server),
        or_unknown(limits.threads_percent.map(|percent| format!("{percent}%"))),
        or_unknown(limits.memory_mib.map(|mib| format!("{mib} MiB"))),
        or_unknown(limits.low_priority.map(|is_low| if is_low { "low" } else { "normal" }.to_owned())),
        if client.reachable { "after a restart" } else { "only through the launcher" }.to_owned(),
    ]
}

fn action_row(ActionRecord { end, action, .. }: &ActionRecord) -> [String; 6] {
    [
        end.map(|end| end.to_string()).unwrap_or_default(),
        action.tenant.clone(),
        action.step.to_string(),
        action.describe_change(),
        action.state().to_owned(),
        action.reason.clone(),
    ]
}

//! Writes the status of enforcement as text: a few sentences, and then a table each of limited jobs, caps, daemons,
//! clients and recent actions.

use std::fmt::{self, Write};

use gpuledger_model::finding::control::CapMechanism;
use gpuledger_model::text::{printable, table};
use gpuledger_node::control::{ActionRecord, CapSummary};

use crate::enforce::{ClientStatus, LimitedJobStatus, Status};

/// `is_restart` says that the status is the reply to an order to restart, which `restart_command` would give.
pub(super) fn status(status: &Status, is_restart: bool, restart_command: &str) -> Result<String, fmt::Error> {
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
        text.push_str("No tenant is capped, and no job is paced.\n");
    }
    if is_restart && status.restarts.is_empty() {
        text.push_str(
            "Nothing was restarted, as no such job of a restartable tenant keeps a limit whose cap is gone.\n",
        );
    }
    for restart in &status.restarts {
        let outcome = restart.failure.clone().unwrap_or_else(|| format!("{} was restarted", restart.workload));
        writeln!(text, "Restart: {}.", printable(&outcome))?;
    }
    write_limited_jobs(&mut text, status, restart_command)?;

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

/// Lists the running jobs that have an MPS limit, and says how to free those whose cap is gone.
fn write_limited_jobs(text: &mut String, status: &Status, restart_command: &str) -> fmt::Result {
    // A job's old clients can outlive its restart by some seconds.
    let was_restarted = |job: &LimitedJobStatus| {
        status.restarts.iter().any(|restart| restart.failure.is_none() && restart.workload == job.workload)
    };
    let jobs: Vec<_> = status.limited_jobs.iter().filter(|job| !was_restarted(job)).collect();
    if jobs.is_empty() {
        return writeln!(text, "No running job has an MPS limit from gpuledger.");
    }

    writeln!(text, "These running jobs still have an MPS limit, which only their end or a restart removes:")?;
    let header = ["Job", "Tenant", "Slice", "Limit of each client", "Since", "Its cap", "Restartable"];
    write_table(text, header, jobs.iter().copied().map(job_row))?;
    let mut uncapped = jobs.iter().filter(|job| !job.is_capped);
    if uncapped.clone().any(|job| job.restartable) {
        writeln!(text, "\nTo restart those that are restartable and whose cap is gone, run `{restart_command}`.")?;
    }
    if uncapped.any(|job| !job.restartable) {
        writeln!(text, "\nA job that is not restartable keeps its limit until its owner starts it again.")?;
    }
    Ok(())
}

fn job_row(job: &LimitedJobStatus) -> [String; 7] {
    let memory = job.memory_mib.map(|mib| format!(", {mib} MiB")).unwrap_or_default();
    [
        job.workload.clone(),
        job.tenant.clone(),
        job.slice.to_string(),
        format!("{}% of the threads{memory}", job.threads_percent),
        job.since.floor(1_000).to_string(),
        if job.is_capped { "stands" } else { "is gone" }.to_owned(),
        if job.restartable { "yes" } else { "no" }.to_owned(),
    ]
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
    let mechanism = if cap.is_paced { CapMechanism::Pacing.to_string() } else { mechanism };
    let share = format!("{}% of the {}", cap.percent, if cap.is_paced { "time" } else { "threads" });
    [cap.key.tenant.clone(), cap.key.slice_id.to_string(), share, state, mechanism, note]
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
        action.describe_change() + if action.is_pace() { " of the time" } else { "" },
        action.state().to_owned(),
        action.reason.clone(),
    ]
}

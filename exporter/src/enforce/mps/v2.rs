//! The commands of MPS v2, which has one set of limits for each server.

use super::tool::Tool;
use super::{LimitKind, Listing, MpsError, Scope, Server};

fn ask<T>(tool: &Tool, line: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, MpsError> {
    tool.run_v2(line, tool.settings.timeout)?.parse(parse)
}

/// Parses a list of PIDs. Any other word makes the whole reply a refusal.
pub(super) fn pids(text: &str) -> Option<Vec<u32>> {
    text.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// Checks that the daemon speaks v2, with a command whose answer cannot be empty.
pub(super) fn probe(tool: &Tool) -> Result<(), MpsError> {
    ask(tool, "get_default_active_thread_percentage", |text| LimitKind::Threads.allowance(text).map(drop))
}

/// Returns the server's clients, or `None` if it is not ready. The daemon then answers with nothing, as it does for no
/// clients, and driver 535 has no status to tell the two apart. So an empty list counts only right after an answer that
/// cannot be empty.
fn clients(tool: &Tool, server: u32) -> Result<Option<Vec<u32>>, MpsError> {
    let list = || ask(tool, &format!("get_client_list {server}"), pids);
    let listed = list()?;
    if !listed.is_empty() {
        return Ok(Some(listed));
    }
    let line = format!("get_active_thread_percentage {server}");
    let is_ready = ask(tool, &line, |text| Some(LimitKind::Threads.allowance(text).is_some()))?;
    if is_ready { list().map(Some) } else { Ok(None) }
}

pub(super) fn list(tool: &Tool) -> Result<Listing, MpsError> {
    let mut listing = Listing::default();
    for pid in ask(tool, "get_server_list", pids)? {
        // Older daemons do not know the command, and say so.
        let status = match ask(tool, &format!("get_server_status {pid}"), |text| Some(text.to_owned())) {
            Err(MpsError::Refused { .. }) => String::new(),
            answer => answer?,
        };
        let clients = if status == "INITIALIZING" { None } else { clients(tool, pid)? };
        let is_ready = clients.is_some();
        let scope = Scope { server: pid.to_string(), namespace: None };
        for client in clients.unwrap_or_default() {
            listing.clients.push((scope.clone(), client));
        }
        listing.servers.push(Server { name: scope.server, pid: Some(pid), faulted: status == "FAULT", is_ready });
    }
    Ok(listing)
}

/// Returns the command for a limit without its `get_` or `set_`. The priority applies to the whole daemon.
fn subject(Scope { server, .. }: &Scope, kind: &LimitKind) -> String {
    match kind {
        LimitKind::Threads => format!("active_thread_percentage {server}"),
        LimitKind::Memory(device) => format!("device_pinned_mem_limit {server} {device}"),
        LimitKind::Priority => "default_client_priority".to_owned(),
    }
}

pub(super) fn get(tool: &Tool, scope: &Scope, kind: &LimitKind) -> Result<String, MpsError> {
    ask(tool, &format!("get_{}", subject(scope, kind)), |text| kind.allowance(text).map(|_| text.to_owned()))
}

/// Older daemons take every UUID for ordinal 0: they show that device's memory limit, and clear it when they are told to
/// set one. Such a daemon shows a limit even for a UUID that no device has.
pub(super) fn confuses_devices(tool: &Tool, scope: &Scope) -> Result<bool, MpsError> {
    let kind = LimitKind::Memory(format!("GPU-{}", uuid::Uuid::nil()));
    match get(tool, scope, &kind) {
        Err(MpsError::Refused { .. }) => Ok(false),
        answer => Ok(kind.allowance(&answer?).is_some_and(f64::is_finite)),
    }
}

/// Sets a limit. The daemon answers with the value, or with nothing.
pub(super) fn set(tool: &Tool, scope: &Scope, kind: &LimitKind, value: &str) -> Result<(), MpsError> {
    let line = format!("set_{} {value}", subject(scope, kind));
    ask(tool, &line, |text| (text.is_empty() || kind.allowance(text).is_some()).then_some(()))
}

pub(super) fn terminate(tool: &Tool, scope: &Scope, pid: u32) -> Result<(), MpsError> {
    let reply = tool.run_v2(&format!("terminate_client {} {pid}", scope.server), tool.settings.restart_timeout)?;
    reply.parse(|text| (text == "0").then_some(()))
}

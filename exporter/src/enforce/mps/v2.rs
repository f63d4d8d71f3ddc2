//! The commands of MPS v2, which has one set of limits for each server.

use super::tool::Tool;
use super::{Fault, Knob, Listing, Scope, Server};

fn ask<T>(tool: &Tool, line: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Fault> {
    tool.tell(line, tool.settings.timeout)?.parse(parse)
}

pub(super) fn pids(text: &str) -> Option<Vec<u32>> {
    text.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// Unlike a list, this has an answer that cannot be empty.
pub(super) fn probe(tool: &Tool) -> Result<(), Fault> {
    ask(tool, "get_default_active_thread_percentage", |text| Knob::Threads.allowance(text).map(drop))
}

/// `None` where the server is not ready. The daemon then answers with nothing, as it does for no clients, and driver
/// 535 has no status to tell the two apart. So an empty list counts only right after an answer that cannot be empty.
fn clients(tool: &Tool, server: u32) -> Result<Option<Vec<u32>>, Fault> {
    let list = || ask(tool, &format!("get_client_list {server}"), pids);
    let listed = list()?;
    if !listed.is_empty() {
        return Ok(Some(listed));
    }
    let line = format!("get_active_thread_percentage {server}");
    let is_ready = ask(tool, &line, |text| Some(Knob::Threads.allowance(text).is_some()))?;
    is_ready.then(list).transpose()
}

pub(super) fn list(tool: &Tool) -> Result<Listing, Fault> {
    let mut listing = Listing::default();
    for pid in ask(tool, "get_server_list", pids)? {
        // Older daemons do not know the command, and say so.
        let status = match ask(tool, &format!("get_server_status {pid}"), |text| Some(text.to_owned())) {
            Err(Fault::Refused { .. }) => String::new(),
            answer => answer?,
        };
        let clients = if status == "INITIALIZING" { None } else { clients(tool, pid)? };
        let is_ready = clients.is_some();
        let scope = Scope { server: pid.to_string(), namespace: None };
        listing.clients.extend(clients.into_iter().flatten().map(|client| (scope.clone(), client)));
        listing.servers.push(Server { name: scope.server, pid: Some(pid), faulted: status == "FAULT", is_ready });
    }
    Ok(listing)
}

/// A command, less its `get_` or `set_`. The priority is the whole daemon's.
fn subject(Scope { server, .. }: &Scope, knob: &Knob) -> String {
    match knob {
        Knob::Threads => format!("active_thread_percentage {server}"),
        Knob::Memory(device) => format!("device_pinned_mem_limit {server} {device}"),
        Knob::Priority => "default_client_priority".to_owned(),
    }
}

pub(super) fn get(tool: &Tool, scope: &Scope, knob: &Knob) -> Result<String, Fault> {
    ask(tool, &format!("get_{}", subject(scope, knob)), |text| knob.allowance(text).map(|_| text.to_owned()))
}

/// Older daemons take every UUID for ordinal 0: they show that device's memory limit, and clear it when they are told to
/// set one. Such a daemon shows a limit even for a UUID that no device has.
pub(super) fn confuses_devices(tool: &Tool, scope: &Scope) -> Result<bool, Fault> {
    let knob = Knob::Memory(format!("GPU-{}", uuid::Uuid::nil()));
    match get(tool, scope, &knob) {
        Err(Fault::Refused { .. }) => Ok(false),
        answer => Ok(knob.allowance(&answer?).is_some_and(f64::is_finite)),
    }
}

/// A setter answers with the value, or with nothing.
pub(super) fn set(tool: &Tool, scope: &Scope, knob: &Knob, value: &str) -> Result<(), Fault> {
    let line = format!("set_{} {value}", subject(scope, knob));
    ask(tool, &line, |text| (text.is_empty() || knob.allowance(text).is_some()).then_some(()))
}

pub(super) fn terminate(tool: &Tool, scope: &Scope, pid: u32) -> Result<(), Fault> {
    let reply = tool.tell(&format!("terminate_client {} {pid}", scope.server), tool.settings.restart_timeout)?;
    reply.parse(|text| (text == "0").then_some(()))
}

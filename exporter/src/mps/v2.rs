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

pub(super) fn list(tool: &Tool) -> Result<Listing, Fault> {
    let mut listing = Listing::default();
    for pid in ask(tool, "get_server_list", pids)? {
        // Older daemons do not know the command.
        let faulted = match ask(tool, &format!("get_server_status {pid}"), |text| Some(text == "FAULT")) {
            Err(Fault::Refused { .. }) => false,
            answer => answer?,
        };
        let scope = Scope { server: pid.to_string(), namespace: None };
        let clients = ask(tool, &format!("get_client_list {pid}"), pids)?;
        listing.clients.extend(clients.into_iter().map(|client| (scope.clone(), client)));
        listing.servers.push(Server { name: scope.server, pid: Some(pid), faulted });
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

/// A setter answers with the value, or with nothing.
pub(super) fn set(tool: &Tool, scope: &Scope, knob: &Knob, value: &str) -> Result<(), Fault> {
    let line = format!("set_{} {value}", subject(scope, knob));
    ask(tool, &line, |text| (text.is_empty() || knob.allowance(text).is_some()).then_some(()))
}

pub(super) fn terminate(tool: &Tool, scope: &Scope, pid: u32) -> Result<(), Fault> {
    let reply = tool.tell(&format!("terminate_client {} {pid}", scope.server), tool.settings.restart_timeout)?;
    reply.parse(|text| (text == "0").then_some(()))
}

//! The commands of MPS v3. As driver 615 is reported to, it refuses to change a namespace that has clients.

use crate::{DEFAULT, Limits, Reply, State, Status, mib, percent, size};

const FIELDS: [&str; 3] = ["pinned-memory-limit", "active-thread-percentage", "client-priority"];

fn show(limits: &Limits, field: &str) -> Option<String> {
    let memory = limits.memory_mib.map_or("unlimited".into(), size);
    let all = [memory, format!("{:.2}", limits.percent), u8::from(limits.low_priority).to_string()];
    FIELDS.into_iter().zip(all).find(|&(name, _)| name == field).map(|(_, value)| value)
}

fn set(limits: &mut Limits, option: &str) -> Option<()> {
    match option.strip_prefix("--")?.split_once('=')? {
        ("active-thread-percentage", value) => limits.percent = percent(value)?,
        ("pinned-memory-limit", "unlimited") => limits.memory_mib = None,
        ("pinned-memory-limit", value) => limits.memory_mib = Some(mib(value)?),
        ("client-priority", value @ ("0" | "1")) => limits.low_priority = value == "1",
        ("server", DEFAULT) => {}
        _ => return None,
    }
    Some(())
}

fn list(header: &str, rows: impl Iterator<Item = String>, options: &[&str]) -> Option<String> {
    let format = options.iter().find_map(|option| option.strip_prefix("--format=csv"))?;
    let rows: String = rows.map(|row| row + "\n").collect();
    Some(if format == ",noheader" { rows } else { format!("{header}\n{rows}") })
}

/// Returns `None` for a command that is unknown or refused.
fn run_command(state: &mut State, words: &[&str]) -> Option<String> {
    let is_empty = |name: &str| state.clients.iter().all(|client| client.namespace != name);
    let namespaces = &mut state.server.namespaces;
    match words {
        ["server", "list", options @ ..] => {
            let status = match state.server.status {
                Status::Fault => "Fault",
                Status::Active => "Ready",
                Status::Absent | Status::Initializing => "Initializing",
            };
            let row = format!("{DEFAULT},0,{},{status},/run/nvidia-mps/{DEFAULT}", state.server.pid);
            list("name,uid,pid,status,pipe-directory", [row].into_iter(), options)
        }
        ["client", "list", options @ ..] => {
            let listed = if state.server.status == Status::Initializing { &[][..] } else { &state.clients };
            let rows = listed
                .iter()
                .map(|client| format!("{},{DEFAULT},0,{},{}", client.pid, client.namespace, client.command));
            list("pid,server,device,maws-ns,cmd", rows, options)
        }
        ["client", "get", pid, field] => {
            let client = state.clients.iter().find(|client| client.pid.to_string() == *pid)?;
            match *field {
                "server" => Some(format!("{DEFAULT}\n")),
                "maws-ns" => Some(format!("{}\n", client.namespace)),
                _ => None,
            }
        }
        ["client", "terminate", pid] => state.terminate(pid).map(|()| String::new()),
        ["namespace", "list", options @ ..] => {
            let rows = namespaces.iter().map(|(name, limits)| {
                format!("{name},{DEFAULT},Ready,{}", FIELDS.map(|field| show(limits, field).unwrap()).join(","))
            });
            list(&format!("name,server,server-status,{}", FIELDS.join(",")), rows, options)
        }
        ["namespace", "get", name, DEFAULT, field] => show(namespaces.get(*name)?, field).map(|value| value + "\n"),
        ["namespace", "create", name, "--server=default"] if !namespaces.contains_key(*name) => {
            let is_name = name.len() <= 64 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
            is_name.then(|| namespaces.insert((*name).to_owned(), Limits::NONE)).map(|_| String::new())
        }
        ["namespace", "delete", name, "--server=default"] if is_empty(name) && *name != DEFAULT => {
            namespaces.remove(*name).map(|_| String::new())
        }
        ["namespace", "set", name, options @ ..] if is_empty(name) => {
            let limits = namespaces.get_mut(*name)?;
            for option in options {
                set(limits, option)?;
            }
            Some(String::new())
        }
        _ => None,
    }
}

pub fn answer(state: &mut State, words: &[&str]) -> Reply {
    run_command(state, words)
        .ok_or_else(|| format!("Failed to execute {}\n", words[..words.len().min(2)].join(" ").to_uppercase()))
}

//! The commands of MPS v2.
//!
//! The real tool of driver 535 has been seen to give the replies about the daemon, about a server that is not there and
//! about one that is initializing. A ready server's replies follow a user's transcript, or else the daemon's own replies.

use crate::{DEFAULT, Driver, Reply, State, Status, mib, size};

const WIDTHS: [usize; 7] = [10, 10, 15, 26, 15, 15, 15];
const SERVER_COMMANDS: [&str; 7] = [
    "get_server_status",
    "get_client_list",
    "get_active_thread_percentage",
    "set_active_thread_percentage",
    "get_device_pinned_mem_limit",
    "set_device_pinned_mem_limit",
    "terminate_client",
];

fn table(state: &State) -> String {
    let line = |cells: [&str; 7]| {
        String::from_iter(cells.iter().zip(WIDTHS).map(|(cell, width)| format!("{cell:width$}"))) + "\n"
    };
    let rows = state.clients.iter().zip(1..).map(|(client, id): (_, u32)| {
        let [pid, id, server] = [client.pid, id, state.server.pid].map(|number| number.to_string());
        line([&pid, &id, &server, &client.device[..22], &client.linux_namespace.to_string(), &client.command, ""])
    });
    line(["PID", "ID", "SERVER", "DEVICE", "NAMESPACE", "COMMAND", "ATTRIBUTES"]) + &String::from_iter(rows)
}

/// A bad value leaves the old one, which is echoed all the same.
fn set_percent(percent: &mut f64, arguments: &[&str]) -> String {
    let value = arguments.first().and_then(|text| text.parse::<f64>().ok());
    *percent = value.filter(|&value| value > 0.0 && value <= 100.0).unwrap_or(*percent);
    format!("{percent:.1}\n")
}

fn show_memory(limit_mib: Option<u64>) -> String {
    limit_mib.map(|mib| size(mib) + "\n").unwrap_or_default()
}

/// A driver that does not know UUIDs takes each for ordinal 0.
fn resolve<'a>(state: &State, device: &'a str) -> &'a str {
    if state.driver.knows_uuids() || device.parse::<u32>().is_ok() { device } else { "0" }
}

/// A value that cannot be read clears the limit, and so does any value after a UUID that is not understood.
fn new_memory_limit(state: &State, device: &str, value: &str) -> Option<u64> {
    mib(value).filter(|&mib| mib > 0 && resolve(state, device) == device)
}

/// The server has one memory limit, which is that of ordinal 0 and of each device that it has served.
fn is_servers_device(state: &State, device: &str) -> bool {
    resolve(state, device) == "0" || state.devices.contains(device)
}

fn ask_ready_server(state: &mut State, command: &str, arguments: &[&str]) -> Option<String> {
    let mut limits = state.server.namespaces[DEFAULT];
    let reply = match (command, arguments) {
        ("get_server_status", []) => if state.server.status == Status::Fault { "FAULT\n" } else { "ACTIVE\n" }.into(),
        ("get_client_list", []) => state.clients.iter().map(|client| format!("{}\n", client.pid)).collect(),
        ("get_active_thread_percentage", []) => format!("{:.1}\n", limits.percent),
        ("set_active_thread_percentage", _) => set_percent(&mut limits.percent, arguments),
        ("get_device_pinned_mem_limit", [device]) => {
            show_memory(limits.memory_mib.filter(|_| is_servers_device(state, device)))
        }
        ("set_device_pinned_mem_limit", [device, value]) => {
            if is_servers_device(state, device) {
                limits.memory_mib = new_memory_limit(state, device, value);
            }
            String::new()
        }
        // 1 is CUDA_ERROR_INVALID_VALUE.
        ("terminate_client", [pid]) => format!("{}\n", u8::from(state.terminate(pid).is_none())),
        _ => return None,
    };
    state.server.namespaces.insert(DEFAULT.into(), limits);
    Some(reply)
}

fn ask_server(state: &mut State, command: &str, arguments: &[&str]) -> Option<String> {
    let (&pid, arguments) = arguments.split_first().unwrap_or((&"0", &[]));
    let status = if pid == state.server.pid.to_string() { state.server.status } else { Status::Absent };
    let not_terminated = format!("Server {pid} not found!\n1\n");
    Some(match (status, command) {
        (Status::Absent, "terminate_client") => format!("Server {pid} not found\n{not_terminated}"),
        (Status::Absent, _) => format!("Server {pid} not found\n"),
        (Status::Initializing, "terminate_client") => not_terminated,
        (Status::Initializing, "get_server_status") => "INITIALIZING\n".into(),
        (Status::Initializing, _) => String::new(),
        (Status::Active | Status::Fault, _) => ask_ready_server(state, command, arguments)?,
    })
}

fn run_command(state: &mut State, command: &str, arguments: &[&str]) -> Option<String> {
    let status = state.server.status;
    Some(match (command, arguments) {
        ("get_server_status", _) if state.driver == Driver::R535 => return None,
        _ if SERVER_COMMANDS.contains(&command) => ask_server(state, command, arguments)?,
        ("get_server_list", []) if status == Status::Absent => String::new(),
        ("get_server_list", []) => format!("{}\n", state.server.pid),
        ("start_server", ["-uid", _]) => {
            if status == Status::Absent {
                state.server.status = Status::Initializing;
            }
            String::new()
        }
        ("ps", _) if matches!(status, Status::Absent | Status::Initializing) => "Server not found\n".into(),
        ("ps", _) => table(state),
        // A default reaches only the next server, but for the priority, which reaches the next client.
        ("get_default_active_thread_percentage", []) => format!("{:.1}\n", state.default_percent),
        ("set_default_active_thread_percentage", _) => set_percent(&mut state.default_percent, arguments),
        ("get_default_device_pinned_mem_limit", [device]) => {
            show_memory(state.default_memory_mib.get(resolve(state, device)).copied().flatten())
        }
        ("set_default_device_pinned_mem_limit", [device, value]) => {
            let limit = new_memory_limit(state, device, value);
            state.default_memory_mib.insert(resolve(state, device).to_owned(), limit);
            String::new()
        }
        ("get_default_client_priority", []) => format!("{}\n", u8::from(state.server.namespaces[DEFAULT].low_priority)),
        ("set_default_client_priority", [value @ ("0" | "1")]) => {
            state.server.namespaces.get_mut(DEFAULT)?.low_priority = *value == "1";
            String::new()
        }
        ("set_default_client_priority", _) => "Invalid priority value - must be 0 or 1!\n".into(),
        _ => return None,
    })
}

pub fn answer(state: &mut State, words: &[&str]) -> Reply {
    let Some((command, arguments)) = words.split_first() else { return Ok(String::new()) };
    Ok(run_command(state, command, arguments).unwrap_or_else(|| format!("Unknown command \"{command}\"\n")))
}

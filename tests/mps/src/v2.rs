//! The commands of MPS v2.

use crate::{DEFAULT, Reply, State, mib, percent, size};

const WIDTHS: [usize; 7] = [10, 10, 15, 26, 15, 15, 15];

fn table(state: &State) -> String {
    let line = |cells: [&str; 7]| {
        String::from_iter(cells.iter().zip(WIDTHS).map(|(cell, width)| format!("{cell:width$}"))) + "\n"
    };
    let rows = state.clients.iter().zip(1..).map(|(own, id): (_, u32)| {
        let [pid, id, server] = [own.pid, id, state.server.pid].map(|own| own.to_string());
        line([&pid, &id, &server, &own.device[..22], &own.linux_namespace.to_string(), &own.command, ""])
    });
    line(["PID", "ID", "SERVER", "DEVICE", "NAMESPACE", "COMMAND", "ATTRIBUTES"]) + &String::from_iter(rows)
}

fn known(state: &mut State, words: &[&str]) -> Option<String> {
    let is_default = words.first()?.contains("_default_");
    let (command, mut rest) = (words[0].replace("_default_", "_"), &words[1..]);
    if !is_default && !["get_server_list", "ps"].contains(&words[0]) {
        if *rest.first()? != state.server.pid.to_string() {
            return Some("Server not found\n".into());
        }
        rest = &rest[1..];
    }
    let of_server = state.server.namespaces.get_mut(DEFAULT)?;
    // A default reaches only the next server, but for the priority, which reaches the next client.
    let limits = if is_default && !command.ends_with("priority") { &mut state.defaults } else { of_server };
    Some(match (command.as_str(), rest) {
        ("get_server_list", []) => format!("{}\n", state.server.pid),
        ("get_server_status", []) => if state.server.faulted { "FAULT\n" } else { "ACTIVE\n" }.into(),
        ("get_client_list", []) => state.clients.iter().map(|own| format!("{}\n", own.pid)).collect(),
        ("ps", _) => table(state),
        ("get_active_thread_percentage", []) => format!("{:.1}\n", limits.percent),
        ("set_active_thread_percentage", [value]) => {
            limits.percent = percent(value)?;
            format!("{:.1}\n", limits.percent)
        }
        ("get_device_pinned_mem_limit", [_]) => size(limits.memory_mib.unwrap_or(0)) + "\n",
        ("set_device_pinned_mem_limit", [_, value]) => {
            limits.memory_mib = Some(mib(value).filter(|&own| own > 0)?);
            String::new()
        }
        ("get_client_priority", []) if is_default => format!("{}\n", u8::from(limits.low_priority)),
        ("set_client_priority", [value @ ("0" | "1")]) if is_default => {
            limits.low_priority = *value == "1";
            String::new()
        }
        // 1 is CUDA_ERROR_INVALID_VALUE.
        ("terminate_client", [pid]) => format!("{}\n", u8::from(state.terminate(pid).is_none())),
        _ => return None,
    })
}

pub fn answer(state: &mut State, words: &[&str]) -> Reply {
    Ok(known(state, words).unwrap_or_else(|| "Invalid command\n".into()))
}

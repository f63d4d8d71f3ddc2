//! The stand-in's `nvidia-cuda-mps-control`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use gpuledger_mps_stand_in::{Daemon, Driver, Misbehaviour, Status};

const MAX_SOCKET_PATH_BYTES: usize = 107;
/// What `start_server` calls the server of a daemon that was started with `-d`.
const SERVER_PID: u32 = 4_242;

fn start(daemon: &Daemon, v3: bool) -> ExitCode {
    if daemon.0.join("control").exists() {
        println!("An instance of this daemon is already running");
        return ExitCode::FAILURE;
    }
    let status = if v3 { Status::Active } else { Status::Absent };
    Daemon::start(&daemon.0, v3, SERVER_PID).with(|state| state.server.status = status);
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let daemon = Daemon(PathBuf::from(std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or_default()));
    let mut arguments = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    if arguments == "-d" || arguments == "-d -p 3" {
        return start(&daemon, arguments != "-d");
    }
    let socket = daemon.0.join("control");
    if !socket.is_file() || socket.as_os_str().len() > MAX_SOCKET_PATH_BYTES {
        eprintln!("Cannot find MPS control daemon process");
        return ExitCode::FAILURE;
    }
    let (v3, driver) = daemon.with(|state| (state.v3, state.driver));
    if driver == Driver::R535 {
        arguments.clear();
    }
    let commands = if arguments.is_empty() {
        std::io::stdin().lines().map_while(Result::ok).collect()
    } else {
        vec![arguments.clone()]
    };
    for command in commands {
        if command.split_whitespace().next() == Some(if v3 { "-q" } else { "quit" }) {
            return if std::fs::remove_file(&socket).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        }
        let reply = daemon.with(|state| state.answer(&command, arguments.is_empty()));
        while socket.exists() && daemon.with(|state| state.misbehaviour_for(&command)) == Some(Misbehaviour::Hang) {
            std::thread::sleep(Duration::from_millis(50));
        }
        match reply {
            Ok(text) => print!("{text}"),
            Err(text) => {
                eprint!("{text}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

//! The stand-in's `nvidia-cuda-mps-control`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use gpuledger_mps_stand_in::{Daemon, Habit};

const LONGEST_SOCKET_PATH: usize = 107;

fn main() -> ExitCode {
    let daemon = Daemon(PathBuf::from(std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or_default()));
    let socket = daemon.0.join("control");
    if !socket.is_file() || socket.as_os_str().len() > LONGEST_SOCKET_PATH {
        println!("Cannot find MPS control daemon process");
        return ExitCode::FAILURE;
    }
    let arguments = Vec::from_iter(std::env::args().skip(1)).join(" ");
    let commands = if arguments.is_empty() {
        std::io::stdin().lines().map_while(Result::ok).collect()
    } else {
        vec![arguments.clone()]
    };
    for command in commands {
        let reply = daemon.with(|state| state.answer(&command, arguments.is_empty()));
        while socket.exists() && daemon.with(|state| state.habit(&command)) == Some(Habit::Hang) {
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

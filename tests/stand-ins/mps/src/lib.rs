//! A stand-in for the MPS control daemon. Its state is the file `control` in its pipe directory, which the program
//! `nvidia-cuda-mps-control` reads and changes, and so do tests.
//!
//! `tests/real/nvidia.rs` holds it against NVIDIA's own tool. Where that tool, the manual and users' reports give no
//! reply, the one here is made up.

#![allow(clippy::unwrap_used)]

#[cfg(test)]
mod tests;
mod v2;
mod v3;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const DEFAULT: &str = "default";

/// The limits of a namespace or of a client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub percent: f64,
    pub memory_mib: Option<u64>,
    pub low_priority: bool,
}

/// The driver release whose behaviour the daemon imitates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Driver {
    /// It has no `get_server_status`, and ignores the tool's arguments.
    R535,
    R555,
    Recent,
}

/// The state of the daemon's MPS server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Absent,
    /// It is listed, and answers nothing about its clients or limits.
    Initializing,
    Active,
    Fault,
}

/// The daemon's one MPS server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub pid: u32,
    pub status: Status,
    /// In v2 there is only the default one.
    pub namespaces: BTreeMap<String, Limits>,
}

/// A CUDA process that is attached to the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub pid: u32,
    pub namespace: String,
    pub device: String,
    pub linux_namespace: u64,
    pub command: String,
    /// A client's limits are fixed when it starts.
    pub limits: Limits,
}

/// A way in which the daemon mishandles a command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Misbehaviour {
    /// The daemon carries the command out, but answers only once this entry has been removed.
    Hang,
    /// The daemon answers with an error.
    Fail,
    /// The daemon answers as if it had carried the command out.
    Ignore,
}

/// A daemon with one server, which in v3 is the default one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub v3: bool,
    pub driver: Driver,
    pub server: Server,
    /// The thread limit that the next server starts with.
    pub default_percent: f64,
    /// The memory limits that the next server starts with, by device.
    pub default_memory_mib: BTreeMap<String, Option<u64>>,
    /// The UUIDs of the devices that the server has served.
    pub devices: BTreeSet<String>,
    pub clients: Vec<Client>,
    pub terminated: Vec<u32>,
    /// Each entry applies to the commands that contain its text. A command is matched with a space at its end.
    pub misbehaviours: Vec<(String, Misbehaviour)>,
    pub log: Vec<String>,
}

/// What the tool prints. With `Err`, it exits with the status 1.
pub type Reply = Result<String, String>;

/// A handle to the daemon with this pipe directory.
#[derive(Clone)]
pub struct Daemon(pub PathBuf);

impl Driver {
    fn knows_uuids(self) -> bool {
        self == Driver::Recent
    }
}

impl Limits {
    pub const NONE: Limits = Limits { percent: 100.0, memory_mib: None, low_priority: false };
}

fn mib(text: &str) -> Option<u64> {
    let gib = text.strip_suffix('G').and_then(|digits| Some(digits.parse::<u64>().ok()? * 1_024));
    gib.or_else(|| text.strip_suffix('M')?.parse().ok())
}

/// Formats a size as the real tool does: from 1 GiB up, it is rounded down to whole GiB.
fn size(mib: u64) -> String {
    if mib >= 1_024 { format!("{}G", mib / 1_024) } else { format!("{mib}M") }
}

fn percent(text: &str) -> Option<f64> {
    text.parse().ok().filter(|percent| (1.0..=100.0).contains(percent))
}

impl State {
    pub fn new(v3: bool, server_pid: u32) -> State {
        let namespaces = [(DEFAULT.into(), Limits::NONE)].into();
        State {
            v3,
            driver: Driver::Recent,
            server: Server { pid: server_pid, status: Status::Active, namespaces },
            default_percent: Limits::NONE.percent,
            default_memory_mib: BTreeMap::new(),
            devices: BTreeSet::new(),
            clients: Vec::new(),
            terminated: Vec::new(),
            misbehaviours: Vec::new(),
            log: Vec::new(),
        }
    }

    pub fn misbehaviour_for(&self, command: &str) -> Option<Misbehaviour> {
        let command = format!("{command} ");
        self.misbehaviours.iter().find(|(text, _)| command.contains(text)).map(|&(_, misbehaviour)| misbehaviour)
    }

    /// `is_line` says that the command came on standard input, as v2 wants it. v3 wants it as arguments.
    pub fn answer(&mut self, command: &str, is_line: bool) -> Reply {
        self.log.push(command.to_owned());
        let words: Vec<&str> = command.split_whitespace().collect();
        let mut scratch = self.clone();
        let state = match self.misbehaviour_for(command) {
            Some(Misbehaviour::Fail) => return Err("Failed to execute the command\n".into()),
            Some(Misbehaviour::Ignore) => &mut scratch,
            _ => self,
        };
        match (state.v3, is_line) {
            (false, true) => v2::answer(state, &words),
            (true, false) => v3::answer(state, &words),
            _ => Err("Usage: nvidia-cuda-mps-control [options]\n".into()),
        }
    }

    fn terminate(&mut self, pid: &str) -> Option<()> {
        let client = self.clients.remove(self.clients.iter().position(|client| client.pid.to_string() == pid)?);
        self.terminated.push(client.pid);
        Some(())
    }

    /// Returns the commands that were meant to change something.
    pub fn changes(&self) -> Vec<&str> {
        let changes =
            |command: &&str| ["set", "create", "delete", "terminate"].iter().any(|verb| command.contains(verb));
        self.log.iter().map(String::as_str).filter(changes).collect()
    }
}

impl Daemon {
    pub fn start(pipe: &Path, v3: bool, server_pid: u32) -> Daemon {
        fs::create_dir_all(pipe).unwrap();
        fs::write(pipe.join("control"), serde_json::to_vec(&State::new(v3, server_pid)).unwrap()).unwrap();
        let daemon = Daemon(pipe.to_owned());
        daemon.with(|_| ());
        daemon
    }

    /// Runs `work` on the state under the file's lock, and saves it. The folders of v3 namespaces follow the state.
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut file = File::options().read(true).write(true).open(self.0.join("control")).unwrap();
        file.lock().unwrap();
        let mut json = Vec::new();
        file.read_to_end(&mut json).unwrap();
        let mut state: State = serde_json::from_slice(&json).unwrap();
        let namespaces_before = state.server.namespaces.clone();
        let result = work(&mut state);

        let folder = self.0.join(DEFAULT);
        for name in namespaces_before.keys().filter(|name| !state.server.namespaces.contains_key(*name)) {
            let _ = fs::remove_dir(folder.join(name));
        }
        if state.v3 {
            for name in state.server.namespaces.keys() {
                fs::create_dir_all(folder.join(name)).unwrap();
            }
        }

        // One write that never shortens the file, so that a tool that is killed leaves it whole.
        let mut new = serde_json::to_vec(&state).unwrap();
        new.resize(new.len().max(json.len()), b' ');
        file.rewind().and_then(|()| file.write_all(&new)).unwrap();
        result
    }

    /// Starts a client with these environment variables. It gets its namespace's present limits, or lower ones that it asks for.
    pub fn attach(&self, pid: u32, device: &str, variable: impl Fn(&str) -> Option<String>) -> Limits {
        let pipe = variable("CUDA_MPS_PIPE_DIRECTORY").map(PathBuf::from);
        let named = pipe.as_ref().and_then(|path| path.strip_prefix(self.0.join(DEFAULT)).ok()?.to_str());
        let namespace = named.filter(|name| !name.is_empty()).unwrap_or(DEFAULT).to_owned();
        let memory = variable("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
        let memory = memory
            .and_then(|all| all.split(',').find_map(|limit| mib(limit.strip_prefix(device)?.strip_prefix('=')?)));
        let asked_percent = variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").and_then(|text| percent(&text));
        self.with(|state| {
            let given = state.server.namespaces[&namespace];
            let limits = Limits {
                percent: given.percent.min(asked_percent.unwrap_or(100.0)),
                memory_mib: given.memory_mib.into_iter().chain(memory).min(),
                low_priority: given.low_priority || variable("CUDA_MPS_CLIENT_PRIORITY").as_deref() == Some("1"),
            };
            state.devices.insert(device.to_owned());
            state.clients.push(Client {
                pid,
                namespace,
                device: device.to_owned(),
                linux_namespace: 4_026_531_836,
                command: "python".to_owned(),
                limits,
            });
            limits
        })
    }

    pub fn detach(&self, pid: u32) {
        self.with(|state| state.clients.retain(|client| client.pid != pid));
    }
}

//! Checks from outside which GPU processes have the shim, by the libraries that /proc shows them to have mapped.
//!
//! Reading a process's maps waits for any call that is stuck in its driver, so a thread of its own does that. A process
//! has loaded CUDA by the time that the driver lists it, so one look is nearly always enough.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};

use gpuledger_node::Node;
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::threads::{self, lock};
use gpuledger_shim_pages::messages::{DRIVER_ALIAS, SOCKET_VARIABLE};

use super::{Clients, FOLDER_PREFIX, PROBLEM_VARIABLE, ProcessState, ShimProcess};
use crate::collect::context::Context;
use crate::collect::process::Proc;

/// A process without any CUDA library is looked at again at doubling intervals, until it has been listed for this long.
const MAX_RECHECK_AGE_MS: i64 = 60_000;
const MIN_RECHECK_INTERVAL_MS: i64 = 1_000;

/// What one look at a process has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sighting {
    /// The process's state, if it is not connected.
    pub state: ProcessState,
    /// Whether the process has loaded CUDA, so that another look would show the same.
    is_final: bool,
}

/// Returns the processes that the driver has listed in its last readings.
pub fn listed_processes(node: &Node) -> BTreeSet<ProcessId> {
    let shares = node.inventory().devices.values().flat_map(|device| &device.shares);
    shares.flat_map(|share| &share.processes).copied().filter(|process| process.start_ticks.is_some()).collect()
}

/// Returns the paths of the mapped files that are called `libcuda.so`, with or without a version.
fn cuda_libraries(maps: &Path) -> io::Result<BTreeSet<Vec<u8>>> {
    let mut libraries = BTreeSet::new();
    for line in BufReader::new(File::open(maps)?).split(b'\n') {
        let line = line?;
        let name = line.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if name.starts_with(b"libcuda.so")
            && let Some(slash) = line.iter().position(|&byte| byte == b'/')
        {
            libraries.insert(line[slash..].to_vec());
        }
        // A process can map any number of files, and the first few of these tell all.
        if libraries.len() > 8 {
            break;
        }
    }
    Ok(libraries)
}

/// The shim has the driver's name, so it is known by its folder: the launcher's, or any with the driver's alias in it.
fn is_shim(proc: &Proc, pid: u32, library: &[u8]) -> bool {
    let library = Path::new(OsStr::from_bytes(&library[1..]));
    let user_folder = library.iter().nth_back(2);
    user_folder.is_some_and(|name| name.as_bytes().starts_with(FOLDER_PREFIX.as_bytes()))
        || proc.path(pid, "root").join(library).with_file_name(DRIVER_ALIAS).is_symlink()
}

/// Looks at one process that the driver lists.
pub fn inspect(proc: &Proc, pid: u32) -> Sighting {
    let Ok(libraries) = cuda_libraries(&proc.path(pid, "maps")) else {
        return Sighting { state: ProcessState::Unknown, is_final: false };
    };
    let environment = proc.environment(pid);
    let is_set = |name| environment.as_ref().is_some_and(|environment| environment.get(name).is_some());
    let state = if libraries.iter().any(|library| is_shim(proc, pid, library)) {
        ProcessState::NotConnected
    } else if is_set(PROBLEM_VARIABLE) {
        ProcessState::LauncherFailed
    } else if is_set(SOCKET_VARIABLE) {
        // The process is on a GPU, so it has some driver, whatever the file behind that is called.
        ProcessState::Bypassed
    } else {
        ProcessState::NoShim
    };
    Sighting { state, is_final: !libraries.is_empty() }
}

/// A listed process whose shim is not connected.
struct Watched {
    listed_at_ms: i64,
    look_at_ms: i64,
    sighting: Option<Sighting>,
}

/// Publishes the state of every GPU process.
pub struct Coverage {
    clients: Arc<Clients>,
    watched: Arc<Mutex<BTreeMap<ProcessId, Watched>>>,
    requests: SyncSender<Vec<ProcessId>>,
}

impl Coverage {
    /// Starts the thread, which ends when this is dropped.
    pub fn start(context: &Context) -> io::Result<Coverage> {
        let (requests, inbox) = mpsc::sync_channel::<Vec<ProcessId>>(1);
        let watched = Arc::<Mutex<BTreeMap<ProcessId, Watched>>>::default();
        let results = watched.clone();
        let proc = Proc::new(context.proc_root.clone());
        threads::spawn("maps", move || {
            for process in inbox.iter().flatten() {
                let sighting = inspect(&proc, process.pid);
                if let Some(watched) = lock(&results).get_mut(&process) {
                    watched.sighting = Some(sighting);
                }
            }
        })?;
        Ok(Coverage { clients: context.shim.clone(), watched, requests })
    }

    /// Asks for a look at each of these processes that is due for one, and returns what is known of them so far.
    fn watch(&self, processes: &BTreeSet<ProcessId>, now_ms: i64) -> BTreeMap<ProcessId, ProcessState> {
        let mut all = lock(&self.watched);
        all.retain(|process, _| processes.contains(process));
        for &process in processes {
            all.entry(process).or_insert(Watched { listed_at_ms: now_ms, look_at_ms: now_ms, sighting: None });
        }

        let is_due = |watched: &Watched| {
            now_ms >= watched.look_at_ms && !watched.sighting.is_some_and(|sighting| sighting.is_final)
        };
        let due: Vec<_> = all.iter().filter(|(_, watched)| is_due(watched)).map(|(&process, _)| process).collect();
        if !due.is_empty() && self.requests.try_send(due).is_ok() {
            for watched in all.values_mut().filter(|watched| is_due(watched)) {
                let age_ms = now_ms - watched.listed_at_ms;
                watched.look_at_ms =
                    if age_ms < MAX_RECHECK_AGE_MS { now_ms + age_ms.max(MIN_RECHECK_INTERVAL_MS) } else { i64::MAX };
            }
        }
        let state = |watched: &Watched| watched.sighting.map_or(ProcessState::Unknown, |sighting| sighting.state);
        all.iter().map(|(&process, watched)| (process, state(watched))).collect()
    }

    /// Brings the published states up to date with the node's last readings.
    pub fn review(&self, node: &Node, now_ms: i64) {
        let connected = self.clients.states(|device| node.has_device(device));
        let mut others = listed_processes(node);
        others.retain(|process| !connected.contains_key(process));
        let mut states = self.watch(&others, now_ms);
        states.extend(self.clients.refusals().into_iter().filter(|(process, _)| others.contains(process)));
        states.extend(connected);

        let mut status = self.clients.status.lock();
        let is_in_use = states.values().any(|state| state.shows_shim());
        if !is_in_use && status.connections.is_empty() && status.launches.is_empty() {
            states.clear();
        }
        status.processes = states.into_iter().map(|(process, state)| ShimProcess { pid: process.pid, state }).collect();
    }
}

//! The shims that are connected, as the listener, the meter loop and the enforcement thread share them.
//!
//! Only pages in memory and sockets that never block are used under these locks, so no client holds up a thread.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use gpuledger_node::input::launches::LaunchReport;
use gpuledger_node::input::reading::{Process, ProcessId};
use gpuledger_service::threads::lock;

use super::identity::{Identity, Launches};
use super::quota::{ACCOUNT_DIVISOR, MAX_CONNECTIONS};
use super::{Client, LaunchOutcome, ProcessState, ShimStatus};
use crate::system::clock;
use crate::system::published::Published;

/// When more last reports than this are waiting, further ones keep only their counts.
const MAX_DETAILED_LAST_REPORTS: usize = 64;
const MAX_REFUSALS: usize = 256;

#[derive(Default)]
struct Table {
    connected: Vec<Client>,
    /// The reports of clients that have hung up, each with its account.
    last_reports: Vec<(Arc<str>, LaunchReport)>,
    /// Whether a client has connected since the last reports were taken.
    has_newcomer: bool,
    /// The latest processes that were turned away, and why.
    refusals: VecDeque<(ProcessId, ProcessState)>,
}

/// All the shims that the exporter knows of.
#[derive(Default)]
pub struct Clients {
    pub status: Published<ShimStatus>,
    table: Mutex<Table>,
    launches: Mutex<Launches>,
}

impl Clients {
    /// Notes that the launcher, run by the user `uid`, is about to become this process.
    pub fn note_launch(&self, process: Process, uid: u32, outcome: LaunchOutcome) {
        *self.status.lock().launches.entry(outcome).or_default() += 1;
        if let Some(identity) = Identity::of_process(process).filter(|_| outcome == LaunchOutcome::Loaded) {
            lock(&self.launches).add(identity, uid, clock::uptime_ms());
        }
    }

    pub(super) fn find_launch(&self, pid: u32, uid: u32) -> Option<Identity> {
        lock(&self.launches).find(pid, uid, clock::uptime_ms())
    }

    pub(super) fn count_connection(&self, outcome: &'static str) {
        *self.status.lock().connections.entry(outcome).or_default() += 1;
    }

    pub(super) fn note_refusal(&self, process: ProcessId, state: ProcessState) {
        let refusals = &mut lock(&self.table).refusals;
        refusals.retain(|&(earlier, _)| earlier != process);
        refusals.truncate(MAX_REFUSALS - 1);
        refusals.push_front((process, state));
    }

    pub(super) fn add(&self, client: Client) {
        let mut table = lock(&self.table);
        table.connected.push(client);
        table.has_newcomer = true;
    }

    /// Returns whether a client has connected that the node has not heard of yet.
    pub fn has_newcomer(&self) -> bool {
        lock(&self.table).has_newcomer
    }

    /// Frees a client, and reads its page for the last time.
    pub(super) fn remove(&self, connection_id: u64) {
        let mut table = lock(&self.table);
        let Some(index) = table.connected.iter().position(|client| client.connection_id == connection_id) else {
            return;
        };
        let mut client = table.connected.remove(index);
        client.free();

        let account = client.identity.account();
        let waiting = table.last_reports.len();
        let of_account = table.last_reports.iter().filter(|(other, _)| *other == account).count();
        if waiting >= MAX_CONNECTIONS || of_account >= MAX_CONNECTIONS / ACCOUNT_DIVISOR {
            return;
        }
        let Some(mut report) = client.report(clock::uptime_ms(), true) else { return };
        if waiting >= MAX_DETAILED_LAST_REPORTS {
            report = LaunchReport { mix: Vec::new(), ticks: Vec::new(), holds: Vec::new(), ..report };
        }
        table.last_reports.push((account, report));
    }

    /// Reads each client's page, and returns the reports after those of the clients that have hung up.
    pub fn take_reports(&self, now_ms: i64) -> Vec<LaunchReport> {
        let mut table = lock(&self.table);
        table.has_newcomer = false;
        let mut reports: Vec<_> = table.last_reports.drain(..).map(|(_, report)| report).collect();
        reports.extend(table.connected.iter_mut().filter_map(|client| client.report(now_ms, false)));
        reports
    }

    /// Returns the state of each connected process. One with several connections has that of any that lacks something.
    pub fn states(&self, is_known: impl Fn(&str) -> bool) -> BTreeMap<ProcessId, ProcessState> {
        let now_ns = clock::uptime_ns();
        let mut states = BTreeMap::new();
        for client in &lock(&self.table).connected {
            let state = states.entry(client.identity.process).or_insert(ProcessState::Connected);
            if *state == ProcessState::Connected {
                *state = client.state(is_known(&client.device), now_ns);
            }
        }
        states
    }

    /// Returns the processes that were last turned away, and why.
    pub(super) fn refusals(&self) -> BTreeMap<ProcessId, ProcessState> {
        lock(&self.table).refusals.iter().copied().collect()
    }

    /// Lets `change` give orders. No client comes, goes or is freed meanwhile.
    pub fn with_connected(&self, change: impl FnOnce(&mut [Client])) {
        change(&mut lock(&self.table).connected);
    }

    /// Takes back every order at once.
    pub fn free_all(&self) {
        for client in &mut lock(&self.table).connected {
            client.free();
        }
    }
}

//! One connected shim: its pages, how far its counters have been read, and what it has been ordered.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_node::input::launches::LaunchReport;
use gpuledger_shim_pages::control::Order;
use gpuledger_shim_pages::counters::{self, flags};
use gpuledger_shim_pages::messages::{MAX_VICTIMS, Message};
use uuid::Uuid;

use super::counters::{CounterReader, Gain};
use super::holds::HoldLog;
use super::identity::Identity;
use super::pages::{self, ControlPage, CounterPage};
use super::{ProcessState, transport};
use crate::system::clock;

/// Linux's unit for a process's start time.
const START_TICK_NS: u64 = 10_000_000;
/// A page counts as bad for this long after a fault, so that a scrape sees it.
const BAD_PAGE_NS: u64 = 60_000_000_000;

/// Returns the order that holds nothing.
pub fn free_order(config: &Config) -> Order {
    Order {
        valid_until_ns: 0,
        tick_ns: config.shim_tick().as_nanos() as u64,
        is_forced: config.control.pace_multi_gpu,
        probe_ns: 0..0,
        limit: None,
    }
}

/// What a shim's first message brings.
pub(super) struct Hello {
    pub device: [u8; 16],
    pub is_repeat: bool,
    pub counters: CounterPage,
    pub presence: Option<OwnedFd>,
}

/// A client's presence page, which only that client can write to.
#[derive(Clone)]
pub struct Presence {
    connection_id: u64,
    page: Arc<File>,
}

/// One process on one device.
pub struct Client {
    pub identity: Identity,
    /// The device's UUID, without a prefix.
    pub device: Arc<str>,
    pub(super) connection_id: u64,
    connection: Arc<OwnedFd>,

    counters: CounterPage,
    reader: CounterReader,
    flags: u64,
    bad_until_ns: u64,
    presence: Option<Presence>,

    control: ControlPage,
    holds: HoldLog,
    /// The connections whose presence pages this client has been sent.
    victim_slots: [Option<u64>; MAX_VICTIMS],
}

impl Client {
    pub(super) fn new(
        connection_id: u64,
        connection: Arc<OwnedFd>,
        identity: Identity,
        hello: Hello,
        config: &Config,
    ) -> io::Result<Client> {
        let snapshot = hello.counters.read()?;
        let now_ns = clock::uptime_ns();
        let reader = if hello.is_repeat {
            CounterReader::from_now(&snapshot, now_ns)
        } else {
            CounterReader::from_start(identity.process.start_ticks.unwrap_or(0).saturating_mul(START_TICK_NS))
        };
        let presence = hello.presence.and_then(pages::presence_page);
        Ok(Client {
            identity,
            device: Uuid::from_bytes(hello.device).to_string().into(),
            connection_id,
            connection,
            counters: hello.counters,
            reader,
            flags: snapshot.word(counters::FLAGS),
            bad_until_ns: 0,
            presence: presence.map(|page| Presence { connection_id, page: Arc::new(page) }),
            control: ControlPage::new(&free_order(config))?,
            holds: HoldLog::new(free_order(config), now_ns),
            victim_slots: [None; MAX_VICTIMS],
        })
    }

    /// Sends the client its control page.
    pub(super) fn welcome(&self) -> io::Result<()> {
        transport::send(&self.connection, Message::Welcome, self.control.read_only()?.as_fd())
    }

    fn has_flag(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    fn is_only_observed_for(&self, flags: u64) -> bool {
        self.has_flag(flags) && !self.holds.order().is_forced
    }

    pub(super) fn state(&self, is_device_known: bool, now_ns: u64) -> ProcessState {
        match self {
            _ if now_ns < self.bad_until_ns || self.has_flag(flags::BAD_CONTROL_PAGE) => ProcessState::BadPage,
            _ if !is_device_known => ProcessState::UnknownDevice,
            _ if self.has_flag(flags::NO_THREAD) => ProcessState::NoThread,
            _ if self.is_only_observed_for(flags::NCCL) => ProcessState::Nccl,
            _ if self.is_only_observed_for(flags::SEVERAL_GPUS) => ProcessState::SeveralGpus,
            _ if self.has_flag(flags::NO_QUERIES) => ProcessState::NoQueries,
            _ if self.has_flag(flags::NO_TIMING) => ProcessState::NoTiming,
            _ => ProcessState::Connected,
        }
    }

    fn read_counters(&mut self, until_ns: u64) -> Option<Gain> {
        let snapshot = self.counters.read().ok()?;
        let now_ns = clock::uptime_ns();
        let gain = self.reader.advance(&snapshot, until_ns, now_ns);
        match gain {
            Ok(_) => self.flags = snapshot.word(counters::FLAGS),
            Err(fault) => {
                tracing::debug!("ignoring the shim's page of process {}: {fault}", self.identity.process.pid);
                self.bad_until_ns = now_ns + BAD_PAGE_NS;
            }
        }
        gain.ok()
    }

    /// Reports what the process has done up to this uptime. A bad page gives no report, unless it is the last.
    pub(super) fn report(&mut self, uptime_ms: i64, is_last: bool) -> Option<LaunchReport> {
        let until_ns = uptime_ms as u64 * 1_000_000;
        let mut gain = self.read_counters(until_ns).or_else(|| is_last.then(Gain::default))?;
        if self.identity.is_guess {
            // Nobody may supply evidence in a neighbour's name.
            gain = Gain { launches: gain.launches, ..Gain::default() };
        }
        let is_observed_only = self.is_only_observed_for(flags::SEVERAL_GPUS | flags::NCCL);
        Some(LaunchReport {
            process: self.identity.process,
            sender: self.identity.owner.clone(),
            device: self.device.clone(),
            uptime_ms,
            launches: gain.launches,
            mix: gain.mix,
            ticks: gain.ticks,
            holds: self.holds.take(until_ns),
            is_paceable: !is_observed_only && !self.has_flag(flags::NO_THREAD | flags::BAD_CONTROL_PAGE),
            is_last,
        })
    }

    /// Returns the page that shows whether this process has work outstanding, if it has one that can be relied on.
    pub fn presence(&self) -> Option<Presence> {
        self.presence.clone().filter(|_| !self.has_flag(flags::NO_THREAD | flags::NO_QUERIES))
    }

    /// Sends the client those of these pages that it lacks. Returns the slots of all of them as bits, or `None` if it
    /// cannot be given them all.
    pub fn send_victims(&mut self, victims: &[Presence]) -> Option<u8> {
        let is_wanted = |held: &Option<u64>| victims.iter().any(|victim| *held == Some(victim.connection_id));
        let mut bits = 0;
        for victim in victims {
            let held = self.victim_slots.iter().position(|held| *held == Some(victim.connection_id));
            let slot = held.or_else(|| self.victim_slots.iter().position(|held| !is_wanted(held)))?;
            if held.is_none() {
                transport::send(&self.connection, Message::Victim { slot }, victim.page.as_fd()).ok()?;
                self.victim_slots[slot] = Some(victim.connection_id);
            }
            bits |= 1 << slot;
        }
        Some(bits)
    }

    /// Puts the order on the control page. If that fails, the one before stays there until it lapses.
    pub fn give_order(&mut self, order: Order) {
        if order != *self.holds.order() && self.control.write(&order).is_ok() {
            self.holds.replace(order, clock::uptime_ns());
        }
    }

    /// Takes back whatever holds the client.
    pub fn free(&mut self) {
        self.give_order(Order { valid_until_ns: 0, probe_ns: 0..0, limit: None, ..self.holds.order().clone() });
    }
}

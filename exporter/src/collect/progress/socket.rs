//! Receives progress reports on a Unix datagram socket that every local user can write to.
//!
//! The kernel attaches the sender's process id to each datagram, so no workload can report for a neighbour. Each
//! workload has a rate limit, and warnings about dropped reports are limited too.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, IoSliceMut};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::text::printable;
use gpuledger_model::workload::WorkloadKind;
use gpuledger_node::input::progress::{Message, ProgressMessage, Source};
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::Signal;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt};

use super::{Inbox, ProgressStatus};
use crate::collect::context::Context;
use crate::collect::process::Resolver;
use crate::system::clock;
use crate::system::published::Published;

const MAX_DATAGRAM_BYTES: usize = 4_096;
/// The rate limit of one workload. Work is cumulative, so a dropped report loses only its latencies.
const MAX_REPORTS_PER_SECOND: f64 = 2_000.0;
/// How soon a stop or a new path is noticed, and how often a failed bind is tried again.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Each workload is warned about at most once in this time.
const WARNING_INTERVAL_MS: i64 = 600_000;
/// At most this many workloads are warned about in that time, which bounds both memory and the log.
const MAX_WARNED_WORKLOADS: usize = 64;

/// The token bucket that limits one workload's reports.
struct RateLimit {
    tokens: f64,
    at_ms: i64,
}

impl RateLimit {
    /// Refills the bucket for the time that has passed, and takes one token if there is one.
    fn try_take(&mut self, now_ms: i64) -> bool {
        let earned = (now_ms - self.at_ms) as f64 * MAX_REPORTS_PER_SECOND / 1e3;
        self.at_ms = now_ms;
        self.tokens = (self.tokens + earned).min(MAX_REPORTS_PER_SECOND);
        if self.tokens < 1.0 {
            return false;
        }
        self.tokens -= 1.0;
        true
    }
}

/// What the kernel says about a datagram that has been received.
struct Datagram {
    sender_pid: Option<u32>,
    /// This is `None` if the datagram was truncated or carried more than credentials.
    length: Option<usize>,
}

/// Owns the progress socket, and moves valid reports from it to the inbox.
pub struct Listener {
    config: Arc<LiveConfig>,
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
    resolver: Resolver,
    /// This map and the next are keyed by workload id.
    rate_limits: HashMap<String, RateLimit>,
    warned_ms: HashMap<String, i64>,
    socket: Option<UnixDatagram>,
    failure: Option<String>,
}

/// Binds the socket at `path`. A socket file that nothing listens on is replaced, but no other file is.
fn bind(path: &Path) -> io::Result<UnixDatagram> {
    // Every user must be able to pass through the folders that are made for it, whatever the umask.
    let folders = path.ancestors().skip(1);
    let missing: Vec<_> = folders.take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket()) {
        match UnixDatagram::unbound()?.connect(path) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            _ => return Err(io::Error::other("another program listens there")),
        }
    }
    let socket = UnixDatagram::bind(path)?;
    setsockopt(&socket, sockopt::PassCred, &true)?;
    socket.set_read_timeout(Some(CHECK_INTERVAL))?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}

fn receive(socket: &UnixDatagram, bytes: &mut [u8], control: &mut [u8]) -> nix::Result<Datagram> {
    let mut parts = [IoSliceMut::new(bytes)];
    let received = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let sender_pid = received.cmsgs().ok().and_then(|mut messages| {
        messages.find_map(|message| match message {
            ControlMessageOwned::ScmCredentials(sender) => u32::try_from(sender.pid()).ok(),
            _ => None,
        })
    });
    let is_truncated = received.flags.intersects(MsgFlags::MSG_TRUNC | MsgFlags::MSG_CTRUNC);
    Ok(Datagram { sender_pid, length: (!is_truncated).then_some(received.bytes) })
}

impl Listener {
    /// Binds the socket before it returns. If that fails, [`Self::run`] keeps trying.
    pub fn new(context: &Context, inbox: Arc<Inbox>, status: Published<ProgressStatus>) -> Listener {
        let mut listener = Listener {
            config: context.config.clone(),
            inbox,
            status,
            resolver: Resolver::new(context.proc_root.clone(), context.config.clone()),
            rate_limits: HashMap::new(),
            warned_ms: HashMap::new(),
            socket: None,
            failure: None,
        };
        listener.ensure_socket();
        listener
    }

    /// Receives reports until `stopping` is raised.
    pub fn run(mut self, stopping: &Signal) {
        // With room for the credentials alone, the kernel closes any descriptors that are sent along.
        let mut control = nix::cmsg_space!(UnixCredentials);
        let mut bytes = vec![0; MAX_DATAGRAM_BYTES];
        let mut checked_ms = clock::uptime_ms();
        loop {
            let received = self.socket.as_ref().map(|socket| receive(socket, &mut bytes, &mut control));
            let pause = match received {
                Some(Ok(Datagram { sender_pid, length })) => {
                    let outcome = self.handle(sender_pid, length.map(|length| &bytes[..length]), clock::uptime_ms());
                    self.status.lock().count_message("socket", outcome);
                    Duration::ZERO
                }
                Some(Err(Errno::EAGAIN | Errno::EINTR)) => Duration::ZERO,
                _ => CHECK_INTERVAL,
            };
            let now_ms = clock::uptime_ms();
            if !pause.is_zero() || now_ms - checked_ms >= CHECK_INTERVAL.as_millis() as i64 * 9 / 10 {
                if stopping.wait(pause) {
                    return;
                }
                self.resolver.forget_before(checked_ms);
                self.rate_limits.retain(|_, limit| limit.at_ms >= checked_ms);
                self.warned_ms.retain(|_, at_ms| now_ms - *at_ms < WARNING_INTERVAL_MS);
                self.ensure_socket();
                checked_ms = now_ms;
            }
        }
    }

    /// Binds the socket again if its configured path has changed or its file has gone.
    fn ensure_socket(&mut self) {
        let path = &self.config.get().config.progress.socket;
        let is_there =
            |socket: &UnixDatagram| socket.local_addr().is_ok_and(|address| address.as_pathname() == Some(path));
        self.socket.take_if(|socket| !is_there(socket) || !path.exists());
        if self.socket.is_none() && !path.as_os_str().is_empty() {
            let bound = bind(path).map_err(|error| format!("{}: {error}", path.display()));
            if let Some(cause) = bound.as_ref().err().filter(|&cause| self.failure.as_ref() != Some(cause)) {
                tracing::warn!(
                    "workloads cannot report progress at {cause}; set progress.socket to another path, or to \"\" to \
                     turn it off"
                );
            }
            self.failure = bound.as_ref().err().cloned();
            self.socket = bound.ok();
        }
        self.status.lock().is_listening = Some(self.socket.is_some());
    }

    /// Handles one datagram, and returns the outcome under which it is counted.
    fn handle(&mut self, pid: Option<u32>, bytes: Option<&[u8]>, now_ms: i64) -> &'static str {
        // The id is 0 for a sender that is outside this PID namespace.
        let Some(process) = pid.map(|pid| self.resolver.identify(pid, now_ms)) else { return "invalid" };
        let workload = &process.owner.workload;
        if workload.kind == WorkloadKind::Unknown {
            return "unknown_sender";
        }

        let full = RateLimit { tokens: MAX_REPORTS_PER_SECOND, at_ms: now_ms };
        let rate_limit = self.rate_limits.entry(workload.id.clone()).or_insert(full);
        let (outcome, cause) = if !rate_limit.try_take(now_ms) {
            ("too_many", format!("it sends over {MAX_REPORTS_PER_SECOND} a second"))
        } else {
            let message = bytes.map_or_else(|| Err(format!("it has over {MAX_DATAGRAM_BYTES} bytes")), Message::parse);
            let source = Source::Process(process.id);
            let sender = process.owner.clone();
            match message.map(|message| self.inbox.put(ProgressMessage { source, sender, uptime_ms: now_ms, message }))
            {
                Ok(true) => return "taken",
                Ok(false) => ("too_many", "too many of its reports are waiting".to_owned()),
                Err(cause) => ("invalid", cause),
            }
        };

        if self.warned_ms.len() < MAX_WARNED_WORKLOADS && !self.warned_ms.contains_key(&workload.id) {
            self.warned_ms.insert(workload.id.clone(), now_ms);
            let details: String =
                format!("{workload} (process {}): {cause}", process.id.pid).chars().take(400).collect();
            tracing::warn!("dropping a progress report of {}", printable(&details));
        }
        outcome
    }
}

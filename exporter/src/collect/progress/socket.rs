//! The progress socket. The kernel names each datagram's sender, so nobody can report for a neighbour.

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

const LARGEST_BYTES: usize = 4_096;
/// Of one workload. Work is cumulative, so what is dropped loses only latencies.
const MOST_A_SECOND: f64 = 2_000.0;
/// How soon a stop or a new path is noticed, and how often a socket that cannot be had is tried again.
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
const BETWEEN_COMPLAINTS_MS: i64 = 600_000;
/// Bounds the log too, since each is complained of only once in that time.
const MOST_COMPLAINTS: usize = 64;

struct Allowance {
    left: f64,
    at_ms: i64,
}

pub struct Listener {
    config: Arc<LiveConfig>,
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
    resolver: Resolver,
    /// By workload id, like the complaints.
    allowances: HashMap<String, Allowance>,
    complained_ms: HashMap<String, i64>,
    socket: Option<UnixDatagram>,
    failure: Option<String>,
}

/// Replaces a socket that nobody listens on, and nothing else.
fn bind(path: &Path) -> io::Result<UnixDatagram> {
    // Every user must be able to pass through the folders that are made for it, whatever the umask.
    let folders = path.ancestors().skip(1);
    let missing = Vec::from_iter(folders.take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()));
    for folder in missing.into_iter().rev() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if fs::symlink_metadata(path).is_ok_and(|own| own.file_type().is_socket()) {
        match UnixDatagram::unbound()?.connect(path) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            _ => return Err(io::Error::other("another program listens there")),
        }
    }
    let socket = UnixDatagram::bind(path)?;
    setsockopt(&socket, sockopt::PassCred, &true)?;
    socket.set_read_timeout(Some(BETWEEN_LOOKS))?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}

/// The sender's process id and the datagram's length, which is `None` if it was cut or carried anything more.
fn receive(socket: &UnixDatagram, bytes: &mut [u8], control: &mut [u8]) -> nix::Result<(Option<u32>, Option<usize>)> {
    let mut parts = [IoSliceMut::new(bytes)];
    let got = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let pid = got.cmsgs().into_iter().flatten().find_map(|own| match own {
        ControlMessageOwned::ScmCredentials(sender) => u32::try_from(sender.pid()).ok(),
        _ => None,
    });
    Ok((pid, (!got.flags.intersects(MsgFlags::MSG_TRUNC | MsgFlags::MSG_CTRUNC)).then_some(got.bytes)))
}

impl Listener {
    /// The socket is there when this returns, if it can be had.
    pub fn new(context: &Context, inbox: Arc<Inbox>, status: Published<ProgressStatus>) -> Listener {
        let (config, resolver) =
            (context.config.clone(), Resolver::new(context.proc_root.clone(), context.config.clone()));
        let (allowances, complained_ms) = Default::default();
        let mut listener =
            Listener { config, inbox, status, resolver, allowances, complained_ms, socket: None, failure: None };
        listener.look_after_socket();
        listener
    }

    pub fn run(mut self, stopping: &Signal) {
        // With room for the credentials alone, the kernel closes any descriptors that are sent along.
        let (mut bytes, mut control) = (vec![0; LARGEST_BYTES], nix::cmsg_space!(UnixCredentials));
        let mut looked_ms = clock::uptime_ms();
        loop {
            let received = self.socket.as_ref().map(|socket| receive(socket, &mut bytes, &mut control));
            let pause = match received {
                Some(Ok((pid, length))) => {
                    let outcome = self.take(pid, length.map(|length| &bytes[..length]), clock::uptime_ms());
                    self.status.lock().count_message("socket", outcome);
                    Duration::ZERO
                }
                Some(Err(Errno::EAGAIN | Errno::EINTR)) => Duration::ZERO,
                _ => BETWEEN_LOOKS,
            };
            let now_ms = clock::uptime_ms();
            if !pause.is_zero() || now_ms - looked_ms >= BETWEEN_LOOKS.as_millis() as i64 * 9 / 10 {
                if stopping.wait(pause) {
                    return;
                }
                self.resolver.forget_before(looked_ms);
                self.allowances.retain(|_, own| own.at_ms >= looked_ms);
                self.complained_ms.retain(|_, at_ms| now_ms - *at_ms < BETWEEN_COMPLAINTS_MS);
                self.look_after_socket();
                looked_ms = now_ms;
            }
        }
    }

    fn look_after_socket(&mut self) {
        let path = &self.config.get().config.progress.socket;
        let is_there = |socket: &UnixDatagram| socket.local_addr().is_ok_and(|own| own.as_pathname() == Some(path));
        self.socket.take_if(|socket| !is_there(socket) || !path.exists());
        if self.socket.is_none() && !path.as_os_str().is_empty() {
            let bound = bind(path).map_err(|error| format!("{}: {error}", path.display()));
            if let Some(cause) = bound.as_ref().err().filter(|&cause| self.failure.as_ref() != Some(cause)) {
                tracing::warn!("workloads cannot report progress at {cause}; set progress.socket, to \"\" for none");
            }
            (self.failure, self.socket) = (bound.as_ref().err().cloned(), bound.ok());
        }
        self.status.lock().is_listening = Some(self.socket.is_some());
    }

    fn take(&mut self, pid: Option<u32>, bytes: Option<&[u8]>, now_ms: i64) -> &'static str {
        // The id is 0 for a sender that is outside this PID namespace.
        let Some(process) = pid.map(|pid| self.resolver.identify(pid, now_ms)) else { return "invalid" };
        let workload = &process.owner.workload;
        if workload.kind == WorkloadKind::Unknown {
            return "unknown_sender";
        }
        let full = Allowance { left: MOST_A_SECOND, at_ms: now_ms };
        let allowance = self.allowances.entry(workload.id.clone()).or_insert(full);
        let earned = (now_ms - std::mem::replace(&mut allowance.at_ms, now_ms)) as f64 * MOST_A_SECOND / 1e3;
        allowance.left = (allowance.left + earned).min(MOST_A_SECOND);
        let (outcome, cause) = if allowance.left < 1.0 {
            ("too_many", format!("it sends over {MOST_A_SECOND} a second"))
        } else {
            allowance.left -= 1.0;
            let message = bytes.map_or_else(|| Err(format!("it has over {LARGEST_BYTES} bytes")), Message::parse);
            let (source, sender) = (Source::Process(process.id), process.owner.clone());
            match message.map(|message| self.inbox.put(ProgressMessage { source, sender, uptime_ms: now_ms, message }))
            {
                Ok(true) => return "taken",
                Ok(false) => ("too_many", "too many of its reports are waiting".to_owned()),
                Err(cause) => ("invalid", cause),
            }
        };
        if self.complained_ms.len() < MOST_COMPLAINTS && !self.complained_ms.contains_key(&workload.id) {
            self.complained_ms.insert(workload.id.clone(), now_ms);
            let said: String = format!("{workload} (process {}): {cause}", process.id.pid).chars().take(400).collect();
            tracing::warn!("dropping a progress report of {}", printable(&said));
        }
        outcome
    }
}

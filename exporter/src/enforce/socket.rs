//! The two Unix sockets in the state folder: one for the launcher and one for an operator's commands. Each reads one
//! line of JSON and answers with one.
//!
//! They are separate because the launcher's socket is mounted into containers, where anyone can be root.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_service::threads;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::{JoinSet, LocalSet};

use super::commands::{Command, SHIM_QUERY};
use super::launch::LaunchHandler;
use super::link::{Event, Link};
use crate::collect::context::Context;
use crate::system::socket;

/// The launcher's socket. It has a folder of its own for containers to mount, since a mount of the socket itself
/// would not survive a restart of the exporter.
pub const LAUNCH_SOCKET: &str = "launch/launch.sock";
/// The socket for an operator's commands. It is in the spool's folder, which only its owner can enter.
pub const CONTROL_SOCKET: &str = "spool/control.sock";
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(15);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 128;

/// Connects to one of the sockets, however long its path is.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    socket::with_short_path(path, |path| UnixStream::connect(path))
}

fn bind(path: &Path, mode: u32) -> io::Result<tokio::net::UnixListener> {
    // This process holds the spool's lock, so nobody listens on a socket that is already there.
    let listener = socket::replace(path, mode, |path| UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

async fn read_request<T: DeserializeOwned>(stream: &mut tokio::net::UnixStream) -> Option<T> {
    let mut line = Vec::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES));
    tokio::time::timeout(READ_TIMEOUT, reader.read_until(b'\n', &mut line)).await.ok()?.ok()?;
    serde_json::from_slice(&line).ok()
}

async fn serve<F: Future<Output = Option<()>> + 'static>(
    listener: Option<tokio::net::UnixListener>,
    handle: impl Fn(tokio::net::UnixStream) -> F,
) {
    let Some(listener) = listener else { return };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => _ = connections.spawn_local(handle(stream)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn handle_launch(mut stream: tokio::net::UnixStream, handler: Rc<LaunchHandler>) -> Option<()> {
    let credentials = stream.peer_cred().ok()?;
    let pid = credentials.pid()?.try_into().ok()?;
    let request = read_request(&mut stream).await?;
    let response = serde_json::json!(handler.respond(pid, credentials.uid(), &request).await);
    stream.write_all(format!("{response}\n").as_bytes()).await.ok()
}

/// Hands the command and its connection to the enforcement thread, which writes the reply. A query about the shim is
/// answered here.
async fn forward_command(mut stream: tokio::net::UnixStream, link: Arc<Link>) -> Option<()> {
    let request: serde_json::Value = read_request(&mut stream).await?;
    if request == SHIM_QUERY {
        let reply = serde_json::json!(link.shims.status.lock().processes);
        return stream.write_all(format!("{reply}\n").as_bytes()).await.ok();
    }
    let command = serde_json::from_value(request).ok()?;
    let stream = stream.into_std().ok()?;
    if matches!(command, Command::Restore { .. }) {
        link.begin_restore();
    }
    if matches!(command, Command::Cap { .. }) && link.shims.has_newcomer() {
        // The cap may be meant for a program that has only just started, which the next review brings.
        let _ = tokio::time::timeout(REVIEW_TIMEOUT, link.reviewed.notified()).await;
    }
    link.send(Event::Command(command, stream));
    Some(())
}

/// Binds both sockets and starts the thread that serves them. If one cannot be bound, that is reported as a health
/// problem, and the node is still metered.
pub(super) fn open(context: &Context, state_dir: &Path, link: &Arc<Link>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listen = |name: &str, mode: u32| {
        let path = state_dir.join(name);
        let _runtime_guard = runtime.enter();
        bind(&path, mode)
            .inspect_err(|error| context.health.failed("control_sockets", &format!("{}: {error}", path.display())))
            .ok()
    };
    let launch_listener = listen(LAUNCH_SOCKET, 0o666);
    let command_listener = listen(CONTROL_SOCKET, 0o600);

    let handler = LaunchHandler::new(context, link.clone());
    let link = link.clone();
    threads::spawn("sockets", move || {
        let handler = Rc::new(handler);
        let command_link = link.clone();
        let tasks = LocalSet::new();
        tasks.spawn_local(serve(launch_listener, move |stream| handle_launch(stream, handler.clone())));
        tasks.spawn_local(serve(command_listener, move |stream| forward_command(stream, command_link.clone())));
        tasks.block_on(&runtime, link.closing.notified());
    })?;
    Ok(())
}

//! The two sockets in the state folder. Each takes one line of JSON, and answers with one.
//!
//! They are two because the launcher's is mounted into containers, where anyone can be root.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_service::threads;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::{JoinSet, LocalSet};

use super::launch::Clerk;
use super::link::{Event, Link};
use crate::collect::context::Context;

/// It has a folder of its own, since a mounted socket would not outlast the exporter's restart.
pub const LAUNCH_SOCKET: &str = "launch/launch.sock";
/// The spool's folder is its owner's alone.
pub const ORDER_SOCKET: &str = "spool/control.sock";
const LONGEST_PATH: usize = 107;
const LARGEST_BYTES: u64 = 16 << 10;
const TO_SPEAK: Duration = Duration::from_secs(2);
/// Any more wait to be accepted.
const MOST_AT_ONCE: usize = 128;

/// A socket's path is short, so a deep folder is reached through a descriptor.
fn reach<T>(path: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > LONGEST_PATH) {
        Some((folder, name)) => {
            let folder = File::open(folder)?;
            with(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        None => with(path),
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    reach(path, |path| UnixStream::connect(path))
}

fn bind(path: &Path, mode: u32) -> io::Result<tokio::net::UnixListener> {
    if let Some(folder) = path.parent().filter(|own| !own.exists()) {
        fs::create_dir(folder).and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))?;
    }
    // The spool's lock shows that any socket here is dead.
    let _ = fs::remove_file(path);
    let listener = reach(path, |path| UnixListener::bind(path))?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

async fn hear<T: DeserializeOwned>(stream: &mut tokio::net::UnixStream) -> Option<T> {
    let (mut line, mut reader) = (Vec::new(), BufReader::new(stream.take(LARGEST_BYTES)));
    tokio::time::timeout(TO_SPEAK, reader.read_until(b'\n', &mut line)).await.ok()?.ok()?;
    serde_json::from_slice(&line).ok()
}

async fn serve<F: Future<Output = Option<()>> + 'static>(
    listener: Option<tokio::net::UnixListener>,
    attend: impl Fn(tokio::net::UnixStream) -> F,
) {
    let (Some(listener), mut running) = (listener, JoinSet::new()) else { return };
    loop {
        tokio::select! {
            accepted = listener.accept(), if running.len() < MOST_AT_ONCE => match accepted {
                Ok((stream, _)) => _ = running.spawn_local(attend(stream)),
                Err(_) => tokio::time::sleep(TO_SPEAK).await,
            },
            Some(_) = running.join_next() => {}
        }
    }
}

/// The sockets are there when this returns. A node that cannot have them is still metered.
pub(super) fn open(context: &Context, state_dir: &Path, link: &Arc<Link>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let [launches, orders] = [(LAUNCH_SOCKET, 0o666), (ORDER_SOCKET, 0o600)].map(|(name, mode)| {
        let (path, _within) = (state_dir.join(name), runtime.enter());
        let failed =
            |error: &io::Error| context.health.failed("control_sockets", &format!("{}: {error}", path.display()));
        bind(&path, mode).inspect_err(failed).ok()
    });
    let (clerk, link) = (Clerk::new(context, link.clone()), link.clone());
    let attend = move || {
        let (clerk, tasks, keeper) = (Rc::new(clerk), LocalSet::new(), link.clone());
        tasks.spawn_local(serve(launches, move |mut stream| {
            let clerk = clerk.clone();
            async move {
                let (pid, question) = (stream.peer_cred().ok()?.pid()?.try_into().ok()?, hear(&mut stream).await?);
                let answer = serde_json::json!(clerk.answer(pid, &question).await);
                stream.write_all(format!("{answer}\n").as_bytes()).await.ok()
            }
        }));
        tasks.spawn_local(serve(orders, move |mut stream| {
            let keeper = keeper.clone();
            async move {
                keeper.send(Event::Order(hear(&mut stream).await?, stream.into_std().ok()?));
                Some(())
            }
        }));
        tasks.block_on(&runtime, link.closing.notified());
    };
    threads::spawn("door", attend).map(drop)
}

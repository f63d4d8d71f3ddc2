//! Answers commands on the data folder's socket while `serve` has the database.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpuledger_service::config::LiveConfig;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Uid;

use super::{DataFolder, LedgerError, Lock, execute, protocol};
use crate::ledger::Ledger;
use crate::private::is_owner_or_root;

/// A command that stalls for this long is dropped, so that it cannot hold up a stop.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

/// Stops when it is dropped, after the commands in hand have finished.
pub struct SocketServer {
    folder: DataFolder,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl SocketServer {
    pub fn start(
        folder: DataFolder,
        lock: &Lock,
        store: Arc<Ledger>,
        config: Arc<LiveConfig>,
    ) -> Result<Self, LedgerError> {
        let listener = folder.listen(lock)?;
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, path) = (stopping.clone(), folder.path().to_owned());
        let thread = thread::spawn(move || {
            let (store, config, path) = (&*store, &*config, &*path);
            thread::scope(|scope| {
                for stream in listener.incoming().take_while(|_| !stop.load(Ordering::SeqCst)) {
                    match stream {
                        Ok(stream) => drop(scope.spawn(move || serve(&stream, store, path, &config.get().text))),
                        // Out of descriptors, most likely: let some close.
                        Err(_) => thread::sleep(Duration::from_millis(100)),
                    }
                }
            });
        });
        Ok(SocketServer { folder, stopping, thread: Some(thread) })
    }
}

impl Drop for SocketServer {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // The listener notices only when it is woken. If its socket was deleted, it cannot be.
        let woken = self.folder.connect().is_ok();
        self.folder.remove_socket();
        if self.thread.take().filter(|_| woken).is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("a command on the socket had failed");
        }
    }
}

fn serve(stream: &UnixStream, store: &Ledger, folder: &Path, config: &str) {
    // The socket's mode says the same, but a volume's fsGroup or a stray chmod can change that.
    let peer = getsockopt(stream, PeerCredentials).map(|credentials| Uid::from_raw(credentials.uid()));
    if !peer.is_ok_and(is_owner_or_root) {
        return tracing::warn!("refused a command from another Unix user than the server's, or root");
    }
    let patient = stream.set_read_timeout(PATIENCE).and(stream.set_write_timeout(PATIENCE)).map_err(protocol::broken);
    let Some(received) = patient.and_then(|()| protocol::receive(stream)).transpose() else { return };
    let answer = received.and_then(|(head, tables)| {
        execute(store, folder, head.config.as_deref().unwrap_or(config), &head.actor, head.request, &tables)
    });
    if let Err(error) = protocol::answer(stream, answer) {
        tracing::warn!("cannot answer a command: {error}");
    }
}

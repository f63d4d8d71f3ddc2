//! Responds to commands on the data folder's socket while `serve` has the database.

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
use crate::file_modes::is_owner_or_root;
use crate::ledger::Ledger;

/// A command that stalls for this long is disconnected, so that it cannot hold up a stop.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The thread that listens on the socket. Dropping this stops it, after the commands in progress have finished.
pub struct SocketServer {
    folder: DataFolder,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl SocketServer {
    /// Starts listening. Each connection gets a thread of its own.
    pub fn start(
        folder: DataFolder,
        lock: &Lock,
        ledger: Arc<Ledger>,
        config: Arc<LiveConfig>,
    ) -> Result<Self, LedgerError> {
        let listener = folder.listen(lock)?;
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let path = folder.path().to_owned();
        let thread = thread::spawn(move || {
            thread::scope(|scope| {
                for stream in listener.incoming().take_while(|_| !stop.load(Ordering::SeqCst)) {
                    match stream {
                        Ok(stream) => {
                            let ledger = &ledger;
                            let config = &config;
                            let path = &path;
                            scope.spawn(move || serve(&stream, ledger, path, &config.get().text));
                        }
                        // The process is most likely out of descriptors, so this waits for some to be closed.
                        Err(_) => thread::sleep(ACCEPT_RETRY_INTERVAL),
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
        // The listener notices the flag only when a connection wakes it, which is impossible if its socket was deleted.
        let is_woken = self.folder.connect().is_ok();
        self.folder.remove_socket();
        if is_woken
            && let Some(thread) = self.thread.take()
            && thread.join().is_err()
        {
            tracing::error!("a thread that served a command on the socket had panicked");
        }
    }
}

/// Responds to the one request of a connection. `server_config` applies unless the request brings a configuration.
fn serve(stream: &UnixStream, ledger: &Ledger, folder: &Path, server_config: &str) {
    // The socket's mode has the same effect, but a volume's fsGroup or a careless chmod can change the mode.
    let peer = getsockopt(stream, PeerCredentials).map(|credentials| Uid::from_raw(credentials.uid()));
    if !peer.is_ok_and(is_owner_or_root) {
        tracing::warn!("refused a command from another Unix user than the server's, or root");
        return;
    }

    let response = match set_timeouts(stream).and_then(|()| protocol::read_request(stream)) {
        Ok(None) => return,
        Ok(Some((header, tables))) => {
            let config = header.config.as_deref().unwrap_or(server_config);
            execute(ledger, folder, config, &header.actor, header.request, &tables)
        }
        Err(error) => Err(error),
    };
    if let Err(error) = protocol::send_response(stream, response) {
        tracing::warn!("cannot answer a command: {error}");
    }
}

fn set_timeouts(stream: &UnixStream) -> Result<(), LedgerError> {
    stream.set_read_timeout(Some(IO_TIMEOUT)).map_err(protocol::connection_error)?;
    stream.set_write_timeout(Some(IO_TIMEOUT)).map_err(protocol::connection_error)
}

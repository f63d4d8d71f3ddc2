//! A listener whose clients cannot use up the descriptors that metering needs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};

pub struct SparingListener(pub TcpListener);

impl axum::serve::Listener for SparingListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    /// The kernel hands out the lowest free descriptor, so a high one means that few are left.
    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
            let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
            if stream.as_raw_fd() as u64 <= limit - (limit / 4).min(256) {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

//! A listener whose clients cannot use up the descriptors that metering needs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};

pub struct SparingListener {
    listener: TcpListener,
    highest_descriptor: u64,
}

impl SparingListener {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self { listener, highest_descriptor: limit - (limit / 4).min(256) })
    }
}

impl axum::serve::Listener for SparingListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    /// The kernel hands out the lowest free descriptor, so a high one means that few are left.
    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.listener).await;
            if stream.as_raw_fd() as u64 <= self.highest_descriptor {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

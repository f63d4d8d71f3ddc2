//! Asks the kernel which Unix user is at the other end of a loopback TCP connection, through `sock_diag(7)`.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::LazyLock;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_LISTEN};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::unistd::Uid;
use tokio::net::TcpStream;

/// The loopback interface has this index in every network namespace.
const LOOPBACK_INTERFACE: u32 = 1;
/// With this, the kernel finds a socket by its addresses alone.
const NO_COOKIE: [u8; 8] = [0xff; 8];

/// The one uid that the kernel shows for all the users whom this user namespace does not map. `None` if it maps all.
static UNMAPPED_UID: LazyLock<Option<u32>> = LazyLock::new(|| {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if map.split_whitespace().eq(["0", "0", "4294967295"]) {
        return None;
    }
    let configured = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
    Some(configured.trim().parse().unwrap_or(65_534))
});

/// Returns the user who created the client's socket. An error says why that is unknown.
pub(crate) fn peer_user(stream: &TcpStream) -> io::Result<Uid> {
    let client = stream.peer_addr()?;
    let server = stream.local_addr()?;
    if !client.ip().to_canonical().is_loopback() {
        return Err(io::Error::other("it does not come from a loopback address"));
    }
    let socket = find_socket(client, server)?;
    // A socket that has been closed has no inode, and may show uid 0. Once it is gone, the kernel answers with any
    // socket that listens on its port.
    if socket.inode == 0 || socket.state == TCP_LISTEN {
        return Err(io::Error::other("the client has closed it"));
    }
    // This fails after a reset, when another user's new connection may have taken the same two addresses.
    stream.peer_addr()?;
    if Some(socket.uid) == *UNMAPPED_UID {
        return Err(io::Error::other("its user is outside the server's user namespace"));
    }
    Ok(Uid::from_raw(socket.uid))
}

fn find_socket(source: SocketAddr, destination: SocketAddr) -> io::Result<InetResponseHeader> {
    // The kernel files a connection between IPv4-mapped addresses under IPv4.
    let socket_id = SocketId {
        source_address: source.ip().to_canonical(),
        source_port: source.port(),
        destination_address: destination.ip().to_canonical(),
        destination_port: destination.port(),
        interface_id: LOOPBACK_INTERFACE,
        cookie: NO_COOKIE,
    };
    let request = InetRequest {
        family: if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id,
    };
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST;
    let mut message = NetlinkMessage::new(header, SockDiagMessage::InetRequest(request).into());
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let netlink = Socket::new(NETLINK_SOCK_DIAG)?;
    netlink.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    // The kernel has answered by the time that `send` returns.
    netlink.set_non_blocking(true)?;
    netlink.send(&bytes, 0)?;
    let (answer, _) = netlink.recv_from_full()?;
    match NetlinkMessage::<SockDiagMessage>::deserialize(&answer).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => Ok(response.header),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    /// Returns the client's end and the server's end of a new connection.
    async fn connection(listen_on: &str, connect_to: &str) -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind((listen_on, 0)).await.unwrap();
        let client = TcpStream::connect((connect_to, listener.local_addr().unwrap().port())).await.unwrap();
        (client, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn an_open_connection_has_its_user_also_with_ipv4_mapped_addresses() {
        let plain = "127.0.0.1";
        let mapped = "::ffff:127.0.0.1";
        for (listen_on, connect_to) in [(plain, plain), ("127.0.0.2", "127.0.0.2"), (plain, mapped), (mapped, plain)] {
            let (_client, server) = connection(listen_on, connect_to).await;
            assert_eq!(peer_user(&server).unwrap(), Uid::effective(), "{connect_to} to {listen_on}");
        }
    }

    #[tokio::test]
    async fn a_connection_that_was_closed_or_reset_has_no_user() {
        for is_reset in [false, true] {
            let (client, mut server) = connection("127.0.0.1", "127.0.0.1").await;
            if is_reset {
                client.set_zero_linger().unwrap();
            }
            drop(client);
            assert_eq!(server.read(&mut [0]).await.is_err(), is_reset);
            assert!(peer_user(&server).is_err());
        }
    }
}

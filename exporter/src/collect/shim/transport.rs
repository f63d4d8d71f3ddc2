//! Sends and receives the shim's messages with their pages. No call here blocks.

#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use gpuledger_shim_pages::messages::{self, Message};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const MESSAGE_BYTES: usize = messages::WORDS * size_of::<u64>();
const MAX_PAGES: usize = 2;
const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// A socket that can be waited for.
pub(super) type Socket = AsyncFd<Arc<OwnedFd>>;

/// What a client has sent.
pub(super) enum Received {
    Message(Message, Vec<OwnedFd>),
    OtherVersion,
    Invalid,
    HangUp,
}

/// The control message that carries pages. The kernel closes any descriptors that do not fit in it.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [RawFd; MAX_PAGES],
}

fn open() -> io::Result<OwnedFd> {
    Ok(socket::socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None)?)
}

pub(super) fn bind(path: &Path) -> io::Result<OwnedFd> {
    let listener = open()?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

pub(super) fn connect(path: &Path) -> io::Result<OwnedFd> {
    let connection = open()?;
    socket::connect(connection.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(connection)
}

pub(super) fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    Ok(socket::accept4(listener, FLAGS)?)
}

/// Registers the socket with this thread's runtime.
pub(super) fn watch(socket: Arc<OwnedFd>) -> io::Result<Socket> {
    // SAFETY: the result shares in owning the descriptor, which therefore stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

/// Receives one message. nix's `recvmsg` hides the descriptors of a message that had too many, which would leak them.
pub(super) fn receive(connection: &OwnedFd) -> io::Result<Received> {
    let mut words = [0_u64; messages::WORDS];
    let mut part = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: MESSAGE_BYTES };
    // SAFETY: both are C structures of integers and pointers, for which zero is valid.
    let (mut header, mut rights) = unsafe { std::mem::zeroed::<(libc::msghdr, Rights)>() };
    header.msg_iov = &raw mut part;
    header.msg_iovlen = 1;
    header.msg_control = (&raw mut rights).cast();
    header.msg_controllen = size_of::<Rights>();
    // SAFETY: the header points at buffers of the lengths that it gives, and they outlive the call.
    let length = Errno::result(unsafe { libc::recvmsg(connection.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) })?;

    let mut pages = Vec::new();
    if rights.header.cmsg_level == libc::SOL_SOCKET && rights.header.cmsg_type == libc::SCM_RIGHTS {
        let count = (rights.header.cmsg_len - size_of::<libc::cmsghdr>()) / size_of::<RawFd>();
        for &descriptor in &rights.descriptors[..count] {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            pages.push(unsafe { OwnedFd::from_raw_fd(descriptor) });
        }
    }

    let is_whole = length as usize == MESSAGE_BYTES && header.msg_flags & (libc::MSG_TRUNC | libc::MSG_CTRUNC) == 0;
    Ok(match Message::decode(words) {
        _ if length == 0 => Received::HangUp,
        _ if words[0] != messages::VERSION => Received::OtherVersion,
        Some(message) if is_whole => Received::Message(message, pages),
        _ => Received::Invalid,
    })
}

/// Sends a message with one page.
pub(super) fn send(connection: &OwnedFd, message: Message, page: BorrowedFd) -> io::Result<()> {
    let bytes = message.encode().map(u64::to_ne_bytes);
    let parts = [IoSlice::new(bytes.as_flattened())];
    let rights = [ControlMessage::ScmRights(&[page.as_raw_fd()])];
    socket::sendmsg::<()>(connection.as_raw_fd(), &parts, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Returns whether the peer is still open and has not read all that was sent to it.
pub(super) fn has_unread(connection: &OwnedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one integer.
    let result = unsafe { libc::ioctl(connection.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    result == 0 && bytes > 0
}

//! The connection to the exporter. Nothing here blocks or raises SIGPIPE.

use core::ffi::{CStr, c_int};

use gpuledger_shim_pages::messages::{self, Message};

use super::descriptor::Descriptor;
use super::{AT_FDCWD, Call, c_string};

const AF_UNIX: u16 = 1;
const SOCK_SEQPACKET: usize = 5;
const O_NONBLOCK: usize = 0o4000;
const O_CLOEXEC: usize = 0o2000000;
const O_PATH: usize = 0o10000000;
const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const MSG_NOSIGNAL: usize = 0x4000;
const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;
const EAGAIN: c_int = 11;

type Words = [u64; messages::WORDS];

/// `struct sockaddr_un`.
#[repr(C)]
struct Address {
    family: u16,
    path: [u8; 108],
}

/// `struct cmsghdr`, with room for two descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    numbers: [c_int; 2],
}

impl Rights {
    const HEADER_BYTES: usize = core::mem::offset_of!(Rights, numbers);

    fn new(numbers: [c_int; 2], count: usize) -> Rights {
        let length = Rights::HEADER_BYTES + count * size_of::<c_int>();
        Rights { length, level: SOL_SOCKET, kind: SCM_RIGHTS, numbers }
    }
}

/// What came of a look at the socket.
pub enum Received {
    Nothing,
    /// The message is `None` if it makes no sense.
    Message(Option<Message>, Option<Descriptor>),
    Closed,
}

pub struct Socket(Descriptor);

/// Returns the path under which /proc shows a descriptor.
fn path_of(number: usize) -> Option<[u8; 108]> {
    const FOLDER: &[u8] = b"/proc/self/fd/";
    let mut path = c_string(FOLDER)?;
    let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
    let mut rest = number;
    for place in path.get_mut(FOLDER.len()..FOLDER.len() + digits)?.iter_mut().rev() {
        *place = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    Some(path)
}

impl Socket {
    pub fn connect(path: &CStr) -> Option<Socket> {
        if let Some(path) = c_string(path.to_bytes()) {
            return Socket::connect_to(path);
        }
        // The path does not fit in an address, but a descriptor's name does.
        // SAFETY: The path is a C string.
        let number = unsafe { Call::OPENAT.make([AT_FDCWD as usize, path.as_ptr() as usize, O_PATH | O_CLOEXEC]) };
        let file = Descriptor::new(number.ok()?)?;
        Socket::connect_to(path_of(file.number()?)?)
    }

    fn connect_to(path: [u8; 108]) -> Option<Socket> {
        // SAFETY: No pointer is passed.
        let number = unsafe { Call::SOCKET.make([AF_UNIX.into(), SOCK_SEQPACKET | O_NONBLOCK | O_CLOEXEC]) }.ok()?;
        let socket = Descriptor::new(number)?;
        let address = Address { family: AF_UNIX, path };
        // SAFETY: The address has the size that is given.
        unsafe { Call::CONNECT.make([socket.number()?, &raw const address as usize, size_of::<Address>()]) }.ok()?;
        Some(Socket(socket))
    }

    /// Sends a message with one page or two.
    pub fn send(&self, message: Message, first: &Descriptor, second: Option<&Descriptor>) -> Option<()> {
        let second = second.and_then(Descriptor::number);
        let numbers = [first.number()? as c_int, second.unwrap_or(0) as c_int];
        let mut rights = Rights::new(numbers, 1 + usize::from(second.is_some()));
        self.transfer(Call::SENDMSG, &mut message.encode(), &mut rights, MSG_NOSIGNAL)?.ok().map(drop)
    }

    pub fn receive(&self) -> Received {
        let mut words = [0; messages::WORDS];
        let mut rights = Rights::new([0; 2], 0);
        let length = match self.transfer(Call::RECVMSG, &mut words, &mut rights, MSG_CMSG_CLOEXEC) {
            Some(Err(EAGAIN)) => return Received::Nothing,
            Some(Ok(length)) => length,
            Some(Err(_)) | None => return Received::Closed,
        };

        let has_rights = (rights.level, rights.kind) == (SOL_SOCKET, SCM_RIGHTS);
        let count =
            if has_rights { rights.length.saturating_sub(Rights::HEADER_BYTES) / size_of::<c_int>() } else { 0 };
        let take = |index: usize, number: c_int| if index < count { Descriptor::new(number as usize) } else { None };
        let page = take(0, rights.numbers[0]);
        drop(take(1, rights.numbers[1]));
        if length == 0 {
            return Received::Closed;
        }
        Received::Message(Message::decode(words).filter(|_| length == size_of::<Words>()), page)
    }

    /// Calls `sendmsg` or `recvmsg`, unless the program has closed the socket.
    fn transfer(
        &self,
        call: Call,
        words: &mut Words,
        rights: &mut Rights,
        flags: usize,
    ) -> Option<Result<usize, c_int>> {
        let vector = [words.as_mut_ptr() as usize, size_of::<Words>()];
        let mut header = [0, 0, vector.as_ptr() as usize, 1, &raw mut *rights as usize, size_of::<Rights>(), 0];
        // SAFETY: The header is a `struct msghdr` with no name, and all that it points at outlives the call.
        Some(unsafe { call.make([self.0.number()?, header.as_mut_ptr() as usize, flags]) })
    }
}

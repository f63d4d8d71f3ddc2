//! The messages on the shim's socket, which is a Unix socket of the type `SOCK_SEQPACKET`.
//!
//! Each message is [`WORDS`] words: [`VERSION`], its kind, and up to four arguments. Pages travel with it as file
//! descriptors. No message names its sender, since the kernel's credentials do that. When the connection closes, the
//! shim drops every limit at once.

/// The environment variable that gives the shim the path of the socket.
pub const SOCKET_VARIABLE: &str = "GPULEDGER_SHIM_SOCKET";
/// The socket's path under the exporter's state folder.
pub const SOCKET: &str = "launch/shim.sock";
/// The name under which the shim finds the real driver, beside itself.
pub const DRIVER_ALIAS: &str = "libgpuledger-driver.so.1";

/// The version of the messages and of all pages. A shim and an exporter of different versions ignore each other.
pub const VERSION: u64 = 1;
/// The size of a message, in words.
pub const WORDS: usize = 6;
/// A process gives way to at most this many others.
pub const MAX_VICTIMS: usize = 8;

/// One message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// The shim's first message. It carries the counter page, and then the presence page if the kernel can seal one.
    Hello {
        /// What `cuDeviceGetUuid` gave. It is all zeros if the shim could not learn its device.
        device: [u8; 16],
        /// Whether an earlier exporter has been given this page, and so may have counted its launches.
        is_repeat: bool,
    },
    /// The exporter's answer, which carries the control page.
    Welcome,
    /// The exporter gives the shim a neighbour's presence page. It replaces whichever page was in that slot.
    Victim { slot: usize },
}

impl Message {
    pub fn encode(self) -> [u64; WORDS] {
        match self {
            Message::Hello { device, is_repeat } => {
                let device = u128::from_be_bytes(device);
                [VERSION, 1, (device >> 64) as u64, device as u64, is_repeat.into(), 0]
            }
            Message::Welcome => [VERSION, 2, 0, 0, 0, 0],
            Message::Victim { slot } => [VERSION, 3, slot as u64, 0, 0, 0],
        }
    }

    /// Returns the message, unless it is of another version or makes no sense.
    pub fn decode(words: [u64; WORDS]) -> Option<Message> {
        match words {
            [VERSION, 1, high, low, is_repeat, _] => {
                let device = (u128::from(high) << 64 | u128::from(low)).to_be_bytes();
                Some(Message::Hello { device, is_repeat: is_repeat != 0 })
            }
            [VERSION, 2, ..] => Some(Message::Welcome),
            [VERSION, 3, slot, ..] if slot < MAX_VICTIMS as u64 => Some(Message::Victim { slot: slot as usize }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_as_it_was_written() {
        let device = core::array::from_fn(|index| 0xf0 + index as u8);
        let hellos = [true, false].map(|is_repeat| Message::Hello { device, is_repeat });
        for message in hellos.into_iter().chain([Message::Welcome, Message::Victim { slot: MAX_VICTIMS - 1 }]) {
            assert_eq!(Message::decode(message.encode()), Some(message));
        }
    }

    #[test]
    fn a_message_of_another_version_or_kind_or_for_no_slot_is_refused() {
        assert_eq!(Message::decode([VERSION + 1, 2, 0, 0, 0, 0]), None);
        assert_eq!(Message::decode([VERSION, 4, 0, 0, 0, 0]), None);
        assert_eq!(Message::decode(Message::Victim { slot: MAX_VICTIMS }.encode()), None);
    }
}

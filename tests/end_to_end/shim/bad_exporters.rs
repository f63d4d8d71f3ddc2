//! Runs a program beside no exporter, and beside a fake one that gives the shim bad messages and pages.

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;

use gpuledger_shim_pages::control::{self, Limit, LimitKind, Order};
use gpuledger_shim_pages::messages::{self, Message};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::time::ClockId;

use super::*;

/// A program that runs through the shim, and the exporter's end of its connection.
struct Connection {
    node: ShimNode,
    pid: u32,
    socket: OwnedFd,
}

fn listen(node: &ShimNode) -> UnixListener {
    let path = node.rig.path("state").join(messages::SOCKET);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).unwrap();
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(&path).unwrap()).unwrap();
    socket::listen(&listener, Backlog::new(1).unwrap()).unwrap();
    listener.into()
}

impl Connection {
    fn open() -> Connection {
        let mut node = ShimNode::new("enforce");
        let listener = listen(&node);
        let pid = node.start("speech", &workload("trainer -k 5"));
        let (socket, _) = eventually("the shim to connect", || listener.accept().ok());
        Connection { node, pid, socket: socket.into() }
    }

    fn send(&self, words: &[u64], page: &File) {
        let pages = [page.as_raw_fd()];
        let rights = [ControlMessage::ScmRights(&pages)];
        let bytes = to_bytes(words);
        socket::sendmsg::<()>(self.socket.as_raw_fd(), &[IoSlice::new(&bytes)], &rights, MsgFlags::empty(), None)
            .unwrap();
    }

    /// Gives the shim a control page with this order, and returns the page.
    fn welcome(&self, order: &Order) -> File {
        let page = sealed(new_page(&order.encode()));
        self.send(&Message::Welcome.encode(), &page);
        page
    }

    fn wait_for_share(&mut self, range: Range<f64>) {
        self.node.wait_for_share(self.pid, SPAN, range);
    }

    /// Leaves the shim time to act on what it was sent, and asserts that the program then runs freely to its end.
    fn assert_unharmed(mut self) {
        std::thread::sleep(SPAN / 2);
        self.wait_for_share(FREE);
        self.node.finish(self.pid);
    }
}

fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn new_page(words: &[u64]) -> File {
    let page = File::from(memfd_create("page", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING).unwrap());
    page.write_all_at(&to_bytes(words), 0).unwrap();
    page
}

fn sealed(page: File) -> File {
    fcntl(&page, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW)).unwrap();
    page
}

fn uptime_ns() -> u64 {
    Duration::from(ClockId::CLOCK_BOOTTIME.now().unwrap()).as_nanos() as u64
}

/// Returns an order for 30% of the time, which outlasts any test.
fn order(kind: LimitKind, victims: u8) -> Order {
    let limit =
        Limit { kind, share: 300_000, period_ns: 100_000_000, seed: 0, in_flight_ns: 2_000_000, victims, rest_ns: 0 };
    let valid_until_ns = uptime_ns() + 300_000_000_000;
    Order { valid_until_ns, tick_ns: 10_000_000, is_forced: false, probe_ns: 0..0, limit: Some(limit) }
}

#[test]
fn a_program_runs_freely_with_no_exporter_and_is_counted_by_one_that_starts_later() {
    let mut node = ShimNode::new("enforce");
    let pid = node.start("speech", &workload("trainer"));
    node.wait_for_share(pid, SPAN / 2, FREE);
    let exporter = node.start_exporter();
    exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 0.0);
    ShimNode::assert_counted(&exporter, &SPEECH, node.finish(pid));
}

#[test]
fn a_limit_ends_when_its_page_is_damaged_or_out_of_date_or_its_exporter_hangs_up() {
    side_by_side(["one bit", "ones", "zeros", "no share", "no period", "expired", "hung up"], |fault| {
        let mut connection = Connection::open();
        let good = order(LimitKind::DutyCycle, 0);
        let page = connection.welcome(&good);
        connection.wait_for_share(CAPPED);

        let limit = good.limit.unwrap();
        let mut words = good.encode();
        match fault {
            "one bit" => words[7] ^= 1,
            "ones" => words = [u64::MAX; control::WORDS],
            "zeros" => words = [0; control::WORDS],
            "no share" => words = Order { limit: Some(Limit { share: 0, ..limit }), ..good }.encode(),
            "no period" => words = Order { limit: Some(Limit { period_ns: 0, ..limit }), ..good }.encode(),
            "expired" => words = Order { valid_until_ns: uptime_ns(), ..good }.encode(),
            _ => socket::shutdown(connection.socket.as_raw_fd(), socket::Shutdown::Both).unwrap(),
        }
        page.write_all_at(&to_bytes(&words), 0).unwrap();
        connection.assert_unharmed();
    });
}

#[test]
fn a_bad_welcome_or_a_page_that_could_shrink_is_ignored() {
    side_by_side(["silence", "another version", "half a message", "empty page", "page that shrinks"], |fault| {
        let connection = Connection::open();
        let mut welcome = Message::Welcome.encode();
        let words = order(LimitKind::DutyCycle, 0).encode();
        match fault {
            "silence" => {}
            "another version" => {
                welcome[0] += 1;
                connection.send(&welcome, &sealed(new_page(&words)));
            }
            "half a message" => connection.send(&welcome[..1], &sealed(new_page(&words))),
            "empty page" => connection.send(&welcome, &sealed(new_page(&[]))),
            _ => {
                let page = new_page(&words);
                connection.send(&welcome, &page);
                std::thread::sleep(SPAN / 2);
                page.set_len(0).unwrap();
            }
        }
        connection.assert_unharmed();
    });
}

#[test]
fn a_victim_that_claims_to_be_busy_for_ever_holds_nobody() {
    let mut connection = Connection::open();
    connection.welcome(&order(LimitKind::Gate, 1));
    let presence = sealed(new_page(&[0]));
    connection.send(&Message::Victim { slot: 0 }.encode(), &presence);

    // While the page is kept up as a living victim's would be, the gate closes.
    std::thread::scope(|scope| {
        let measurement = scope.spawn(|| connection.wait_for_share(0.15..0.4));
        while !measurement.is_finished() {
            presence.write_all_at(&to_bytes(&[uptime_ns() + 90_000_000]), 0).unwrap();
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    presence.write_all_at(&to_bytes(&[u64::MAX]), 0).unwrap();
    connection.assert_unharmed();
}

#[test]
fn an_order_to_hold_for_ever_delays_each_launch_only_for_a_while() {
    let mut connection = Connection::open();
    let endless = Order { valid_until_ns: u64::MAX, probe_ns: 0..u64::MAX, ..order(LimitKind::DutyCycle, 0) };
    connection.welcome(&endless);
    connection.wait_for_share(0.0..0.01);
    connection.node.wait_for_launches(connection.pid, 1);
    drop(connection.socket);
    connection.node.finish(connection.pid);
}

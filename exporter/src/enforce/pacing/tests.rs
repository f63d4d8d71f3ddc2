//! What connected shims find on their control pages.

use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use gpuledger_model::finding::control::Pause;
use gpuledger_model::time::Timestamp;
use gpuledger_node::control::{PaceKind, PaceLimit};
use gpuledger_shim_pages::control::LimitKind;
use gpuledger_shim_pages::messages::Message;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};

use super::*;
use crate::collect::shim::tests::{DEVICE, Exporter, Shim, receive};

fn process(pid: u32) -> ProcessId {
    ProcessId { start_ticks: Some(1), pid }
}

/// Connects four shims, which stand for the processes 0 to 3. The last lets others write to its presence page.
fn start() -> (Exporter, Link, [Shim; 4]) {
    let exporter = Exporter::start();
    let sealed = SealFlag::F_SEAL_FUTURE_WRITE;
    let shims = [sealed, sealed, sealed, SealFlag::empty()].map(|seals| exporter.add_shim(seals));
    exporter.clients.with_connected(|clients| {
        for (client, pid) in clients.iter_mut().zip(0..) {
            client.identity.process = process(pid);
        }
    });
    let link = Link::new(mpsc::channel().0, exporter.clients.clone(), Timestamp(0));
    (exporter, link, shims)
}

/// Orders process 0 to give way to these others.
fn gate(link: &Link, victims: &[u32]) {
    let victims = victims.iter().copied().map(process).collect();
    let kind = PaceKind::Gate;
    let limit = PaceLimit { kind, share: 0.2, period_ms: 100, seed: 0, in_flight_us: 1_000, victims, rest_us: 1_000 };
    let order = PaceOrder { process: process(0), device: DEVICE.into(), probe_us: None, limit: Some(limit) };
    apply(link, &[order], &Config::default());
}

fn limit(shim: &Shim) -> Option<(LimitKind, u8)> {
    shim.order().limit.map(|limit| (limit.kind, limit.victims))
}

#[test]
fn a_gate_needs_a_sealed_presence_page_of_each_victim_and_each_is_sent_once() {
    let (_exporter, link, shims) = start();
    for (victims, expected) in [
        (&[1][..], (LimitKind::Gate, 0b01)),
        (&[2, 1], (LimitKind::Gate, 0b11)),
        (&[2], (LimitKind::Gate, 0b10)),
        (&[2, 3], (LimitKind::DutyCycle, 0)),
        (&[99], (LimitKind::DutyCycle, 0)),
        (&[], (LimitKind::DutyCycle, 0)),
    ] {
        gate(&link, victims);
        assert_eq!(shims.each_ref().map(limit), [Some(expected), None, None, None], "{victims:?}");
    }

    fcntl(&shims[0].connection, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let sent: Vec<_> = std::iter::from_fn(|| receive(&shims[0].connection)).collect();
    assert!(sent.iter().map(|(message, _)| *message).eq([0, 1].map(|slot| Message::Victim { slot })));
    assert!(sent.iter().all(|(_, page)| page.write_at(&[1], 0).is_err()));

    apply(&link, &[], &Config::default());
    assert_eq!(limit(&shims[0]), None);
}

#[test]
fn a_pause_or_a_restore_frees_every_shim_without_the_enforcement_thread_and_outlasts_its_older_orders() {
    let pause =
        |link: &Link| link.set_pause(Some(Pause { since: Timestamp(0), reason: String::new(), restart_ordered: None }));
    for free in [pause, Link::begin_restore] {
        let (_exporter, link, shims) = start();
        gate(&link, &[1]);
        assert!(limit(&shims[0]).is_some());
        free(&link);
        assert_eq!(shims[0].order(), free_order(&Config::default()));
        gate(&link, &[1]);
        assert_eq!(limit(&shims[0]), None);
    }
}

#[test]
fn a_report_has_the_holds_of_its_own_page() {
    let (exporter, link, _shims) = start();
    let order = PaceOrder { process: process(1), device: DEVICE.into(), probe_us: Some(0..i64::MAX), limit: None };
    let before_us = clock::uptime_ms() * 1_000;
    apply(&link, &[order], &Config::default());
    let until_ms = clock::uptime_ms() + 2;

    let reports = exporter.clients.take_reports(until_ms);
    assert_eq!(Vec::from_iter(reports.iter().map(|report| report.holds.len())), [0, 1, 0, 0]);
    assert!(reports[1].holds[0].start >= before_us && reports[1].holds[0].end == until_ms * 1_000);
}

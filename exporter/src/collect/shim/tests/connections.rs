//! What the listener makes of clients, good and bad.

use std::os::unix::fs::PermissionsExt;

use gpuledger_model::workload::WorkloadKind;
use gpuledger_shim_pages::counters::{FLAGS, LAUNCHES, WORDS, flags};

use super::*;
use crate::collect::shim::quota::{ACCOUNT_DIVISOR, reserve_descriptors};
use crate::collect::shim::{ProcessState, free_order, is_served};

fn counts(exporter: &Exporter) -> Vec<(u64, bool)> {
    exporter.reports().iter().map(|report| (report.launches, report.is_last)).collect()
}

fn wait_for_hang_up(exporter: &Exporter) {
    eventually(|| exporter.clients.states(|_| true).is_empty());
}

#[test]
fn every_launch_is_counted_once_across_a_hang_up_and_a_repeat() {
    let exporter = Exporter::start();
    let counters = page(WORDS, FIXED_SIZE);
    set_word(&counters, LAUNCHES, 5);
    let shim = exporter.greet(HELLO, &[&counters]);
    let report = exporter.reports().remove(0);
    assert_eq!((report.process.pid, &*report.device, report.launches), (std::process::id(), DEVICE, 5));
    assert_eq!(counts(&exporter), [(0, false)]);

    set_word(&counters, LAUNCHES, 12);
    drop(shim);
    wait_for_hang_up(&exporter);
    set_word(&counters, LAUNCHES, 100);
    let _shim = exporter.greet(Message::Hello { device: [7; 16], is_repeat: true }, &[&counters]);
    set_word(&counters, LAUNCHES, 103);
    assert_eq!(counts(&exporter), [(7, true), (3, false)]);
}

#[test]
fn a_program_that_is_gone_before_it_is_looked_up_is_counted_for_its_user() {
    let empty = tempfile::tempdir().unwrap();
    let exporter = Exporter::with_proc_root(empty.path().to_str().unwrap());
    let counters = page(WORDS, FIXED_SIZE);
    set_word(&counters, LAUNCHES, 9);
    set_word(&counters, layout::MIX, 9);
    send(&exporter.connect(), &HELLO.encode(), &[&counters]);
    eventually(|| exporter.count("accepted") == 1);
    wait_for_hang_up(&exporter);

    let report = exporter.reports().remove(0);
    let workload = &report.sender.workload;
    assert_eq!((workload.kind, &workload.id), (WorkloadKind::User, &nix::unistd::geteuid().to_string()));
    assert_eq!((report.launches, report.mix.len(), report.is_last), (9, 0, true));
}

#[test]
fn anyone_may_connect_and_gets_a_control_page_that_holds_nothing_and_cannot_be_changed() {
    let exporter = Exporter::start();
    let mode = exporter.folder.path().join(SOCKET).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o666);
    let shim = exporter.add_shim(SealFlag::empty());
    assert_eq!(shim.order(), free_order(&Config::default()));
    assert!(shim.control.write_at(&[1], 0).is_err() && shim.control.set_len(0).is_err());
    assert!(is_served(exporter.folder.path()) && !is_served(&exporter.folder.path().join("other")));
}

#[test]
fn a_bad_greeting_is_refused_and_its_files_are_closed() {
    let exporter = Exporter::start();
    let good = page(WORDS, FIXED_SIZE);
    let plain_file = tempfile::tempfile().unwrap();
    plain_file.set_len(WORDS as u64 * 8).unwrap();
    let hello = HELLO.encode();
    let cases: [(&[u64], &[&File], &str); 11] = [
        (&hello, &[], "bad_page"),
        (&hello, &[&page(WORDS, SealFlag::empty())], "bad_page"),
        (&hello, &[&page(WORDS, SealFlag::F_SEAL_GROW)], "bad_page"),
        (&hello, &[&page(WORDS - 1, FIXED_SIZE)], "bad_page"),
        (&hello, &[&page(1 << 30, FIXED_SIZE)], "bad_page"),
        (&hello, &[&plain_file], "bad_page"),
        (&hello, &[&good; 100], "invalid"),
        (&hello[..3], &[&good], "invalid"),
        (&hello.repeat(100), &[&good], "invalid"),
        (&Message::Welcome.encode(), &[&good], "invalid"),
        (&[2, 1], &[&good], "other_version"),
    ];
    for (words, pages, outcome) in cases {
        let before = exporter.count(outcome);
        let connection = exporter.connect();
        send(&connection, words, pages);
        assert!(receive(&connection).is_none());
        assert_eq!(exporter.count(outcome), before + 1, "{words:?} with {pages:?}");
    }
    assert!(exporter.reports().is_empty());
    assert_eq!(Vec::from_iter(exporter.clients.refusals().into_values()), [ProcessState::OtherVersion]);

    // The pipe ends only once the exporter has closed every copy of it, those that did not fit included.
    let (mut reader, writer) = std::io::pipe().unwrap();
    send(&exporter.connect(), &hello, &[&File::from(OwnedFd::from(writer)); 5]);
    assert_eq!(std::io::Read::read(&mut reader, &mut [0]).unwrap(), 0);
}

#[test]
fn silent_connections_beyond_an_accounts_share_are_closed_and_delay_no_client() {
    let exporter = Exporter::start();
    let _shim = exporter.add_shim(SealFlag::empty());
    let share = reserve_descriptors().unwrap() / ACCOUNT_DIVISOR;
    let flood: Vec<_> = (0..share).map(|_| exporter.connect()).collect();
    assert!(receive(&flood[share - 1]).is_none());
    assert_eq!(exporter.count("too_many"), 1);
    assert_eq!(counts(&exporter), [(0, false)]);
}

#[test]
fn flags_and_faults_decide_the_state_and_whether_a_process_can_be_paced() {
    let exporter = Exporter::start();
    let counters = page(WORDS, FIXED_SIZE);
    let _shim = exporter.greet(HELLO, &[&counters]);
    let state = |is_known| exporter.clients.states(|_| is_known).into_values().next().unwrap();
    for (flags, expected, is_paceable) in [
        (flags::SEVERAL_GPUS, ProcessState::SeveralGpus, false),
        (flags::NCCL | flags::SEVERAL_GPUS, ProcessState::Nccl, false),
        (flags::NO_QUERIES, ProcessState::NoQueries, true),
        (flags::NO_TIMING, ProcessState::NoTiming, true),
        (flags::NO_THREAD, ProcessState::NoThread, false),
        (flags::BAD_CONTROL_PAGE, ProcessState::BadPage, false),
        (0, ProcessState::Connected, true),
    ] {
        set_word(&counters, FLAGS, flags);
        assert_eq!((exporter.reports()[0].is_paceable, state(true)), (is_paceable, expected));
    }
    assert_eq!(state(false), ProcessState::UnknownDevice);

    let forced = Order { is_forced: true, ..free_order(&Config::default()) };
    exporter.clients.with_connected(|clients| clients[0].give_order(forced));
    set_word(&counters, FLAGS, flags::NCCL);
    assert_eq!((exporter.reports()[0].is_paceable, state(true)), (true, ProcessState::Connected));

    set_word(&counters, LAUNCHES, u64::MAX);
    assert_eq!((exporter.reports().len(), state(true)), (0, ProcessState::BadPage));
}

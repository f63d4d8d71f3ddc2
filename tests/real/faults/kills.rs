//! Kills both programs with SIGKILL again and again, under load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use gpuledger_tests::Daemon;
use gpuledger_tests::batches::{batch_body, deliver, minute_span};

use super::*;

const ROUNDS: u64 = 200;
const SENDERS: u8 = 4;
const GPUS_PER_SENDER: usize = 8;

/// Sets a flag when it is dropped, so that the senders also stop when the test panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Sends one minute after another until `done`, and returns how many were acknowledged.
///
/// Unlike an exporter, it never sends an acknowledged batch again, so nothing would hide a loss.
fn send_minutes(url: &str, sender: u8, done: &AtomicBool, receipts: &AtomicU64) -> u64 {
    let mut acknowledged = 0;
    loop {
        let spans =
            (0..GPUS_PER_SENDER).map(|gpu| minute_span(&format!("load-{sender}-{gpu}"), "load", acknowledged as i64));
        let body = batch_body(&spans.collect::<Vec<_>>());
        let mut attempts_since_done = 0;
        while deliver(url, sender, acknowledged + 1, body.clone()).is_none_or(|(status, _)| status != 200) {
            attempts_since_done += u32::from(done.load(Ordering::Relaxed));
            assert!(attempts_since_done < 100, "the last batch is not taken");
            sleep(Duration::from_millis(20));
        }
        acknowledged += 1;
        receipts.fetch_add(1, Ordering::Relaxed);
        if done.load(Ordering::Relaxed) {
            return acknowledged;
        }
    }
}

#[test]
fn two_hundred_kills_of_each_side_lose_nothing_and_double_nothing() {
    let rig = busy_node();
    let done = &AtomicBool::new(false);
    let receipts = &AtomicU64::new(0);
    rig.replace_in_config("interval = '150ms'", "interval = '40ms'");
    let first = rig.start_aggregator();
    let began = Instant::now();
    let address = first.address.clone();
    let url = first.url();
    let serve = || Daemon::start(&mut rig.gpuledger(&["serve", "--listen", &address]));
    let exporter = rig.start_exporter("state", Some(&url));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 1.0);
    let metering = Instant::now();

    let (minutes, at_least, aggregator) = scope(|scope| {
        let url = &url;
        let set_done = SetOnDrop(done);
        let senders: Vec<_> =
            (0..SENDERS).map(|sender| scope.spawn(move || send_minutes(url, sender, done, receipts))).collect();
        let mut running = [first, exporter];
        for round in 0..ROUNDS {
            // However slow the machine, every other kill falls among commits that follow an acknowledged one.
            let before = receipts.load(Ordering::Relaxed);
            eventually("a receipt", || (round % 4 < 2 || receipts.load(Ordering::Relaxed) > before).then_some(()));
            // The waits spread the kills over the starts, the flushes and the commits.
            running.rotate_left(round as usize % 2);
            for (daemon, wait_ms) in running.into_iter().zip([round * 37 % 300, round * 13 % 60]) {
                sleep(Duration::from_millis(wait_ms));
                drop(daemon);
            }
            running = [serve(), rig.start_exporter("state", Some(url))];
        }
        drop(set_done);
        let minutes: Vec<u64> = senders.into_iter().map(|sender| sender.join().unwrap()).collect();
        let [aggregator, exporter] = running;
        let at_least = metering.elapsed();
        exporter.wait_for_metric(HELD, &[("basis", "measured")], 1.0);
        drain(&rig, &exporter);
        exporter.stop();
        (minutes, at_least, aggregator)
    });
    let at_most = began.elapsed();
    drop(aggregator);

    let verdict = verify(&rig);
    let booked = booked(&rig.path("data"));
    assert!(!verdict.contains("Set aside") && !verdict.contains("Missing batches"), "{verdict}");
    assert_unbroken(&booked);
    for Booked { gpu, held_ms, .. } in booked.values() {
        match gpu.strip_prefix("load-") {
            Some(suffix) => {
                assert_eq!(*held_ms, 60_000.0 * minutes[suffix[..1].parse::<usize>().unwrap()] as f64, "{gpu}")
            }
            None => assert!((at_least..at_most).contains(&Duration::from_millis(*held_ms as u64)), "{gpu}: {held_ms}"),
        }
    }
    assert_eq!(booked.len(), 2 + usize::from(SENDERS) * GPUS_PER_SENDER);
    println!("{minutes:?} batches were acknowledged beside the exporter's. {verdict}");
}

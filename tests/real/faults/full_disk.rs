//! Runs each program on a small tmpfs that fills up.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use gpuledger_tests::batches::{batch_body, deliver, minute_span};

use super::*;

const MIB: u64 = 1 << 20;

/// A tmpfs in a mount namespace of its own.
struct SmallDisk {
    /// This process keeps the namespace alive until its input is closed.
    shell: Child,
    /// The path by which processes outside the namespace reach the disk.
    path: PathBuf,
}

impl SmallDisk {
    fn mount(at: &Path, bytes: u64) -> SmallDisk {
        fs::create_dir(at).unwrap();
        let script = format!(r#"mount -t tmpfs -o size={bytes} tmpfs "$0" && echo && read line"#);
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "sh", "-c", &script]).arg(at).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = unshare.spawn().unwrap();
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("this test needs root, to mount a tmpfs");
        SmallDisk { path: format!("/proc/{}/root{}", shell.id(), at.display()).into(), shell }
    }

    /// Wraps a command so that it runs in the disk's namespace.
    fn inside(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.arg(format!("--mount=/proc/{}/ns/mnt", self.shell.id()));
        inside.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => inside.env(name, value),
                None => inside.env_remove(name),
            };
        }
        inside
    }

    fn fill_but_for(&self, bytes: u64) {
        let mut filler = File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        while filler.write_all(&[0; 4_096]).is_ok() {}
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(bytes)).unwrap();
    }

    fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}

#[test]
fn a_node_with_a_full_disk_keeps_its_usage_and_bridges_a_kill_meanwhile() {
    let rig = busy_node();
    let disk = SmallDisk::mount(&rig.path("state"), MIB);
    let aggregator = rig.start_aggregator();
    let address = aggregator.address.clone();
    let url = aggregator.url();
    let start = || Daemon::start(&mut disk.inside(&rig.exporter_command("state", Some(&url))));
    let wait_for_write_errors =
        |exporter: &Daemon| exporter.wait_for_metric("gpuledger_spool_write_errors_total", &[], 3.0);

    let exporter = start();
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 3.0);
    // Acknowledged batches would free space, so the aggregator is stopped first.
    drop(aggregator);
    disk.fill_but_for(0);
    wait_for_write_errors(&exporter);
    assert!(exporter.log().contains("No space left on device"));
    drop(exporter);
    let exporter = start();
    let counted = wait_for_write_errors(&exporter).sum(HELD, &[]).unwrap();

    disk.free();
    let aggregator = Daemon::start(&mut rig.gpuledger(&["serve", "--listen", &address]));
    exporter.wait_for_metric(ATTEMPTS, &[("outcome", "stored")], 3.0);
    drain(&rig, &exporter);
    assert!(!exporter.stop().contains("they are lost"));
    aggregator.stop();
    assert!(!verify(&rig).contains("Set aside"));
    let booked = booked(&rig.path("data"));
    assert_unbroken(&booked);
    assert!(booked.values().map(|device| device.held_ms).sum::<f64>() > counted * 1e3);
}

/// Returns random bytes, which no database can compress.
fn noise(bytes: u64) -> Vec<u8> {
    let mut noise = Vec::new();
    File::open("/dev/urandom").unwrap().take(bytes).read_to_end(&mut noise).unwrap();
    noise
}

#[test]
fn an_aggregator_with_a_full_disk_acknowledges_nothing_that_it_lacks_and_goes_on_once_there_is_room() {
    let rig = busy_node();
    let disk = SmallDisk::mount(&rig.path("data"), 1_024 * MIB);
    let serve = || Daemon::start(&mut disk.inside(&rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"])));
    let mut aggregator = serve();
    let mut minutes = 0;
    let mut fillers = 0;
    let mut send_minute = |aggregator: &Daemon| {
        let body = batch_body(&[minute_span("by-hand", "load", minutes as i64)]);
        let (status, _) = deliver(&aggregator.url(), 1, minutes + 1, body).unwrap();
        minutes += u64::from(status == 200);
        status
    };

    // With no room the log cannot be written. With some, the log can, and then its checkpoint, at 128 MiB, cannot.
    for (room, kill) in [(0, false), (140 * MIB, false), (0, true), (140 * MIB, true)] {
        assert_eq!(send_minute(&aggregator), 200);
        disk.fill_but_for(room);
        eventually("the disk to be full", || {
            fillers += 1;
            // An invalid batch is kept whole, which fills a disk fast.
            let (filler, _) = deliver(&aggregator.url(), 2, fillers, noise(12 * MIB)).unwrap();
            assert!([200, 503].contains(&send_minute(&aggregator)) && [422, 503].contains(&filler));
            (filler == 503).then_some(())
        });
        disk.fill_but_for(0);
        eventually("a small batch to be refused", || (send_minute(&aggregator) == 503).then_some(()));
        assert_eq!(aggregator.get("/health").0, 503);
        assert!(aggregator.log().contains("No space left on device"));
        if kill {
            drop(aggregator);
            disk.free();
            aggregator = serve();
        } else {
            disk.free();
        }
        eventually("a batch to be taken again", || (send_minute(&aggregator) == 200).then_some(()));
        assert_eq!(aggregator.get("/health").0, 200);
        assert!(kill || room == 0 || aggregator.log().contains("opening the ledger again"));
    }
    drop(aggregator);

    run(&mut disk.inside(&rig.gpuledger(&["verify"]))).succeeded();
    fs::create_dir(rig.path("copy")).unwrap();
    fs::copy(disk.path.join("ledger.duckdb"), rig.path("copy/ledger.duckdb")).unwrap();
    assert_eq!(booked(&rig.path("copy"))["by-hand"].held_ms, 60_000.0 * minutes as f64);
}

//! Tests the spool through restarts, full disks, damaged files and restored ledgers.

use std::time::Duration;

use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::PART_MS_PER_GPU_SECOND;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome, Receipt};
use gpuledger_node::bench::empty_report;
use gpuledger_node::fixtures::*;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use tempfile::TempDir;

use super::*;
use crate::system::watch;

const SMALL_SPOOL_BYTES: u64 = 64 << 10;

/// A spool, fed by a meter that flushes once a minute.
struct Node {
    folder: TempDir,
    limits: config::Spool,
    spool: Spool,
    meter: Meter,
    minutes: i64,
}

impl Node {
    fn new(max_size: u64) -> Node {
        let folder = TempDir::new().unwrap();
        let limits = config::Spool { max_size, ..Default::default() };
        let settings = config::Meter { interval: Duration::from_secs(60), ..Default::default() };
        let meter = Meter::new(settings, None, Now { wall: Timestamp(1_793_491_200_000), uptime_ms: 0 });
        let mut node =
            Node { spool: Spool::open(folder.path(), limits.clone()).unwrap(), folder, limits, meter, minutes: 0 };
        node.flush(1);
        node
    }

    fn flush(&mut self, times: usize) {
        let origin = Origin { cluster: "c".into(), node: "n".into(), simulated: true };
        for _ in 0..times {
            let processes = (0..4).map(|pid| process(pid, &format!("t{pid}"), 1, Some(0.1))).collect();
            let span =
                self.meter.observe(&reading(self.minutes * 60_000, None, whole(Some(0.4), users(processes, vec![]))));
            self.spool.append(&origin, &mut span.into_iter().collect(), None).unwrap();
            self.minutes += 1;
        }
    }

    fn restart(self) -> Node {
        drop(self.spool);
        Node { spool: Spool::open(self.folder.path(), self.limits.clone()).unwrap(), ..self }
    }

    /// Takes the next batch, gives the spool a receipt for it, and returns the batch.
    fn answer(&mut self, outcome: Outcome, high_water: Option<u64>) -> EncodedBatch {
        let batch = self.spool.next_batch().unwrap().unwrap();
        let receipt = Receipt {
            name: batch.name,
            outcome,
            pause: None,
            high_water: high_water.unwrap_or(batch.name.sequence),
            detail: None,
        };
        self.spool.accept_receipt(&batch, &receipt).unwrap();
        batch
    }

    fn deliver_all(&mut self) -> Vec<EncodedBatch> {
        let mut batches = Vec::new();
        while self.spool.next_batch().unwrap().is_some() {
            batches.push(self.answer(Outcome::Stored, None));
        }
        batches
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.folder.path().join("spool")).unwrap().map(|entry| entry.unwrap().path());
        let mut found: Vec<_> =
            entries.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
        found.sort();
        found
    }

    fn bytes_on_disk(&self) -> u64 {
        [self.files("queued"), self.files("sent")].concat().iter().map(|path| path.metadata().unwrap().len()).sum()
    }
}

fn spans(batches: &[EncodedBatch]) -> Vec<Span> {
    batches.iter().flat_map(|batch| wire::decode(&batch.body).unwrap().spans).collect()
}

fn minutes(batches: &[EncodedBatch]) -> u64 {
    spans(batches).iter().map(Span::duration_ms).sum::<u64>() / 60_000
}

fn sequences(batches: &[EncodedBatch]) -> Vec<u64> {
    batches.iter().map(|batch| batch.name.sequence).collect()
}

#[test]
fn a_sent_batch_stays_unchanged_through_restarts_and_merges() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(2);
    let first = node.spool.next_batch().unwrap().unwrap();
    node.flush(60);
    let again = node.restart().spool.next_batch().unwrap().unwrap();
    assert_eq!((again.name, again.body), (first.name, first.body));
}

#[test]
fn a_full_spool_merges_batches_before_it_loses_anything() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    for _ in 0..300 {
        node.flush(1);
        assert!(node.bytes_on_disk() <= SMALL_SPOOL_BYTES);
    }
    let status = node.spool.status();
    assert_eq!((status.bytes, status.losses.lost_records), (node.bytes_on_disk(), 0));
    let batches = node.deliver_all();
    assert_eq!(minutes(&batches), 300);
    assert_eq!(record_count(&spans(&batches)) as u64 + status.losses.coarsened_records, 4 * 300);
    assert!(status.losses.coarsened_records > 1_000);
}

#[test]
fn a_spool_that_merging_cannot_save_loses_its_oldest_usage_and_counts_it() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(900);
    assert!(node.bytes_on_disk() <= SMALL_SPOOL_BYTES);
    let lost_minutes = (node.spool.status().losses.lost_part_ms / u128::from(60 * PART_MS_PER_GPU_SECOND)) as u64;
    let batches = node.deliver_all();
    assert!((1..450).contains(&lost_minutes), "{lost_minutes}");
    assert_eq!(minutes(&batches), 900 - lost_minutes);
    assert_eq!(spans(&batches)[0].start, Timestamp(1_793_491_200_000) + lost_minutes as i64 * 60_000);
}

#[test]
fn acknowledged_batches_make_room_first_and_expire() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    for _ in 0..40 {
        node.flush(1);
        node.deliver_all();
    }
    assert_eq!(node.spool.status().losses, Losses::default());
    assert!((5..40).contains(&node.files("sent").len()));

    let eight_days_ago = std::time::SystemTime::now() - Duration::from_secs(8 * 86_400);
    let sent = node.files("sent");
    for path in &sent[..sent.len() - 2] {
        File::options().write(true).open(path).unwrap().set_modified(eight_days_ago).unwrap();
    }
    let mut node = node.restart();
    node.flush(1);
    assert_eq!(node.files("sent"), sent[sent.len() - 2..]);
}

#[test]
fn a_lower_high_water_mark_sends_the_kept_batches_again() {
    let mut node = Node::new(1 << 20);
    node.flush(5);
    assert_eq!(sequences(&node.deliver_all()), [1, 2, 3, 4, 5]);
    node.flush(1);
    assert_eq!(node.answer(Outcome::Stored, Some(2)).previous, 5);
    assert_eq!(sequences(&node.deliver_all()), [3, 4, 5, 6]);
}

#[test]
fn a_conflict_sends_the_batch_again_under_a_new_id() {
    let mut node = Node::new(1 << 20);
    node.flush(2);
    node.answer(Outcome::Stored, None);
    let refused = node.answer(Outcome::Conflict, Some(9));
    let [again] = &node.deliver_all()[..] else { panic!("expected one batch") };
    assert_ne!(again.name.spool, refused.name.spool);
    assert_eq!((&again.body, again.previous), (&refused.body, 0));
}

#[test]
fn a_damaged_or_torn_file_is_counted_and_blocks_nothing() {
    let mut node = Node::new(1 << 20);
    node.flush(4);
    let queued = node.files("queued");
    let mut bytes = fs::read(&queued[1]).unwrap();
    fs::write(&queued[2], &bytes[..100]).unwrap();
    fs::write(queued[3].with_extension("tmp"), &bytes[..100]).unwrap();
    bytes[2_000] ^= 1;
    fs::write(&queued[1], bytes).unwrap();

    let mut node = node.restart();
    let batches = node.deliver_all();
    assert_eq!((sequences(&batches), batches[1].previous), (vec![1, 4], 1));
    assert_eq!((node.spool.status().losses.damaged_files, node.files("tmp").len()), (2, 0));
}

#[test]
fn a_crash_in_the_middle_of_a_merge_sends_nothing_twice() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(5);
    let originals: Vec<_> = node.files("queued").into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    node.flush(25);
    for (bytes, path) in originals {
        assert!(!path.exists());
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(minutes(&node.restart().deliver_all()), 30);
}

#[test]
fn usage_that_could_not_be_written_stays_with_the_caller() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(1);
    let Batch { origin, mut spans, .. } = wire::decode(&node.deliver_all()[0].body).unwrap();
    fs::remove_dir_all(node.folder.path().join("spool")).unwrap();
    assert!(node.spool.append(&origin, &mut spans, None).is_err());
    assert_eq!(spans.len(), 1);
}

#[test]
fn a_second_exporter_cannot_share_the_folder() {
    let node = Node::new(SMALL_SPOOL_BYTES);
    assert!(matches!(Spool::open(node.folder.path(), node.limits.clone()), Err(SpoolError::InUse(_))));
}

#[test]
fn only_a_full_disk_costs_acknowledged_batches() {
    let mut node = Node::new(1 << 20);
    node.flush(5);
    let Batch { origin, spans, .. } = wire::decode(&node.deliver_all()[0].body).unwrap();
    let next = node.folder.path().join("spool/000000000006-000000000006.tmp");

    std::os::unix::fs::symlink("no/such/folder", &next).unwrap();
    assert!(node.spool.append(&origin, &mut spans.clone(), None).is_err());
    assert_eq!(node.files("sent").len(), 5);

    std::os::unix::fs::symlink("/dev/full", &next).unwrap();
    node.spool.append(&origin, &mut spans.clone(), None).unwrap();
    assert_eq!((node.files("sent").len(), node.files("queued").len()), (1, 1));
}

#[test]
fn a_merge_keeps_the_latest_report_and_every_finding_that_ended() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(1);
    let Batch { origin, spans, .. } = wire::decode(&node.deliver_all()[0].body).unwrap();
    for minute in 1..=20 {
        let start = spans[0].start + minute * 60_000;
        let end = spans[0].end + minute * 60_000;
        let finding = |end| Finding {
            end,
            ..Finding::new(Kind::IdleClaim, FindingLocation::default(), "", String::new(), start)
        };
        let report = NodeReport {
            findings: vec![finding(None), finding(Some(end))],
            ..empty_report(Now { wall: end, uptime_ms: 0 })
        };
        node.spool.append(&origin, &mut vec![Span { start, end, ..spans[0].clone() }], Some(report)).unwrap();
    }
    let reports: Vec<NodeReport> =
        node.deliver_all().iter().map(|batch| wire::decode(&batch.body).unwrap().report.unwrap().unwrap()).collect();
    let (ended, open): (Vec<_>, Vec<_>) =
        reports.iter().flat_map(|report| &report.findings).partition(|finding| finding.end.is_some());
    assert!(reports.len() < 20);
    assert_eq!((ended.len(), open.len()), (20, reports.len()));
}

#[test]
fn the_newest_report_goes_once_ahead_of_a_backlog_and_all_usage_follows_in_order() {
    let mut node = Node::new(1 << 30);
    node.flush(2);
    let first = wire::decode(&node.deliver_all()[0].body).unwrap();
    let minute = |number: i64| first.spans[0].start + number * 60_000;
    let append = |node: &mut Node, number: i64| {
        let now = Now { wall: minute(number), uptime_ms: 0 };
        let report = empty_report(now);
        let span = Span { start: minute(number - 1), end: minute(number), ..first.spans[0].clone() };
        node.spool.append(&first.origin, &mut vec![span], Some(report)).unwrap();
    };
    let minute_and_span_count = |batch: &EncodedBatch| {
        let decoded = wire::decode(&batch.body).unwrap();
        ((decoded.report.unwrap().unwrap().at - minute(0)) / 60_000, decoded.spans.len())
    };
    for number in 2..=30 {
        append(&mut node, number);
    }
    let first_two = [node.answer(Outcome::Stored, None), node.answer(Outcome::Stored, None)];
    assert_eq!(first_two.each_ref().map(minute_and_span_count), [(30, 0), (2, 1)]);

    append(&mut node, 31);
    let mut expected: Vec<_> = (3..=31).map(|number| (number, 1)).collect();
    expected.insert(9, (31, 0));
    assert_eq!(node.deliver_all().iter().map(minute_and_span_count).collect::<Vec<_>>(), expected);
}

#[test]
fn the_number_of_a_damaged_batch_is_never_used_again() {
    let mut node = Node::new(1 << 20);
    node.flush(3);
    node.deliver_all();
    fs::write(&node.files("sent")[2], "torn").unwrap();
    let mut node = node.restart();
    assert_eq!(sequences(&node.deliver_all()), [2]);
    let mut node = node.restart();
    node.flush(1);
    assert_eq!(sequences(&node.deliver_all()), [2, 4]);
    assert_eq!(node.restart().files("damaged"), Vec::<PathBuf>::new());
}

#[test]
fn batches_that_a_restored_ledger_lacks_do_not_make_room() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(5);
    node.deliver_all();
    node.flush(1);
    node.answer(Outcome::Stored, Some(0));
    node.flush(30);
    assert_eq!(minutes(&node.deliver_all()), 36);
}

#[test]
fn dates_from_either_side_of_a_clock_jump_never_share_a_batch() {
    let mut node = Node::new(SMALL_SPOOL_BYTES);
    node.flush(1);
    let Batch { origin, spans: first, .. } = wire::decode(&node.deliver_all()[0].body).unwrap();
    let at = |minute: i64| {
        let by_ms = minute * 60_000 + if minute == 4 { 800 * 86_400_000 } else { 0 };
        Span { start: first[0].start + by_ms, end: first[0].end + by_ms, ..first[0].clone() }
    };
    for minute in (1..40).step_by(2) {
        node.spool.append(&origin, &mut vec![at(minute), at(minute + 1)], None).unwrap();
    }
    assert!(node.spool.status().losses.coarsened_records > 0);
    assert!(node.deliver_all().chunks(1).any(|batch| spans(batch) == [at(4)]));
}

#[test]
fn no_batch_is_larger_than_an_aggregator_takes() {
    let mut node = Node::new(256 << 20);
    node.flush(1);
    let Batch { origin, mut spans, .. } = wire::decode(&node.deliver_all()[0].body).unwrap();
    // Half the records of a full batch, each as long as a workload's attributes may make it.
    spans[0].device.model = "x".repeat(16 << 10).into();
    let mut spans = vec![spans[0].clone(); 520];
    node.spool.append(&origin, &mut spans, None).unwrap();
    let sizes: Vec<usize> = node.files("queued").iter().map(|path| path.metadata().unwrap().len() as usize).collect();
    assert!(sizes.iter().sum::<usize>() > wire::MAX_BATCH_BYTES);
    assert!(sizes.iter().all(|&size| size < wire::MAX_BATCH_BYTES));
}

#[test]
fn a_start_makes_the_last_runs_renames_durable() {
    let node = Node::new(SMALL_SPOOL_BYTES);
    let synced = std::rc::Rc::new(std::cell::Cell::new(false));
    fs::write(Sent::path(&spool_folder(node.folder.path()), 1), "").unwrap();
    let seen = synced.clone();
    watch::set_watcher(Some(Box::new(move |change| {
        seen.set(seen.get() || matches!(change, watch::Change::SyncFolder));
        Ok(())
    })));
    node.restart();
    assert!(synced.get());
}

#[test]
fn a_spool_opens_again_while_a_child_still_has_its_descriptor() {
    let node = Node::new(SMALL_SPOOL_BYTES);
    let _inherited = node.spool.lock.try_clone().unwrap();
    assert_eq!(node.restart().spool.status().bytes, 0);
}

//! Seeded fuzzing of what the exporter reads from workloads and from its own disk.

#![allow(clippy::unwrap_used)]

use std::fs;

use gpuledger_exporter::collect::process::cgroup::locate;
use gpuledger_exporter::delivery::spool::Spool;
use gpuledger_model::config;
use gpuledger_model::ids::{Digest, GpuUuid};
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::{Device, SpanSet};
use gpuledger_model::wire::Origin;
use gpuledger_node::input::placement::Placement;
use gpuledger_node::input::progress::Message;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use gpuledger_simulator::fuzz::fuzz;

#[test]
fn a_fuzzed_cgroup_path_gives_only_ids_that_a_batch_can_carry_and_a_path_can_hold() {
    let pod = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";
    let id = "0123456789abcdef".repeat(4);
    let samples = [
        format!("0::/kubepods.slice/kubepods-burstable-pod{}.slice/cri-containerd-{id}.scope\n", pod.replace('-', "_")),
        format!("12:cpu,cpuacct:/kubepods/besteffort/pod{pod}/{id}\n1:name=systemd:/\n"),
        format!("0::/../../pod{pod}/{id}"),
        format!("0::/user.slice/user-1000.slice/user@1000.service/libpod-{id}.scope"),
        format!("0::/system.slice/docker-{id}.scope"),
        "4:freezer:/slurm/uid_1000/job_42/step_0".into(),
        "0::/system.slice/slurmstepd.scope/job_00042/step_batch/user/task_0".into(),
        "0::/system.slice/trainer.service".into(),
        "0::/lxc.payload.maple/system.slice/serve.service".into(),
        format!("0::/nomad.slice/share.slice/{pod}.train.scope"),
        "3:cpuset:/pbs_jobs.service/jobid/4711[3].oak".into(),
    ];
    fuzz(&samples, 20_000, |bytes| {
        let ids = match locate(&String::from_utf8_lossy(bytes)) {
            Placement::Pod { uid, container_id } => [uid].into_iter().chain(container_id).collect(),
            Placement::SlurmJob(id) | Placement::Container(id) | Placement::Unit(id) => vec![id],
            Placement::PbsJob(id) | Placement::Lxc(id) => vec![id],
            Placement::NomadTask { allocation, task } => vec![allocation, task],
            Placement::RootlessContainer { id, .. } => vec![id],
            Placement::Host => Vec::new(),
        };
        assert!(ids.iter().all(|id| (1..=MAX_TEXT_BYTES / 2).contains(&id.len()) && !id.contains('/')), "{ids:?}");
        !ids.is_empty()
    });
}

#[test]
fn a_fuzzed_progress_datagram_gives_only_amounts_that_can_be_added() {
    let samples = [
        r#"{"work": 1200, "unit": "steps"}"#,
        r#"{"phase": "checkpoint", "latency": [0.1, 2, 30], "queue": 3, "own": {"a": [1]}}"#,
        r#"{"work": 1.5e3, "requests": 10, "tokens": 4000, "latency": 0.25}"#,
    ];
    fuzz(&samples, 20_000, |bytes| {
        let Ok(Message { work, requests, tokens, queue, unit, latencies, .. }) = Message::parse(bytes) else {
            return false;
        };
        assert!([work, requests, tokens, queue].into_iter().flatten().all(|amount| (0.0..=1e15).contains(&amount)));
        assert!(unit.is_none_or(|unit| unit.len() <= MAX_TEXT_BYTES && !unit.contains(char::is_control)));
        assert!(latencies.within(1.0) >= 0.0);
        true
    });
}

const NOON: Timestamp = Timestamp(1_793_534_400_000);

/// Starts on the folder at `second` of uptime, flushes two readings, and returns the spool.
fn run_node(folder: &std::path::Path, second: i64) -> Option<Spool> {
    let now = Now { wall: NOON + second * 1_000, uptime_ms: second * 1_000 };
    let mut meter = Meter::new(config::Meter::default(), Some("boot".into()), now);
    let mut spool = Spool::open(folder, config::Spool::default()).ok()?;
    if let Some((checkpoint, spooled)) = spool.load_checkpoint().ok()? {
        meter.resume(checkpoint, &spooled, now);
    }
    let device = Device { uuid: GpuUuid::new("GPU-1"), model: "H100".into() };
    let mut spans = SpanSet::default();
    for uptime_ms in [now.uptime_ms, now.uptime_ms + 1_000] {
        let board = serde_json::json!({"energy_mj": uptime_ms, "layout": {"whole": {
            "activity": {"relayed": false, "busy_relayed": false},
            "users": {"processes": [{
                "id": {"pid": 7, "start_ticks": 9}, "mps_client": false, "named_mps_server": false,
                "owner": {"workload": {"kind": "user", "id": "7", "attributes": {}}},
            }]},
        }}});
        let board = serde_json::from_value(board).unwrap();
        let facts = Default::default();
        let telemetry = Default::default();
        spans.extend(meter.observe(&Reading { device: device.clone(), facts, uptime_ms, board, telemetry }));
    }
    assert!(spans.spans().iter().all(|span| span.check().is_ok()), "{:?}", spans.spans());
    let origin = Origin { cluster: "c".into(), node: "n".into(), simulated: true };
    spool.flush(&origin, &mut spans.take(), None, meter.checkpoint()).unwrap();
    Some(spool)
}

/// Fuzzes one file of a spool. With `seal`, the checksum is made to match, as if a faulty program had written the file.
fn fuzz_spool_file(name: &str, seal: bool) {
    let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let intact = root.path().join("intact");
    let folder = root.path().join("damaged");
    run_node(&intact, 10).unwrap().next_batch().unwrap();
    let original = fs::read(intact.join("spool").join(name)).unwrap();
    let sample = if seal { &original[8..original.len() - 32] } else { &original };
    fuzz(&[sample], 400, |bytes| {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("spool")).unwrap();
        for entry in fs::read_dir(intact.join("spool")).unwrap().flatten() {
            fs::copy(entry.path(), folder.join("spool").join(entry.file_name())).unwrap();
        }
        let front = [&original[..8], bytes].concat();
        let sealed = [&front[..], &Digest::sha256(&front).0].concat();
        fs::write(folder.join("spool").join(name), if seal { &sealed } else { bytes }).unwrap();
        // Only a batch of a newer version may keep it from starting.
        let Some(mut spool) = run_node(&folder, 20) else {
            assert!(seal && name != "checkpoint");
            return false;
        };
        assert!(spool.next_batch().unwrap().is_some());
        let damaged = spool.status().losses.damaged_files > 0;
        assert!(seal || damaged == (bytes != original));
        !damaged && (name != "checkpoint" || serde_json::from_slice::<serde_json::Value>(bytes).is_ok())
    });
}

#[test]
fn no_fuzzed_spool_file_stops_the_meter_or_makes_it_book_nonsense() {
    for (name, seal) in [("000000000001.sent", false), ("000000000001.sent", true), ("checkpoint", true)] {
        fuzz_spool_file(name, seal);
    }
}

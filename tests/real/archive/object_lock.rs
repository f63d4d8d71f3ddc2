//! Archives to a bucket with Object Lock, in which nobody may destroy an object for a day.

use std::fs;

use gpuledger_tests::Daemon;
use gpuledger_tests::seeded::{deliver, usage};
use serde_json::Value;
use tempfile::TempDir;

use super::storage::{self, request};
use super::{Fleet, gpuledger, send_large_invalid_batch};

const RETENTION: &str = "<ObjectLockConfiguration xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">\
                         <ObjectLockEnabled>Enabled</ObjectLockEnabled>\
                         <Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>\
                         </ObjectLockConfiguration>";

#[test]
fn snapshots_are_written_pruned_and_restored_under_retention() {
    if !storage::run_isolated("archive::object_lock::snapshots_are_written_pruned_and_restored_under_retention") {
        return;
    }
    let fleet = Fleet(TempDir::new().unwrap());
    let folder = fleet.folder();
    let _storage = storage::start(folder);
    request("PUT", "locked", &["--data", "", "--header", "x-amz-bucket-object-lock-enabled: true"]).succeeded();
    request("PUT", "locked?object-lock=", &["--data", RETENTION, "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .succeeded();
    for name in ["east", "rebuilt"] {
        fs::write(folder.join(format!("{name}.toml")), "[archive]\nname = 'east'\nkeep = '0s'").unwrap();
    }

    let east = Daemon::start(&mut gpuledger(folder, "east", "serve --listen 127.0.0.1:0"));
    deliver(&east, "east", "n1", usage(0..2, "2025-10-01T00:00:00Z", 8));
    fleet.run("east", &["archive write s3://locked/gpu"]);
    let manifest =
        request("GET", "locked/gpu/aggregator%3Deast/snapshots/0000000001.jsonl", &["--include"]).succeeded();
    assert!(manifest.contains("COMPLIANCE"), "{manifest}");
    deliver(&east, "east", "n2", usage(2..4, "2025-10-01T00:00:00Z", 8));
    send_large_invalid_batch(&east);
    fleet.run("east", &["archive write s3://locked/gpu", "archive check s3://locked/gpu"]);

    let listed: Vec<Value> =
        serde_json::from_str(&fleet.run("east", &["archive list s3://locked/gpu --format json"])).unwrap();
    assert_eq!(listed.iter().map(|row| &row["snapshot"]).collect::<Vec<_>>(), [2]);
    assert!(request("GET", "locked?versions=", &[]).succeeded().contains("<DeleteMarker>"));
    fleet.run("rebuilt", &["restore s3://locked/gpu"]);
    assert_eq!(fleet.statement("rebuilt", "2025-10"), fleet.statement("east", "2025-10"));
}

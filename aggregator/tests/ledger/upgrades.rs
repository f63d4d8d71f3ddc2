//! A ledger from a later version is left as it is.

use std::collections::BTreeMap;
use std::fs;

use gpuledger::store::DATABASE_FILE;

use crate::commands::Books;
use crate::support::*;

#[test]
fn a_newer_ledger_is_refused_with_its_bytes_untouched() {
    // A version that was killed leaves a log, which whoever opens the ledger to write would fold in.
    for killed in [false, true] {
        let books = Books::new("", [exclusive("H100#0", "a", "2026-11-10 12:00", 5)]);
        let newer = duckdb::Connection::open(books.path(DATABASE_FILE)).unwrap();
        newer.execute_batch("INSERT INTO migration VALUES (999); DROP TABLE token").unwrap();
        newer.execute_batch(if killed { "PRAGMA disable_checkpoint_on_shutdown" } else { "CHECKPOINT" }).unwrap();
        drop(newer);
        let files = || {
            let paths = fs::read_dir(books.path("")).unwrap().map(|entry| entry.unwrap().path());
            BTreeMap::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())))
        };
        let before = files();
        assert_eq!(before.contains_key(&books.path("ledger.duckdb.wal")), killed);
        for command in ["serve --listen 127.0.0.1:0", "verify", "close --month 2025-03"] {
            let output = books.command(command).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && said.contains("schema version 999"), "{command}: {said}");
            assert!(files() == before, "{command} has changed the folder");
        }
    }
}

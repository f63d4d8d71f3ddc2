//! A ledger of a released schema is brought up to date, and one of any other schema is left as it is.

use std::collections::BTreeMap;
use std::fs;

use gpuledger::ledger::Ledger;
use gpuledger::store::DATABASE_FILE;

use crate::commands::TestFolder;
use crate::support::*;

#[test]
fn a_newer_ledger_is_refused_with_its_bytes_untouched() {
    // A version that was killed leaves a log, which whoever opens the ledger to write would fold in.
    for killed in [false, true] {
        let folder = TestFolder::new("", [exclusive("H100#0", "a", "2026-11-10 12:00", 5)]);
        let newer = duckdb::Connection::open(folder.path(DATABASE_FILE)).unwrap();
        newer.execute_batch("INSERT INTO migration VALUES (999); DROP TABLE token").unwrap();
        newer.execute_batch(if killed { "PRAGMA disable_checkpoint_on_shutdown" } else { "CHECKPOINT" }).unwrap();
        drop(newer);
        let files = || {
            let paths = fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().path());
            paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<BTreeMap<_, _>>()
        };
        let before = files();
        assert_eq!(before.contains_key(&folder.path("ledger.duckdb.wal")), killed);
        for command in ["serve --listen 127.0.0.1:0", "verify", "close --month 2025-03"] {
            let output = folder.command(command).output().unwrap();
            let printed = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && printed.contains("schema version 999"), "{command}: {printed}");
            assert!(files() == before, "{command} has changed the folder");
        }
    }
}

#[test]
fn a_ledger_from_before_the_first_release_is_refused() {
    for version in 1..8 {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(DATABASE_FILE);
        let create = format!("CREATE TABLE migration AS SELECT range + 1 AS version FROM range({version})");
        duckdb::Connection::open(&path).unwrap().execute_batch(&create).unwrap();
        let before = fs::read(&path).unwrap();

        let message = Ledger::open(folder.path()).err().unwrap().to_string();
        assert!(
            message.contains(&format!("schema version {version},")) && message.contains("version 8 and later"),
            "{message}"
        );
        assert!(fs::read(&path).unwrap() == before, "opening schema {version} has changed the file");
    }
}

/// Opens the ledger in `data_dir`, and then describes all that its database defines.
fn catalogue(data_dir: &std::path::Path) -> Vec<String> {
    drop(Ledger::open(data_dir).unwrap());
    let sql = "SELECT sql FROM duckdb_tables()
               UNION ALL SELECT sql FROM duckdb_views() WHERE NOT internal
               UNION ALL SELECT sql FROM duckdb_indexes()
               UNION ALL SELECT concat_ws(' ', table_name, column_index, column_name, data_type, is_nullable, column_default)
                         FROM duckdb_columns() WHERE NOT internal
               UNION ALL SELECT concat_ws(' ', function_name, parameters, macro_definition) FROM duckdb_functions() WHERE NOT internal
               UNION ALL SELECT concat_ws(' ', sequence_name, increment_by, min_value, max_value) FROM duckdb_sequences()
               UNION ALL SELECT 'migration ' || version FROM migration
               UNION ALL SELECT 'aged ' || until_ms FROM aged
               ORDER BY ALL";
    let database = duckdb::Connection::open(data_dir.join(DATABASE_FILE)).unwrap();
    database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_new_ledger_has_the_same_catalogue_as_one_that_the_first_release_made() {
    let released = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/schema-8/ledger.duckdb.gz");
    let mut packed = flate2::read::GzDecoder::new(fs::File::open(fixture).unwrap());
    std::io::copy(&mut packed, &mut fs::File::create(released.path().join(DATABASE_FILE)).unwrap()).unwrap();

    let new = catalogue(tempfile::tempdir().unwrap().path());
    assert!(new.contains(&"migration 9".to_owned()));
    assert_eq!(new, catalogue(released.path()));
}

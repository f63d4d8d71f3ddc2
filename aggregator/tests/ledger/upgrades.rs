//! A ledger of any earlier schema is brought up to date, and one of a later schema is left as it is.

use std::collections::BTreeMap;
use std::fs;

use gpuledger::store::{DATABASE_FILE, Store};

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

/// There is no fixture from the builds before schema 6, so each of their schemas is given what it can hold of that one's rows.
#[test]
fn every_earlier_schema_is_migrated_with_its_usage() {
    let (root, folder) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let (fixture, source) = (root.join("../tests/fixtures/schema-6"), folder.path().join("source"));
    let mut packed = flate2::read::GzDecoder::new(fs::File::open(fixture.join("ledger.duckdb.gz")).unwrap());
    std::io::copy(&mut packed, &mut fs::File::create(&source).unwrap()).unwrap();
    let saved = fs::read(fixture.join("statements.json")).unwrap();
    let expected: serde_json::Value = serde_json::Deserializer::from_slice(&saved).into_iter().last().unwrap().unwrap();
    let mut migrations =
        Vec::from_iter(fs::read_dir(root.join("src/store/migrations")).unwrap().map(|own| own.unwrap().path()));
    migrations.sort();

    for version in 1..6 {
        let data_dir = folder.path().join(version.to_string());
        fs::create_dir(&data_dir).unwrap();
        let old = duckdb::Connection::open(data_dir.join(DATABASE_FILE)).unwrap();
        migrations[..version].iter().for_each(|path| old.execute_batch(&fs::read_to_string(path).unwrap()).unwrap());
        let copies = "SELECT string_agg(copy, ';') FROM (
             SELECT format('INSERT INTO {0} BY NAME SELECT {1} FROM source.{0}', table_name, string_agg('\"' || column_name || '\"')) AS copy
             FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid) WHERE database_name = 'ledger' GROUP BY table_name)";
        let (copies, source): (String, _) = (old.query_row(copies, [], |row| row.get(0)).unwrap(), source.display());
        let numbered = format!("CREATE TABLE migration AS SELECT {version}::BIGINT AS version");
        old.execute_batch(&format!("ATTACH '{source}' AS source (READ_ONLY); {copies}; {numbered}")).unwrap();
        drop(old);

        let store = Store::open(&data_dir).unwrap();
        let verdict = store.verify().unwrap();
        assert_eq!((verdict.faults, verdict.imported_rows), (Vec::new(), 2), "schema {version}");
        let statement = statement(&store, expected["month"].as_str().unwrap(), &flat_rate("3600"));
        assert_eq!(statement.total.to_string(), expected["total"], "schema {version}");
    }
}

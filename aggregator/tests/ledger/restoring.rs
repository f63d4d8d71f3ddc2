//! An empty aggregator becomes the one that was archived or backed up, and goes on from there.

use std::fs;

use duckdb::Connection;
use gpuledger::ledger::Ledger;
use gpuledger_model::ids::Digest;
use gpuledger_model::wire::delivery::{Outcome, Parcel};
use serde_json::Value;

use crate::archive::{files, two_months};
use crate::commands::Books;
use crate::support::*;

const ODD_FOLDER: &str = "it's [a]*? %41 é#x=1";

/// With a closed month, every sort of correction, a token, and a batch that was set aside.
fn eventful() -> Books {
    let books = two_months("");
    books.run("close --month 2025-10");
    let garbage = Parcel { body: vec![0, 159, 146, 150], ..parcel(8, 1, []) };
    send(&books.store(), &[parcel(7, 1, [exclusive("H100#2", "b", "2025-10-11 00:00", 45)]), garbage]);
    books.write("jobs.csv", "tenant,start,duration,gpus,model\n\"'); DROP TABLE usage; --\",2025-10-20,90m,2,H100");
    books.run("import jobs.csv");
    books.run("reassign a --month 2025-10 --to b --reason mislabelled");
    books.run("credit --month 2025-10 --tenant b --amount 1 --reason outage");
    books.run("token create --role viewer");
    books
}

/// A data folder with no ledger, and the configuration of `books`.
fn empty_like(books: &Books) -> Books {
    let empty = Books::new(&fs::read_to_string(books.path("c.toml")).unwrap(), []);
    fs::remove_file(empty.path("ledger.duckdb")).unwrap();
    empty
}

/// Every row of every table but `except`, as text.
fn contents(books: &Books, except: &str) -> Vec<String> {
    let database = Connection::open(books.path("ledger.duckdb")).unwrap();
    let texts = |sql: &str| -> Vec<String> {
        database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let tables = texts(&format!("SELECT table_name FROM duckdb_tables() WHERE table_name <> '{except}' ORDER BY 1"));
    tables.iter().flat_map(|own| texts(&format!("SELECT '{own} ' || t::VARCHAR FROM {own} AS t ORDER BY 1"))).collect()
}

/// Both take a repeat as one, give new usage and new imports the same ids, and bill alike.
fn go_on_alike(original: &Books, restored: &Books) {
    let statements = [original, restored].map(|books| {
        let repeat = parcel(7, 1, [exclusive("H100#2", "b", "2025-10-11 00:00", 45)]);
        let next = parcel(7, 2, [exclusive("H100#3", "c", "2025-11-11 00:00", 30)]);
        let outcomes = Vec::from_iter(send(&books.store(), &[repeat, next]).into_iter().map(|own| own.outcome));
        assert_eq!(outcomes, [Outcome::Duplicate, Outcome::Stored]);
        books.write("more.csv", "tenant,start,duration,gpus,model\nd,2025-11-20,1h,1,H100");
        books.run("import more.csv");
        books.says("verify", "Closed months, all intact: 1");
        let ids = Vec::from_iter(books.json("imports").as_array().unwrap().iter().map(|own| own["id"].clone()));
        (books.json("report --month 2025-10"), books.json("report --month 2025-11"), ids)
    });
    assert_eq!(statements[0], statements[1]);
    // 2 + 1 + 2 of its own, and for October 1.50 and 6 that came late, less the credit.
    assert_eq!(statements[1].1["total"], "11.50");
}

#[test]
fn a_ledger_comes_back_from_its_archive_row_for_row() {
    let (books, top) = (eventful(), tempfile::tempdir().unwrap());
    books.run(&format!("archive write :: {ODD_FOLDER}"));
    let restored = empty_like(&books);
    // A server that has only been started leaves a ledger with nothing in it.
    drop(restored.store());
    restored.says(&format!("restore :: {}", books.path(ODD_FOLDER).display()), "Restored snapshot 1 of default");
    assert!(contents(&books, "").iter().any(|own| own.starts_with("set_aside ")));
    assert_eq!(contents(&restored, ""), contents(&books, ""));
    assert!(fs::read_to_string(restored.path("restored-terms.toml")).unwrap().contains("per_gpu_hour = \"2\""));

    let mut asking = std::process::Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    let refusal =
        asking.args(["token", "create", "--role", "admin", "--data"]).arg(top.path().join("a?b")).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("a question mark") && !top.path().join("a?b").exists());
    let odd_data = top.path().join(ODD_FOLDER.replace('?', ""));
    let mut into_odd = std::process::Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    into_odd.arg("restore").arg(books.path(ODD_FOLDER)).arg("--config").arg(books.path("c.toml"));
    assert!(into_odd.arg("--data").arg(&odd_data).status().unwrap().success());
    assert_eq!(Ledger::open(&odd_data).unwrap().verify().unwrap().closed.len(), 1);

    restored.says(&format!("archive write :: {}", books.path(ODD_FOLDER).display()), "New: 0 files");
    go_on_alike(&books, &restored);
}

#[test]
fn a_ledger_comes_back_from_its_backup_row_for_row() {
    let books = eventful();
    books.run("backup b.duckdb");
    let restored = empty_like(&books);
    restored.run(&format!("restore :: {}", books.path("b.duckdb").display()));
    // The backup's own entry had no outcome yet.
    assert_eq!(contents(&restored, "audit"), contents(&books, "audit"));
    go_on_alike(&books, &restored);
}

/// The archive has schema version 8, the first that was released.
#[test]
fn an_archive_of_format_version_1_is_restored_whole() {
    let (restored, folder) = (empty_like(&two_months("")), env!("CARGO_MANIFEST_DIR"));
    restored.run(&format!("restore :: {folder}/tests/ledger/archive-1"));
    fs::rename(restored.path("restored-terms.toml"), restored.path("c.toml")).unwrap();
    restored.says("verify", "Closed months, all intact: 1");
    // An hour of one GPU at 2, and then 90 minutes of two that came late, less a credit of 1.
    let totals = ["2025-10", "2025-11"].map(|own| restored.json(&format!("report --month {own}"))["total"].clone());
    assert_eq!(totals, ["2.00", "5.00"]);
}

#[test]
fn an_earlier_snapshot_and_one_aggregator_of_several_can_be_chosen() {
    let books = two_months("");
    books.run("archive write a --name east");
    deliver_late(&books.store(), [exclusive("H100#2", "b", "2025-11-04 00:00", 60)]);
    books.run("archive write a --name east");
    books.run("archive write a --name west");
    let (restored, from) = (empty_like(&books), format!(":: {}", books.path("a").display()));
    restored.refuses(&format!("restore {from}"), "has the aggregators east and west; choose with --name");
    restored.refuses(&format!("restore --name north {from}"), "has no aggregator north");
    restored.refuses(&format!("restore --name east --snapshot 3 {from}"), "has no such snapshot");
    restored.run(&format!("restore --name east --snapshot 1 {from}"));
    assert_eq!([&restored, &books].map(|own| own.json("report --month 2025-11")["total"].clone()), ["2.00", "4.00"]);
    restored.refuses(&format!("restore --name east {from}"), "has a ledger that is not empty");
}

#[test]
fn what_is_damaged_or_newer_leaves_the_folder_without_a_ledger() {
    let books = two_months("");
    books.run("archive write a");
    books.run("backup b.duckdb");
    let restored = empty_like(&books);
    let refuses = |source: &str, cause: &str| {
        restored.refuses(&format!("restore :: {}", books.path(source).display()), cause);
        assert_eq!(fs::read_dir(restored.path("")).unwrap().count(), 1, "only the configuration");
    };
    let path = files(&books, ".jsonl").pop_first().unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let with = |change: fn(&mut Value)| {
        let mut manifest = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
        change(&mut manifest);
        let sha256 = Digest::of(manifest.to_string().as_bytes());
        fs::write(&path, format!("{{\"gpuledger_archive\":1,\"sha256\":\"{sha256}\"}}\n{manifest}")).unwrap();
    };
    with(|own| own["ledger"]["schema_version"] = 999.into());
    refuses("a", "schema version 999");
    with(|own| drop(own["tables"].as_object_mut().unwrap().remove("credit")));
    refuses("a", "its table \"credit\" is not as schema version");
    with(|_| {});
    fs::write(files(&books, "/workload/").pop_first().unwrap(), "").unwrap();
    refuses("a", "is damaged: it has 0 bytes");

    refuses("c.toml", "c.toml");
    Connection::open(books.path("other.duckdb")).unwrap().execute_batch("CREATE TABLE t (n INT)").unwrap();
    refuses("other.duckdb", "no ledger");
    let whole = fs::read(books.path("b.duckdb")).unwrap();
    fs::write(books.path("short.duckdb"), &whole[..whole.len() / 2]).unwrap();
    refuses("short.duckdb", "cannot restore");
    books.write("b.duckdb.wal", "");
    refuses("b.duckdb", "a ledger in use");
}

//! An empty aggregator becomes the one that was archived or backed up, and goes on from there.

use std::fs;

use duckdb::Connection;
use gpuledger::ledger::Ledger;
use gpuledger_model::ids::Digest;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome};
use serde_json::Value;

use crate::archive::{files, two_months};
use crate::commands::TestFolder;
use crate::support::*;

const ODD_FOLDER: &str = "it's [a]*? %41 é#x=1";

/// Returns a folder with a closed month, every sort of correction, a token, and a batch that was set aside.
fn eventful_folder() -> TestFolder {
    let folder = two_months("");
    folder.run("close --month 2025-10");
    let garbage = EncodedBatch { body: vec![0, 159, 146, 150], ..encoded_batch(8, 1, []) };
    send(&folder.open_ledger(), &[encoded_batch(7, 1, [exclusive("H100#2", "b", "2025-10-11 00:00", 45)]), garbage]);
    folder.write("jobs.csv", "tenant,start,duration,gpus,model\n\"'); DROP TABLE usage; --\",2025-10-20,90m,2,H100");
    folder.run("import jobs.csv");
    folder.run("reassign a --month 2025-10 --to b --reason mislabelled");
    folder.run("credit --month 2025-10 --tenant b --amount 1 --reason outage");
    folder.run("move-cost --month 2025-10 --tenant b --to 0417 --amount 1 --reason grant");
    folder.run("token create --role viewer");
    folder
}

/// Returns a data folder with no ledger, and the same configuration as `folder`.
fn empty_like(folder: &TestFolder) -> TestFolder {
    let empty = TestFolder::new(&fs::read_to_string(folder.path("c.toml")).unwrap(), []);
    fs::remove_file(empty.path("ledger.duckdb")).unwrap();
    empty
}

/// Returns every row of every table but `except`, as text.
fn contents(folder: &TestFolder, except: &str) -> Vec<String> {
    let database = Connection::open(folder.path("ledger.duckdb")).unwrap();
    let texts = |sql: &str| -> Vec<String> {
        database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let tables = texts(&format!("SELECT table_name FROM duckdb_tables() WHERE table_name <> '{except}' ORDER BY 1"));
    tables
        .iter()
        .flat_map(|table| texts(&format!("SELECT '{table} ' || t::VARCHAR FROM {table} AS t ORDER BY 1")))
        .collect()
}

/// Asserts that both ledgers recognise a repeated batch, give new usage and new imports the same ids, and bill alike.
fn assert_both_continue_alike(original: &TestFolder, restored: &TestFolder) {
    let statements = [original, restored].map(|folder| {
        let repeat = encoded_batch(7, 1, [exclusive("H100#2", "b", "2025-10-11 00:00", 45)]);
        let next = encoded_batch(7, 2, [exclusive("H100#3", "c", "2025-11-11 00:00", 30)]);
        let outcomes: Vec<_> =
            send(&folder.open_ledger(), &[repeat, next]).into_iter().map(|receipt| receipt.outcome).collect();
        assert_eq!(outcomes, [Outcome::Duplicate, Outcome::Stored]);
        folder.write("more.csv", "tenant,start,duration,gpus,model\nd,2025-11-20,1h,1,H100");
        folder.run("import more.csv");
        folder.assert_prints("verify", "Closed months, all intact: 1");
        let ids: Vec<_> =
            folder.json("imports").as_array().unwrap().iter().map(|import| import["id"].clone()).collect();
        (folder.json("report --month 2025-10"), folder.json("report --month 2025-11"), ids)
    });
    assert_eq!(statements[0], statements[1]);
    // November has 2 + 1 + 2 of its own. October adds 1.50 and 6 that came late, less the credit.
    let (_, november, _) = &statements[1];
    assert_eq!(november["total"], "11.50");
}

#[test]
fn a_ledger_comes_back_from_its_archive_row_for_row() {
    let folder = eventful_folder();
    let top = tempfile::tempdir().unwrap();
    folder.run(&format!("archive write :: {ODD_FOLDER}"));
    let restored = empty_like(&folder);
    // A server that has only been started leaves a ledger with nothing in it.
    drop(restored.open_ledger());
    restored
        .assert_prints(&format!("restore :: {}", folder.path(ODD_FOLDER).display()), "Restored snapshot 1 of default");
    assert!(contents(&folder, "").iter().any(|row| row.starts_with("set_aside ")));
    assert_eq!(contents(&restored, ""), contents(&folder, ""));
    assert!(fs::read_to_string(restored.path("restored-terms.toml")).unwrap().contains("per_gpu_hour = \"2\""));

    let mut create_token = std::process::Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    let output = create_token
        .args(["token", "create", "--role", "admin", "--data"])
        .arg(top.path().join("a?b"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("a question mark") && !top.path().join("a?b").exists());
    let odd_data = top.path().join(ODD_FOLDER.replace('?', ""));
    let mut into_odd = std::process::Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    into_odd.arg("restore").arg(folder.path(ODD_FOLDER)).arg("--config").arg(folder.path("c.toml"));
    assert!(into_odd.arg("--data").arg(&odd_data).status().unwrap().success());
    assert_eq!(Ledger::open(&odd_data).unwrap().verify().unwrap().closed.len(), 1);

    restored.assert_prints(&format!("archive write :: {}", folder.path(ODD_FOLDER).display()), "New: 0 files");
    assert_both_continue_alike(&folder, &restored);
}

#[test]
fn a_ledger_comes_back_from_its_backup_row_for_row() {
    let folder = eventful_folder();
    folder.run("backup b.duckdb");
    let restored = empty_like(&folder);
    restored.run(&format!("restore :: {}", folder.path("b.duckdb").display()));
    // The backup's own entry had no outcome yet.
    assert_eq!(contents(&restored, "audit"), contents(&folder, "audit"));
    assert_both_continue_alike(&folder, &restored);
}

/// The archive has schema version 8, the first that was released.
#[test]
fn an_archive_of_format_version_1_is_restored_whole() {
    let restored = empty_like(&two_months(""));
    let manifest_dir = env!("CARGO_MANIFEST_DIR");
    restored.run(&format!("restore :: {manifest_dir}/tests/ledger/archive-1"));
    fs::rename(restored.path("restored-terms.toml"), restored.path("c.toml")).unwrap();
    restored.assert_prints("verify", "Closed months, all intact: 1");
    // An hour of one GPU at 2, and then 90 minutes of two that came late, less a credit of 1.
    let totals = ["2025-10", "2025-11"].map(|month| restored.json(&format!("report --month {month}"))["total"].clone());
    assert_eq!(totals, ["2.00", "5.00"]);
}

#[test]
fn an_earlier_snapshot_and_one_aggregator_of_several_can_be_chosen() {
    let folder = two_months("");
    folder.run("archive write a --name east");
    deliver_late(&folder.open_ledger(), [exclusive("H100#2", "b", "2025-11-04 00:00", 60)]);
    folder.run("archive write a --name east");
    folder.run("archive write a --name west");
    let restored = empty_like(&folder);
    let from = format!(":: {}", folder.path("a").display());
    restored.assert_fails(&format!("restore {from}"), "has the aggregators east and west; choose with --name");
    restored.assert_fails(&format!("restore --name north {from}"), "has no aggregator north");
    restored.assert_fails(&format!("restore --name east --snapshot 3 {from}"), "has no such snapshot");
    restored.run(&format!("restore --name east --snapshot 1 {from}"));
    assert_eq!(
        [&restored, &folder].map(|folder| folder.json("report --month 2025-11")["total"].clone()),
        ["2.00", "4.00"]
    );
    restored.assert_fails(&format!("restore --name east {from}"), "has a ledger that is not empty");
}

#[test]
fn what_is_damaged_or_newer_leaves_the_folder_without_a_ledger() {
    let folder = two_months("");
    folder.run("archive write a");
    folder.run("backup b.duckdb");
    let restored = empty_like(&folder);
    let assert_fails = |source: &str, cause: &str| {
        restored.assert_fails(&format!("restore :: {}", folder.path(source).display()), cause);
        assert_eq!(fs::read_dir(restored.path("")).unwrap().count(), 1, "only the configuration");
    };
    let path = files(&folder, ".jsonl").pop_first().unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let with = |change: fn(&mut Value)| {
        let (_, body) = text.split_once('\n').unwrap();
        let mut manifest = serde_json::from_str(body).unwrap();
        change(&mut manifest);
        let sha256 = Digest::sha256(manifest.to_string().as_bytes());
        fs::write(&path, format!("{{\"gpuledger_archive\":1,\"sha256\":\"{sha256}\"}}\n{manifest}")).unwrap();
    };
    with(|manifest| manifest["ledger"]["schema_version"] = 999.into());
    assert_fails("a", "schema version 999");
    with(|manifest| drop(manifest["tables"].as_object_mut().unwrap().remove("credit")));
    assert_fails("a", "its table \"credit\" is not as schema version");
    with(|_| {});
    fs::write(files(&folder, "/workload/").pop_first().unwrap(), "").unwrap();
    assert_fails("a", "is damaged: it has 0 bytes");

    assert_fails("c.toml", "c.toml");
    Connection::open(folder.path("other.duckdb")).unwrap().execute_batch("CREATE TABLE t (n INT)").unwrap();
    assert_fails("other.duckdb", "no ledger");
    let whole = fs::read(folder.path("b.duckdb")).unwrap();
    fs::write(folder.path("short.duckdb"), &whole[..whole.len() / 2]).unwrap();
    assert_fails("short.duckdb", "cannot restore");
    folder.write("b.duckdb.wal", "");
    assert_fails("b.duckdb", "a ledger in use");
}

//! Two aggregators share an archive on a real S3 server. Real Spark prices it, and a third is rebuilt from it.

mod object_lock;
mod statement;
mod storage;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use gpuledger_model::ids::Digest;
use gpuledger_tests::seeded::{deliver, send, usage};
use gpuledger_tests::{Daemon, program, run};
use serde_json::Value;
use tempfile::TempDir;

use self::statement::{assert_matches, spark_submit};
use self::storage::{ACCESS_KEY, ENDPOINT, SECRET_KEY, TLS_ENDPOINT};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/real/archive");
const LOCATION: &str = "s3://books/gpu/[fleet]*%41+é";

/// Returns a command for the aggregator `name`, whose data folder and configuration are named after it.
fn gpuledger(folder: &Path, name: &str, arguments: &str) -> Command {
    let mut command = program("gpuledger");
    command.current_dir(folder).args(arguments.split(' ')).args(["--data", name, "--config", &format!("{name}.toml")]);
    command
}

/// Several aggregators, whose files are all in one temporary folder.
struct Fleet(TempDir);

impl Fleet {
    fn folder(&self) -> &Path {
        self.0.path()
    }

    fn with_key(&self, mut command: Command) -> Command {
        command.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        command.env("AWS_ENDPOINT_URL", ENDPOINT).env("HOME", self.folder());
        command
    }

    /// Runs commands for the aggregator `name`, and returns their output. `$` stands for the archive's location.
    #[track_caller]
    fn run(&self, name: &str, commands: &[&str]) -> String {
        let mut output = String::new();
        for arguments in commands {
            let command = gpuledger(self.folder(), name, &arguments.replace('$', LOCATION));
            output += &run(&mut self.with_key(command)).succeeded();
        }
        output
    }

    fn statement(&self, name: &str, month: &str) -> Value {
        serde_json::from_str(&self.run(name, &[&format!("report --month {month} --format json")])).unwrap()
    }

    /// Archives both aggregators, asserts that Spark's statement is their sum, and returns its lines and corrections.
    fn archive_and_compare(&self, month: &str) -> Vec<Value> {
        self.run("east", &["archive write $ --name east"]);
        self.run("west", &["archive write $"]);
        run(&mut self.with_key(spark_submit(self.folder(), &format!("{LOCATION} --month {month}")))).succeeded();
        let spark = serde_json::from_slice(&fs::read(self.folder().join("out.json")).unwrap()).unwrap();
        assert_matches(&spark, &["east", "west"].map(|name| (name, self.statement(name, month))))
    }
}

/// Lists the different values that the lines have for `key`, in alphabetical order.
fn distinct_values(lines: &[Value], key: &str) -> String {
    let values: BTreeSet<&str> = lines.iter().filter_map(|line| line[key].as_str()).collect();
    values.into_iter().collect::<Vec<_>>().join(" ")
}

/// Sends a large batch of random bytes. The ledger sets it aside and keeps it, so the archive gets a file that is
/// uploaded in several parts.
fn send_large_invalid_batch(aggregator: &Daemon) {
    let noise = (0..400_000_u32).flat_map(|number| Digest::sha256(&number.to_le_bytes()).0).collect();
    let (status, _) = send(aggregator, noise);
    assert_eq!(status, 422);
}

#[test]
fn spark_makes_one_statement_of_two_aggregators_in_s3_to_the_cent() {
    if !storage::run_isolated("archive::spark_makes_one_statement_of_two_aggregators_in_s3_to_the_cent") {
        return;
    }
    let fleet = Fleet(TempDir::new().unwrap());
    let folder = fleet.folder();
    let _storage = storage::start(folder);
    for name in ["east.toml", "west.toml", "jobs.sacct"] {
        fs::copy(Path::new(FILES).join(name), folder.join(name)).unwrap();
    }
    let jobs = "id,tenant,start,duration,gpus,model\n11,old-lab,2025-10-10,90m,2,NVIDIA H200\n12,new,2025-10-31T20:00:00,9h,1/7,NVIDIA H100";
    fs::write(folder.join("jobs.csv"), jobs).unwrap();
    fs::write(folder.join("shorter.csv"), jobs.replace("9h", "2h")).unwrap();

    // October is open in the east. In the west it is closed, and has corrections for September.
    fleet.run("east", &["demo --month 2025-10"]);
    let west = Daemon::start(&mut gpuledger(folder, "west", "serve --listen 127.0.0.1:0"));
    for start in ["2025-09-29T00:00:00Z", "2025-10-24T00:00:00Z", "2025-10-30T00:00:00Z"] {
        deliver(&west, "west", "n1", usage(0..8, start, 96));
    }
    fleet.run(
        "west",
        &[
            "import jobs.sacct",
            "import jobs.csv --set cluster=west --unmetered",
            "close --month 2025-09 --override early",
        ],
    );
    deliver(&west, "west-2", "n3", usage(8..12, "2025-09-30T00:00:00Z", 48));
    fleet.run(
        "west",
        &[
            "reassign guests/p1 --cluster west --month 2025-09 --to sweeps --reason lent",
            "credit --month 2025-09 --tenant vision --amount 3.33 --reason outage",
            "close --month 2025-10 --override early",
        ],
    );
    let october = fleet.archive_and_compare("2025-10");
    assert_eq!(distinct_values(&october, "kind"), "credit energy idle memory reservation usage");

    // November is open in both, and carries every sort of correction.
    fleet.run(
        "east",
        &[
            "close --month 2025-10",
            "import jobs.csv --set cluster=east --unmetered",
            "reassign 9 --month 2025-10 --to vision --reason mislabelled",
            "credit --month 2025-11 --tenant language --amount -5 --reason support",
            "move-cost --month 2025-10 --tenant vision --to 0417 --amount 1.11 --reason grant",
        ],
    );
    deliver(&west, "west", "n2", usage(12..16, "2025-10-25T00:00:00Z", 200));
    // The B300 gets a price, and other terms change, which must not affect the closed months.
    let terms = fs::read_to_string(folder.join("west.toml")).unwrap() + "[[rate]]\nmodel = '*B300'\nper_gpu_hour = 7";
    let terms = terms.replace("\"fixed\"\nidle_shares", "\"even\"\n# idle_shares");
    fs::write(folder.join("west.toml"), terms.replace("2.75", "3.10").replace("\"7%\"", "\"9%\"")).unwrap();
    fleet.run(
        "west",
        &[
            "import shorter.csv --set cluster=west --unmetered --replace",
            "reassign vision-2/p0 --cluster west --from vision --month 2025-10 --to speech --reason moved",
            "credit --month 2025-10 --tenant vision --amount 7.77 --reason outage",
            "move-cost --month 2025-10 --tenant vision --from 4711 --to 0417 --amount 0.55 --reason miscoded",
            "reassign unknown --cluster west --month 2025-11 --to sweeps --reason found",
            "nodes retire n3 --reason sold",
        ],
    );
    send_large_invalid_batch(&west);
    let november = fleet.archive_and_compare("2025-11");
    assert_eq!(
        distinct_values(&november, "cause"),
        "cost_move credit late_usage reassignment repriced withdrawn_usage"
    );
    assert_eq!(distinct_values(&november, "rate/origin"), "burst later_rate rate recovery reservation");
    assert!(november.iter().any(|line| line["corrects"]["month"] == "2025-09"));
    let is_shared = |line: &&Value| line["payer"]["cost_centres"][2]["name"] == "R&D";
    for parent in ["research", "product"] {
        assert!(november.iter().filter(is_shared).any(|line| line["payer"]["ancestors"][0] == parent), "{parent}");
    }

    rebuild_over_tls(&fleet);

    // The rebuilt ledger under a second name would bill the same GPUs twice.
    fleet.run("rebuilt", &["archive write $ --name twin"]);
    let arguments = format!("{LOCATION} --month 2025-11 --aggregator west --aggregator twin --allow-repeated-terms");
    let twice = run(&mut fleet.with_key(spark_submit(folder, &arguments)));
    assert!(!twice.success && twice.stdout.contains("twin and west both have the GPU"), "{twice:#?}");
}

/// Restores the west from the archive as the aggregator `rebuilt`, and checks that it takes the place of the west.
fn rebuild_over_tls(fleet: &Fleet) {
    let folder = fleet.folder();
    let configure = |secret: &str, extra_keys: &str| {
        fs::write(folder.join("key"), format!("aws_access_key_id={ACCESS_KEY}\naws_secret_access_key={secret}"))
            .unwrap();
        let archive =
            format!("location = '{LOCATION}'\nname = 'west'\nendpoint = '{TLS_ENDPOINT}'\ncredentials_file = 'key'");
        let terms = fs::read_to_string(folder.join("west.toml")).unwrap();
        fs::write(folder.join("rebuilt.toml"), format!("{terms}\n[archive]\n{archive}\nkeep = '0s'\n{extra_keys}"))
            .unwrap();
    };
    configure(SECRET_KEY, "");
    run(&mut gpuledger(folder, "rebuilt", "restore")).failed_with(&["cannot list s3://books/gpu/", "certificate"]);
    configure("wrong", "ca_file = 's3.crt'");
    run(&mut gpuledger(folder, "rebuilt", "restore")).failed_with(&["cannot list s3://books/gpu/", "403"]);
    configure(SECRET_KEY, "ca_file = 's3.crt'");
    fleet.run("rebuilt", &["restore"]);
    for month in ["2025-09", "2025-10", "2025-11"] {
        assert_eq!(fleet.statement("rebuilt", month), fleet.statement("west", month));
    }
    assert_eq!(fleet.run("rebuilt", &["verify"]), fleet.run("west", &["verify"]));

    // The rebuilt aggregator continues the west's snapshots, and prunes only those.
    assert!(fleet.run("rebuilt", &["archive write"]).contains("New: 0 files"));
    let listed: Value = serde_json::from_str(&fleet.run("rebuilt", &["archive list --format json"])).unwrap();
    let listed = listed.as_array().unwrap().iter().map(|row| format!("{} {}", row["aggregator"], row["snapshot"]));
    assert_eq!(listed.collect::<Vec<_>>(), ["\"east\" 1", "\"east\" 2", "\"west\" 3"]);
    fleet.run("rebuilt", &["archive check"]);
}

#[test]
fn the_spark_job_refuses_what_it_cannot_price() {
    if !storage::run_isolated("archive::the_spark_job_refuses_what_it_cannot_price") {
        return;
    }
    let mut python = Command::new("python3");
    python.arg(format!("{FILES}/test_job.py")).arg(program("gpuledger").get_program());
    run(python.env("PYTHONPATH", format!("{FILES}/../../../spark")).env_remove("LD_LIBRARY_PATH")).succeeded();
}

//! Tests the commands as a user would type them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gpuledger_tests::{Daemon, decimal_value, get, program, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{HELD, busy_node};

/// Builds a command that runs the program `name` in `folder`. The arguments are separated by spaces.
fn in_folder(folder: &TempDir, name: &str, arguments: &str) -> Command {
    let mut command = program(name);
    command.current_dir(folder.path()).args(arguments.split(' '));
    command
}

#[test]
fn commands_work_while_serve_has_the_database_and_after_it_is_killed() {
    let folder = TempDir::new().unwrap();
    // This name makes the socket's path too long for a socket address.
    let data = "d".repeat(120);
    let gpuledger = |arguments: &str| in_folder(&folder, "gpuledger", &format!("{arguments} --data {data}"));
    for (file, text) in [
        ("c.toml", "timezone = 'Asia/Tokyo'\n[[rate]]\nper_gpu_hour = '2.50'"),
        ("other.toml", "[[rate]]\nper_gpu_hour = '1'"),
        ("jobs.csv", "tenant,start,end,gpus,model\nvision,2026-11-01,2026-11-02,1,H100"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    let server = Daemon::start(&mut gpuledger("serve --listen 127.0.0.1:0 --config c.toml"));
    let socket = folder.path().join(&data).join("gpuledger.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert!(run(&mut gpuledger("import jobs.csv")).succeeded().contains("Asia/Tokyo"));
    let statement = run(&mut gpuledger("report --month 2026-11 --format json")).json();
    assert_eq!([&statement["tenants"][0]["gpu_hours"], &statement["total"]], ["24.000000", "60.00"]);
    assert_eq!(serde_json::from_str::<Value>(&server.body("/api/v1/statements/2026-11")).unwrap(), statement);
    assert_eq!(
        run(&mut gpuledger("report --month 2026-11 --format json --config other.toml")).json()["total"],
        "15.00"
    );
    assert!(run(&mut gpuledger("verify")).succeeded().contains("1 imported rows"));
    assert_eq!(server.status("/api/v1/statements/2026-13"), 400);
    let (status, _) = get(&format!("{}/api/v1/statements/2026-11", server.url()), &[("host", "rebound.example")]);
    assert_eq!(status, 403);
    run(&mut gpuledger("serve --listen 127.0.0.1:0")).failed_with(&["another `gpuledger serve`"]);

    drop(server);
    let report = || run(&mut gpuledger("report --month 2026-11 --format json --config c.toml")).json();
    std::thread::scope(|scope| {
        let concurrent_reports: Vec<_> = (0..3).map(|_| scope.spawn(report)).collect();
        for thread in concurrent_reports {
            assert_eq!(thread.join().unwrap(), statement);
        }
    });
    Daemon::start(&mut gpuledger("serve --listen 127.0.0.1:0")).stop();
    assert!(!socket.exists());
}

#[test]
fn serve_local_meters_this_machine_in_one_command() {
    let (rig, _) = busy_node(1, "1h");
    let server =
        Daemon::start(rig.on_simulated_host(&mut rig.gpuledger(&["serve", "--local", "--listen", "127.0.0.1:0"])));
    let scrape = server.wait_for_metric(HELD, &[("tenant", "vision")], 1.0);
    assert_eq!(scrape.sum("gpuledger_exporter_info", &[("simulated", "true")]), Some(1.0));
    server.stop();
    assert!(Some(decimal_value(&rig.statement()["tenants"][0]["gpu_seconds"])) >= scrape.sum(HELD, &[]));
    assert!(run(&mut rig.gpuledger(&["report"])).succeeded().contains("SIMULATED"));
}

#[test]
fn a_command_that_cannot_work_fails_with_the_cause_and_leaves_no_files() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("bad.toml"), "currency = 'EUR'\n\n[meter]\nflsh = '1s'\n").unwrap();
    let no_driver = ["no NVIDIA driver", "./none.so", "gpuledger demo"];
    for (name, arguments, parts) in [
        ("gpuledger-exporter", "--nvml-library ./none.so --address 127.0.0.1:0 --state-dir s", &no_driver[..]),
        ("gpuledger", "serve --local --nvml-library ./none.so --listen 127.0.0.1:0 --data d", &no_driver),
        ("gpuledger", "serve --listen 0.0.0.0:0 --data d", &["loopback only"]),
        ("gpuledger", "serve --listen :0 --data d", &["loopback only"]),
        ("gpuledger-exporter", "--config bad.toml --address 127.0.0.1:0", &["bad.toml: line 4", "`flsh`"]),
        ("gpuledger", "report --config bad.toml --data d", &["bad.toml: line 4", "`flsh`"]),
        ("gpuledger", "report --config none.toml --data d", &["none.toml"]),
        ("gpuledger", "report --data d", &["no data folder d"]),
        ("gpuledger", "report --data . --month 2026-13", &["YYYY-MM"]),
        ("gpuledger", "import none.csv --data d", &["none.csv"]),
        ("gpuledger", "import bad.toml --data d --map team=x", &["not a field"]),
    ] {
        run(&mut in_folder(&folder, name, arguments)).failed_with(parts);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_demo_bills_a_simulated_month_and_never_mixes_it_into_a_ledger() {
    let folder = TempDir::new().unwrap();
    let gpuledger = |arguments| in_folder(&folder, "gpuledger", arguments);
    let server = Daemon::start(&mut gpuledger("demo --month 2026-02 --serve --listen 127.0.0.1:0 --data d"));
    let statement = run(&mut gpuledger("report --month 2026-02 --format json --data d")).json();
    assert_eq!(statement["simulated"], true);
    assert_eq!(
        [&statement["fleet"]["capacity_gpu_hours"], &statement["unpriced_gpu_hours"]],
        ["6720.000000", "0.000000"]
    );
    let table = run(&mut gpuledger("report --month 2026-02 --data d")).succeeded();
    assert!(
        ["SIMULATED", "exclusive", " mig ", " mps ", "time_slice"].iter().all(|word| table.contains(word)),
        "{table}"
    );
    server.stop();

    run(&mut gpuledger("demo --data d")).failed_with(&["has a ledger already"]);
    let demo = run(&mut gpuledger("demo --month 2026-02")).succeeded();
    let episodes = demo.strip_prefix(&table).unwrap();
    assert!(["by tenant language", "GPU-hours, worth"].iter().all(|words| episodes.contains(words)), "{episodes}");

    // Two jobs that report no progress meet once. The neighbour is paced without a restart, and is let go again.
    assert!(episodes.contains("by tenant sweeps") && table.contains("% of the time"), "{demo}");
    let sweeps = statement["tenants"].as_array().unwrap().iter().find(|tenant| tenant["tenant"] == "sweeps").unwrap();
    let throttles = sweeps["throttles"].as_array().unwrap();
    assert!(throttles.iter().all(|throttle| throttle["way"] == "pacing" && throttle["restarts"] == 0), "{sweeps}");
    assert!(throttles.iter().any(|throttle| throttle["outcome"] == "mended"), "{sweeps}");
    assert_eq!(throttles.last().unwrap()["to_percent"], 100);
}

#[test]
fn identify_prints_the_ids_in_a_cgroup_file() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("cgroup"), "0::/system.slice/slurmstepd.scope/job_7/step_0\n").unwrap();
    let identity = run(&mut in_folder(&folder, "gpuledger-exporter", "identify --cgroup-file cgroup")).json();
    assert_eq!(identity, json!({"pod_uid": null, "container_id": null, "slurm_job": "7", "unit": null}));
}

//! NVIDIA's own Python client reads the stand-in, and sees what nvidia-smi saw on real GPUs.
//!
//! The captures are from utkuozdemir/nvidia_gpu_exporter (MIT).

use std::fs;
use std::process::Command;

use gpuledger_nvml_stand_in::SCENARIO_VARIABLE;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Role};
use gpuledger_tests::{node_with, run, stand_in_library};
use serde_json::{Value, json};

use crate::reference;

/// The output of several nvidia-smi commands on one real GPU.
struct Capture(String);

impl Capture {
    fn load(name: &str) -> Capture {
        Capture(fs::read_to_string(reference(&format!("nvidia-smi/{name}__590.48.01.txt"))).unwrap())
    }

    /// Returns the lines between a heading's rule of `#` and the next rule.
    fn section(&self, heading: &str) -> Vec<&str> {
        let (_, after) = self.0.split_once(&format!("# {heading}")).unwrap();
        after
            .lines()
            .skip_while(|line| !line.starts_with("####"))
            .skip(1)
            .take_while(|line| !line.starts_with("####"))
            .collect()
    }

    /// Returns the words of each row of the loaded GPU's table, without `MiB` and the rules.
    fn table(&self) -> Vec<Vec<&str>> {
        let rows = self.section("load :: nvidia-smi (default table)").into_iter().filter(|line| line.starts_with('|'));
        rows.map(|line| {
            line.split_whitespace()
                .filter(|word| !matches!(*word, "|" | "/"))
                .map(|word| word.trim_end_matches("MiB"))
                .collect()
        })
        .collect()
    }

    /// Returns each process's GPU instance, compute instance, id and MiB.
    fn processes(&self) -> Vec<[&str; 4]> {
        self.table().iter().filter(|row| row.get(4) == Some(&"C")).map(|row| [row[1], row[2], row[3], row[6]]).collect()
    }

    /// Returns each MIG device's GPU, GPU instance, compute instance, index, used and total MiB, SMs, ECC errors, copy
    /// engines and further columns.
    fn mig_rows(&self) -> Vec<Vec<u64>> {
        let numbers = |row: &Vec<&str>| row.iter().map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>();
        self.table().iter().filter_map(numbers).filter(|row| row.len() == 13).collect()
    }

    /// Builds a simulated device with the same layout and processes. Only the last process computes.
    fn simulate(&self, model: Model) -> Device {
        let listing = self.section("capabilities :: list");
        let names = listing.iter().filter_map(|line| line.trim().strip_prefix("MIG ")?.split(' ').next());
        let layout: Vec<(u32, &str)> = self.mig_rows().iter().map(|row| row[1] as u32).zip(names).collect();
        let mut device =
            if layout.is_empty() { Device::new(model, 1) } else { Device::new(model, 1).with_mig(&layout) };
        for [gpu_instance, compute_instance, pid, mib] in self.processes() {
            let here = |row: &Vec<u64>| [row[1], row[2]].map(|id| id.to_string()) == [gpu_instance, compute_instance];
            let slice = self.mig_rows().iter().position(here).unwrap_or(0);
            device.jobs.push(Job { slice, ..Job::new(pid.parse().unwrap(), "", mib.parse().unwrap(), 0.0) });
        }
        device.jobs.last_mut().unwrap().demand = 1.0;
        device
    }
}

fn read_with_python(device: Device) -> Value {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(stand_in_library(), folder.path().join("libnvidia-ml.so.1")).unwrap();
    fs::write(folder.path().join("node.json"), json!(node_with(vec![device])).to_string()).unwrap();
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/nvml_client.py"));
    run(python.env("LD_LIBRARY_PATH", folder.path()).env(SCENARIO_VARIABLE, folder.path().join("node.json"))).json()
}

/// Reads a device like the captured one, and checks what all captures show.
fn compare(name: &str, model: Model) -> (Capture, Value) {
    let capture = Capture::load(name);
    let seen = read_with_python(capture.simulate(model));
    let listed = capture.section("capabilities :: list")[0];
    assert!(listed.starts_with(&format!("GPU 0: {} (UUID: GPU-", seen["name"].as_str().unwrap())), "{listed}");
    assert_eq!(seen["uuid"].as_str().unwrap().len(), listed.split("UUID: ").nth(1).unwrap().len() - 1);
    assert!(capture.table()[0].contains(&seen["driver"].as_str().unwrap()));
    assert_eq!(
        (&seen["count"], &seen["has_gpm"], seen["processes"].as_array().unwrap().len()),
        (&json!(1), &json!(1), 3)
    );
    assert_eq!(seen["processes"], json!(capture.processes()));

    // The columns are fan, temperature, state, power, cap, used and total memory, and utilisation.
    let table = capture.table();
    let board = table.iter().find(|row| row.get(2) == Some(&"P0")).unwrap();
    assert_eq!(seen["memory"]["total"].to_string(), board[6]);
    // A real driver keeps a few MiB for each process, which the stand-in does not model.
    assert!(seen["memory"]["used"].as_u64().unwrap().abs_diff(board[5].parse().unwrap()) <= 21, "{seen:#}");
    assert_eq!(
        seen["utilization"],
        board[7].strip_suffix('%').map_or(json!("NotSupported"), |percent| percent.parse().unwrap())
    );
    let mj_since_boot = seen["milliwatts"].as_f64().unwrap() * 60.0;
    assert!((1.0..2.0).contains(&(seen["millijoules"].as_f64().unwrap() / mj_since_boot + 0.01)), "{seen:#}");
    drop(table);
    (capture, seen)
}

#[test]
fn a_whole_h100_reads_like_the_real_one() {
    let (capture, seen) = compare("h100-80gb-hbm3", Model::H100);
    // Of the three processes, pmon has figures only for the one that computes.
    let pmon = capture.section("load :: pmon");
    let rows = pmon
        .iter()
        .filter(|line| !line.starts_with('#'))
        .take(3)
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let sampled: Vec<_> =
        rows.filter(|row| row[3] != "-").map(|row| json!([row[1].parse::<u32>().unwrap(), 100])).collect();
    assert_eq!(seen["samples"], json!(sampled));
    assert_eq!(
        (&seen["mig_mode"], &seen["mig"][0], &seen["memory"]["reserved"]),
        (&json!(0), &json!("NotFound"), &json!(479))
    );
    assert_eq!(seen["gpm"], json!([100.0, 80.0, 40.0, 25.0]));
}

#[test]
fn mig_on_an_h100_and_split_compute_instances_on_an_h200_read_like_the_real_ones() {
    for (name, model, instances) in [("h100-mig", Model::H100, 4), ("h200-mig", Model::H200, 5)] {
        let (capture, seen) = compare(name, model);
        assert_eq!(
            (&seen["mig_mode"], &seen["samples"], &seen["mig"][instances]),
            (&json!(1), &json!("NotSupported"), &json!("NotFound"))
        );
        assert_eq!(capture.mig_rows().len(), instances);
        for (row, listed) in capture.mig_rows().iter().zip(&capture.section("capabilities :: list")[1..]) {
            let mig = &seen["mig"][row[3] as usize];
            let profile = listed.split_whitespace().nth(1).unwrap();
            assert_eq!(mig["name"], format!("{} MIG {profile}", seen["name"].as_str().unwrap()));
            assert_eq!(
                json!([mig["ids"], mig["memory"]["total"], mig["sm_count"], mig["copy_engines"]]),
                json!([row[1..3], row[5], row[6], row[8]])
            );
            assert!(mig["memory"]["used"].as_u64().unwrap().abs_diff(row[4]) <= 21, "{mig:#}");
            assert_eq!(
                [&mig["utilization"], &mig["samples"], &mig["milliwatts"]],
                ["NotSupported", "InvalidArgument", "NotSupported"]
            );
        }
        if model == Model::H200 {
            // The load is on the 2c instance of the 3g one.
            let busy = |index: usize, key: &str| seen["mig"][index][key][0].as_f64().unwrap();
            assert_eq!([busy(0, "gpm"), busy(1, "gpm"), busy(0, "instance_gpm")], [0.0, 100.0, 66.667]);
        }
    }
}

#[test]
fn mps_clients_are_in_their_own_list_and_their_load_is_the_servers() {
    let client = |pid, mib| Job { role: Role::MpsClient, ..Job::new(pid, "", mib, 0.25) };
    let seen = read_with_python(Device {
        jobs: vec![Job::mps_server(7), client(8, 2_354), client(9, 7_986)],
        ..Device::new(Model::H100, 1)
    });
    assert_eq!(seen["processes"], json!([["N/A", "N/A", "7", "30"]]));
    assert_eq!(seen["mps_processes"], json!([["N/A", "N/A", "8", "2354"], ["N/A", "N/A", "9", "7986"]]));
    assert_eq!(seen["samples"], json!([[7, 50]]));
}

#[test]
fn the_stand_in_has_no_call_that_the_real_library_lacks() {
    let capture = Capture::load("h100-mig");
    let real = capture.section("capabilities :: nvml-symbols");
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(stand_in_library())).succeeded();
    let simulated: Vec<&str> = symbols.split_whitespace().filter(|word| word.starts_with("nvml")).collect();
    assert!(simulated.len() > 25);
    assert_eq!(simulated.iter().filter(|symbol| !real.contains(symbol)).collect::<Vec<_>>(), [&""; 0]);
}

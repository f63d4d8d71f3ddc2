//! Tests the exporter as a drop-in replacement for dcgm-exporter, started with the same flags and variables.

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{ALWAYS, Device, Fault, Job, Links};
use gpuledger_tests::{Daemon, Identity, Rig, Scrape, eventually, node_with, run};

use crate::telemetry::worn_health;
use crate::xids::xid;
use crate::{HELD, busy_node};

/// Returns the name and type of each DCGM series, without the prefix `DCGM_FI_`.
fn dcgm_series(scrape: &Scrape) -> Vec<&str> {
    scrape.text().lines().filter_map(|line| line.strip_prefix("# TYPE DCGM_FI_")).collect()
}

#[test]
fn the_default_series_are_served_in_the_names_and_units_of_either_dcgm_release_and_only_when_asked_for() {
    let (rig, mut node) = busy_node(1, "1s");
    node.devices[0].health = worn_health();
    node.devices[0].links = Some(Links::Switch);
    rig.simulate(&node);
    let scrape = |state, flags: &[&str]| {
        Daemon::start(rig.exporter_command(state, None).args(flags)).wait_for_metric(
            "gpuledger_device_activity_ratio",
            &[],
            0.0,
        )
    };
    let plain = scrape("a", &[]);
    let old = scrape("b", &["--dcgm"]);
    let new = scrape("c", &["--dcgm", "4.9"]);
    assert!(!plain.text().contains("DCGM_"));
    let mib = 1_048_576.0;
    for (old_name, old_value, new_name, new_value) in [
        ("DEV_SM_CLOCK", 1_980.0, "DEV_SM_CLOCK_HERTZ", 1.98e9),
        ("DEV_MEM_CLOCK", 2_619.0, "DEV_MEMORY_CLOCK_HERTZ", 2.619e9),
        ("DEV_MEMORY_TEMP", 56.0, "DEV_MEMORY_TEMP_CELSIUS", 56.0),
        ("DEV_GPU_TEMP", 50.0, "DEV_GPU_TEMP_CELSIUS", 50.0),
        ("DEV_POWER_USAGE", 349.5, "DEV_BOARD_POWER_WATTS", 349.5),
        ("DEV_PCIE_REPLAY_COUNTER", 9.0, "DEV_PCIE_REPLAY_TOTAL", 9.0),
        ("DEV_GPU_UTIL", 50.0, "DEV_GPU_UTIL_RATIO", 0.5),
        ("DEV_MEM_COPY_UTIL", 13.0, "DEV_MEMORY_UTIL_RATIO", 0.13),
        ("DEV_ENC_UTIL", 7.0, "DEV_ENC_UTIL_RATIO", 0.07),
        ("DEV_DEC_UTIL", 29.0, "DEV_DEC_UTIL_RATIO", 0.29),
        ("DEV_XID_ERRORS", 0.0, "DEV_XID_ERROR", 0.0),
        ("DEV_FB_FREE", 80_080.0, "DEV_FB_FREE_BYTES", 80_080.0 * mib),
        ("DEV_FB_USED", 1_000.0, "DEV_FB_USED_BYTES", 1_000.0 * mib),
        ("DEV_FB_RESERVED", 479.0, "DEV_FB_RESERVED_BYTES", 479.0 * mib),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", 45_000.0, "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", 4.5e10),
        ("DEV_UNCORRECTABLE_REMAPPED_ROWS", 4.0, "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", 4.0),
        ("DEV_CORRECTABLE_REMAPPED_ROWS", 3.0, "DEV_ROW_REMAP_CORRECTABLE_TOTAL", 3.0),
        ("DEV_ROW_REMAP_FAILURE", 1.0, "DEV_ROW_REMAP_FAILED", 1.0),
        ("PROF_GR_ENGINE_ACTIVE", 0.5, "PROF_GR_ENGINE_UTIL_RATIO", 0.5),
        ("PROF_PIPE_TENSOR_ACTIVE", 0.2, "PROF_TENSOR_UTIL_RATIO", 0.2),
        ("PROF_DRAM_ACTIVE", 0.125, "PROF_DRAM_UTIL_RATIO", 0.125),
        ("PROF_PCIE_TX_BYTES", 1e9, "PROF_PCIE_TX_BYTES", 1e9),
        ("PROF_PCIE_RX_BYTES", 3e9, "PROF_PCIE_RX_BYTES", 3e9),
    ] {
        let found =
            [(&old, old_name), (&new, new_name)].map(|(scrape, name)| scrape.sum(&format!("DCGM_FI_{name}"), &[]));
        assert_eq!(found, [Some(old_value), Some(new_value)], "{old_name}");
    }
    let joules = |scrape: &Scrape| scrape.sum("gpuledger_device_energy_joules_total", &[]).unwrap();
    assert!((old.sum("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", &[]).unwrap() / joules(&old) - 1e3).abs() < 1e-3);
    assert!((new.sum("DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL", &[]).unwrap() / joules(&new) - 1.0).abs() < 1e-6);
    assert!(dcgm_series(&old).contains(&"DEV_TOTAL_ENERGY_CONSUMPTION counter") && !old.text().contains("VGPU"));
    assert_eq!(
        new.sum("DCGM_FI_DEV_FB_CAPACITY_BYTES", &[("DCGM_FI_SYSTEM_DRIVER_VERSION", "590.48.01")]),
        Some(81_559.0 * mib)
    );
}

#[test]
fn with_the_helm_charts_variables_each_pod_is_labelled_and_no_board_total_is_repeated() {
    let mut rig = Rig::new(Identity::Staged, "1s");
    let kubelet = rig.start_kubelet();
    let mut devices: Vec<Device> = (0..3).map(|serial| Device::new(Model::H100, serial)).collect();
    devices[2] = devices[2].clone().with_mig(&[(1, "3g.40gb"), (2, "4g.40gb")]);
    kubelet.replicate(&devices[1].uuid, 4);
    let ids = [
        devices[0].uuid.clone(),
        format!("{}::0", devices[1].uuid),
        format!("{}::1", devices[1].uuid),
        "nvidia0/gi2".into(),
    ];
    let pods = [(&ids[0], 0, 0.5), (&ids[1], 1, 0.2), (&ids[2], 1, 0.51), (&ids[3], 2, 0.5)];
    for (number, (id, device, demand)) in pods.into_iter().enumerate() {
        let name = format!("pod-{number}");
        let uid = format!("0000000{number}-1111-4222-8333-444444444444");
        std::fs::create_dir_all(rig.path(&format!("pods/lab_{name}_{uid}"))).unwrap();
        kubelet.admit("lab", &name, &[id]);
        let job = rig.job_in_cgroup(
            &format!("/kubepods/pod{uid}/{}", number.to_string().repeat(64)),
            1_000 * (number as u64 + 1),
            demand,
        );
        devices[device].jobs.push(Job { slice: device / 2, ..job });
    }
    rig.simulate(&node_with(devices));

    let counters = "DCGM_FI_DEV_POWER_USAGE, gauge, W\nDCGM_FI_DEV_GPU_UTIL, gauge, %\nDCGM_FI_DEV_FB_USED, gauge, MiB\nDCGM_FI_DRIVER_VERSION, label, v\n";
    std::fs::write(rig.path("counters.csv"), counters).unwrap();
    let scrape = |divided: &str| {
        let mut command = rig.exporter_command(divided, None);
        command.env("DCGM_EXPORTER_COLLECTORS", rig.path("counters.csv")).env("KUBERNETES_VIRTUAL_GPUS", divided);
        command.envs([
            ("DCGM_EXPORTER_KUBERNETES", "true"),
            ("NODE_NAME", "n1"),
            ("DCGM_EXPORTER_INTERVAL", "30000"),
            ("DCGM_HPC_JOB_MAPPING_DIR", ""),
        ]);
        Daemon::start(&mut command).wait_for_metric("gpuledger_tenant_active_gpu_seconds_total", &[], 1.0)
    };
    let whole = scrape("false");
    let divided = scrape("true");

    let line = "DCGM_FI_DEV_FB_USED{gpu=\"2\",UUID=\"GPU-00000002-5111-4000-8000-000000000000\",pci_bus_id=\"00000000:1C:00.0\",\
        device=\"nvidia2\",modelName=\"NVIDIA H100 80GB HBM3\",GPU_I_PROFILE=\"4g.40gb\",GPU_I_ID=\"2\",Hostname=\"n1\",hostname=\"n1\",\
        DCGM_FI_DRIVER_VERSION=\"590.48.01\",container=\"main\",namespace=\"lab\",pod=\"pod-3\"} 4036\n";
    for scrape in [&whole, &divided] {
        assert!(scrape.text().contains(line), "{}", scrape.text());
        assert_eq!(scrape.text().matches("\nDCGM_FI_DEV_POWER_USAGE{").count(), 3);
        assert_eq!(scrape.sum("DCGM_FI_DEV_POWER_USAGE", &[]), scrape.sum("gpuledger_device_power_watts", &[]));
        assert_eq!(scrape.sum("DCGM_FI_DEV_POWER_USAGE", &[("pod", "pod-0")]), Some(349.5));
        assert_eq!(
            ["GPU_UTIL", "FB_USED"].map(|name| scrape.sum(&format!("DCGM_FI_DEV_{name}"), &[("gpu", "1")])),
            [Some(71.0), Some(5_000.0)]
        );
    }
    let per_pod = |scrape: &Scrape, name| {
        ["pod-1", "pod-2"].map(|pod| scrape.sum(&format!("DCGM_FI_DEV_{name}"), &[("pod", pod)]))
    };
    assert_eq!(per_pod(&whole, "GPU_UTIL"), [None; 2]);
    assert_eq!(
        [per_pod(&divided, "GPU_UTIL"), per_pod(&divided, "FB_USED")],
        [[Some(20.0), Some(51.0)], [Some(2_000.0), Some(3_000.0)]]
    );
}

#[test]
fn a_flag_that_cannot_be_honoured_gets_an_explanation() {
    let (rig, _) = busy_node(1, "1s");
    let start = || rig.exporter_command("state", None);
    run(start().args(["-r", "localhost:5555"])).failed_with(&["--remote-hostengine-info is not supported", "NVML"]);
    run(start().env("DCGM_EXPORTER_WEB_CONFIG_FILE", "web.yml")).failed_with(&["web.yml", "cannot read it"]);
    run(start().env("DCGM_EXPORTER_INTERVAL", "30s")).failed_with(&["DCGM_EXPORTER_INTERVAL is set"]);
    run(start().args(["-d", "i:3"])).failed_with(&["only DCGM knows its numbers"]);
    run(start().arg("-f").arg(rig.path("none.csv"))).failed_with(&["none.csv", "No such file"]);
    std::fs::write(
        rig.path("bad.csv"),
        "# Heat\r\nDCGM_FI_DEV_GPU_TEMP, gauge, C\r\nDCGM_FI_DEV_GPU_TMEP, gauge, C\r\n",
    )
    .unwrap();
    run(start().arg("-f").arg(rig.path("bad.csv")))
        .failed_with(&["bad.csv: line 3", "did you mean DCGM_FI_DEV_GPU_TEMP?"]);

    let ignored_flags = [
        "-enable-pprof",
        "-rbmn",
        "-s",
        "g",
        "-p",
        "f",
        "-m",
        "none",
        "--fake-gpus=false",
        "--kubernetes-gpu-id-type=device-name",
        "-n",
    ];
    let log = Daemon::start(start().args(ignored_flags)).stop();
    let warnings = [
        "--enable-pprof has no effect",
        "--switch-devices has no effect",
        "id-type is not needed",
        "only with --dcgm or -f",
    ];
    assert!(warnings.iter().all(|warning| log.contains(warning)) && !log.contains("cpu-devices"), "{log}");
}

#[test]
fn a_changed_counters_file_is_reloaded_and_an_invalid_one_leaves_the_old_in_force() {
    let (rig, _) = busy_node(1, "1s");
    let write = |text: &str| std::fs::write(rig.path("counters.csv"), text).unwrap();
    write("DCGM_FI_DEV_GPU_TEMP, gauge, C");
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("-f").arg(rig.path("counters.csv")));
    assert_eq!(dcgm_series(&exporter.wait_for_metric(HELD, &[], 0.0)), ["DEV_GPU_TEMP gauge"]);
    write("DCGM_FI_DEV_SM_CLOCK, gauge, MHz");
    assert_eq!(dcgm_series(&exporter.wait_for_metric("DCGM_FI_DEV_SM_CLOCK", &[], 0.0)), ["DEV_SM_CLOCK gauge"]);
    write("DCGM_FI_DEV_GPU_TEMP, gauge, C\nDCGM_FI_DEV_SM_CLOCK, meter, MHz");
    exporter.send_sighup();
    eventually("the file to be refused", || {
        exporter.body("/health").contains("line 2: \"meter\" is not a type").then_some(())
    });
    assert_eq!(dcgm_series(&exporter.scrape()), ["DEV_SM_CLOCK gauge"]);
}

#[test]
fn a_hung_gpus_series_expire_except_for_the_xid_that_says_why() {
    let (rig, mut node) = busy_node(2, "1s");
    let exporter = Daemon::start(rig.exporter_command("state", None).arg("--dcgm"));
    exporter.wait_for_metric("gpuledger_device_up", &[], 1.0);
    assert_eq!(exporter.body("/health").lines().next(), Some("OK"));
    node.devices[1].faults.push((Fault::Hung, ALWAYS));
    node.devices[1].health.xids.push(xid(119, None));
    rig.simulate(&node);
    let scrape = exporter.wait_for_metric("gpuledger_devices", &[("state", "silent")], 0.0);
    let left: Vec<&str> = scrape.text().lines().filter(|line| line.contains("{gpu=\"1\"")).collect();
    assert!(
        left.len() == 1 && left[0].ends_with("err_code=\"119\",err_msg=\"GSP firmware call timed out\"} 119"),
        "{left:?}"
    );
    assert_eq!(scrape.sum("gpuledger_device_power_watts", &[]), Some(349.5));
    let (status, text) = exporter.get("/health");
    assert!(
        status == 200
            && text.starts_with(&format!(
                "1 of 2 GPUs are being read\nwarning: {} has not been read",
                node.devices[1].uuid
            ))
    );
}

//! Tests of the counters file, and of the `DCGM_*` series and their labels.

use std::sync::Arc;

use clap::{Args, FromArgMatches};
use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_node::bench::{sliced, with};
use gpuledger_node::input::reading::{Layout, Process, Reading};
use gpuledger_node::input::telemetry::{Sensor, Sensors, Xid};
use gpuledger_node::{Input, fixtures};
use gpuledger_service::config::Overrides;

use super::counters::Counters;
use super::*;
use crate::export::prometheus::fixture::MeteredNode;
use crate::formats::dcgm::flags::{self, DcgmFlags};
use crate::formats::prometheus_text::Sample;

const CLEAN: &str = "# Heat\nDCGM_FI_DEV_GPU_TEMP, gauge, Heat, in C.\nDCGM_FI_DRIVER_VERSION, label, Driver\n";

fn flags(arguments: &str) -> DcgmFlags {
    let command =
        flags::with_dcgm_conventions(DcgmFlags::augment_args(clap::Command::new("test").no_binary_name(true)));
    DcgmFlags::from_arg_matches(&command.get_matches_from(arguments.split_whitespace())).unwrap()
}

/// Returns the samples that are served for `fields`, without the labels that all of them have.
fn served(node: &MeteredNode, arguments: &str, fields: &[&str]) -> Vec<String> {
    let rows: String = fields.iter().map(|name| format!("DCGM_{name}, gauge, x\n")).collect();
    let counters = Mutex::new((Vec::new(), Arc::new(Counters::parse(rows.as_bytes()).unwrap())));
    let mut text = String::new();
    let dcgm = Dcgm { flags: flags(arguments), hostname: "n1".into(), counters, extras: Default::default() };
    dcgm.write(&mut text, &node.metrics, node.now_ms);
    let common = ["UUID", "device", "modelName", "Hostname", "hostname"];
    let short = |sample: Sample| {
        let labels = sample.labels.iter().filter(|(name, value)| !common.contains(name) && !value.is_empty());
        let labels: Vec<_> = labels.map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} {}", labels.join(" "), sample.value)
    };
    text.lines().filter_map(Sample::parse).map(short).collect()
}

fn reading(index: u32, second: i64, layout: Layout, sensors: &[(Sensor, f64)]) -> Reading {
    let mut reading = fixtures::reading_of(index, second * 1_000, layout);
    reading.telemetry.board = sensors.iter().copied().collect();
    reading
}

fn process(pid: u32, workload: Workload, mib: u64, activity: f64) -> Process {
    Process {
        owner: Arc::new(Owner { workload: workload.clone(), tenant: None }),
        ..gpuledger_node::bench::running(pid, workload, mib, activity)
    }
}

#[test]
fn a_counters_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = Counters::parse(CLEAN.as_bytes()).unwrap();
    assert_eq!((&*clean.series[0].help, clean.series.len(), clean.labels.len()), ("Heat, in C.", 1, 1));
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        format!("  # indented, with \"a quote\n \t \n{}", CLEAN.replace("\nDCGM", "\n\t DCGM")),
        CLEAN.replace("Heat, in C.", "\"Heat, in C.\"").replace(", gauge", " ,\tGauge"),
        "\"# Heat, more\",,\n,,\n\"DCGM_FI_DEV_GPU_TEMP\",\"gauge\",\"Heat, in C.\",,\nDCGM_FI_DRIVER_VERSION,label,Driver".into(),
        "sep=;\nDCGM_FI_DEV_GPU_TEMP;gauge;Heat, in C.\nDCGM_FI_DRIVER_VERSION;label;Driver\n\u{1a}".into(),
        "DCGM_FI_DEV_GPU_TEMP\tgauge\tHeat, in C.\nDCGM_FI_DRIVER_VERSION\tlabel\tDriver\n".into(),
        CLEAN.replace(" Heat, in C.", "\"Heat,\r\nin C.\""),
        CLEAN.repeat(2),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Counters::parse(&bytes).as_ref(), Ok(&clean), "{:?}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_bad_row_is_an_error_with_its_line_and_a_field_that_needs_dcgm_is_a_warning() {
    let with_row = |row: &str| Counters::parse(format!("{CLEAN}\r\n{row}\n").as_bytes());
    for (row, words) in [
        ("DCGM_FI_DEV_SM_CLOCK, gauge", "has only 2"),
        ("DCGM_FI_DEV_SM_CLOCK gauge MHz", "has only 1"),
        ("DCGM_FI_DEV_SM_CLOCK, guage, MHz", "\"guage\" is not a type"),
        ("dcgm_fi_dev_SM_clock, gauge, MHz", "did you mean DCGM_FI_DEV_SM_CLOCK?"),
        ("DCGM_FI_DEV_ECC_DBE_VOL_TOTL, counter, x", "did you mean DCGM_FI_DEV_ECC_DBE_VOL_TOTAL?"),
        ("DCGM_FI_PROF_NONSENSE, gauge, x", "put a # in front"),
        (", gauge, x", "\"\" is not a known field"),
    ] {
        let error = with_row(row).unwrap_err();
        assert!(error.starts_with("line 5: ") && error.contains(words) && error.ends_with(row), "{error}");
    }
    for row in [
        "DCGM_EXP_GPU_HEALTH_STATUS, gauge, x",
        "DCGM_FI_DEV_NVSWITCH_TEMPERATURE_CURRENT, gauge, x",
        "DCGM_FI_DEV_SERIAL, gauge, x",
    ] {
        let counters = with_row(row).unwrap();
        assert!(counters.series.len() == 1 && counters.warnings[0].starts_with("line 5: DCGM_"), "{counters:?}");
    }
    assert!(Counters::parse(b"# nothing\n").unwrap_err().contains("names no series"));
}

#[test]
fn the_devices_flag_chooses_gpus_and_instances_and_a_boards_figure_appears_once() {
    let mut node = MeteredNode::new("");
    let sensors = [(Sensor::Power, 70.0), (Sensor::MemoryUsed, 1_048_576.0)];
    for index in 0..2 {
        node.read(reading(index, 0, with(vec![]), &sensors));
    }
    let mut mig = reading(2, 0, sliced(vec![(7, vec![]), (8, vec![])]), &sensors[..1]);
    mig.telemetry.instances = [7, 8].map(|id| (id, Sensors::from([(Sensor::MemoryUsed, 2_097_152.0)]))).into();
    node.read(mig);
    let fields = ["FI_DEV_POWER_USAGE", "FI_DEV_FB_USED"];
    let instances = ["gpu=2 GPU_I_PROFILE=1g.10gb GPU_I_ID=7 2", "gpu=2 GPU_I_PROFILE=1g.10gb GPU_I_ID=8 2"];
    assert_eq!(
        served(&node, "", &fields),
        [&["gpu=0 70", "gpu=1 70", "gpu=2 70", "gpu=0 1", "gpu=1 1"], &instances[..]].concat()
    );
    assert_eq!(served(&node, "-d g:1-2", &fields), ["gpu=1 70", "gpu=2 70", "gpu=1 1"]);
    assert_eq!(served(&node, "-d i", &fields), [&["gpu=2 70"], &instances[..]].concat());
    assert_eq!(served(&node, "-d g:0 -o", &fields[..1]), ["gpu=0 uuid=GPU-0 70"]);
}

#[test]
fn a_pods_labels_stay_text_and_never_take_a_name_that_the_series_has() {
    let mut pod = Workload::new(WorkloadKind::Pod, "u").with(Attribute::Pod, "p").with(Attribute::PodUid, "u");
    let labels =
        [("app.kubernetes.io/name", "a\"} 1\n\\"), ("gpu", "9"), ("1st", "x"), ("__name__", "up"), ("team", "cv")];
    pod.attributes.extend(labels.map(|(name, value)| (format!("label:{name}"), value.to_owned())));
    let mut node = MeteredNode::new("");
    node.read(reading(0, 0, with(vec![process(1, pod, 1, 0.5)]), &[(Sensor::Power, 70.0)]));
    let with_flags = |flags| served(&node, flags, &["FI_DEV_POWER_USAGE"]).concat();
    let all = r#"gpu=0 pod=p app_kubernetes_io_name=a\"} 1\n\\ label_1st=x label___name__=up label_gpu=9 team=cv 70"#;
    assert_eq!(with_flags("--kubernetes-enable-pod-labels"), all);
    let some =
        "--kubernetes-enable-pod-labels --kubernetes-pod-label-allowlist-regex ^te,^x --kubernetes-enable-pod-uid";
    assert_eq!([with_flags(some), with_flags("--kubernetes=false")], ["gpu=0 pod=p pod_uid=u team=cv 70", "gpu=0 70"]);

    let mut config = Config::default();
    flags(some).apply(&mut config);
    let all = std::collections::BTreeMap::from(labels.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let kept = gpuledger_model::config::tags::AllowList::new(&config).keep(gpuledger_model::workload::Tag::Label, &all);
    assert_eq!(kept, [("label:team".into(), "cv".into())]);
}

#[test]
fn jobs_that_share_a_gpu_divide_its_memory_and_activity_and_not_its_power() {
    let job = |id: &str| Workload::new(WorkloadKind::SlurmJob, id).with(Attribute::SlurmJob, id);
    let mut node = MeteredNode::new("[slurm]\njob_mapping_dir = '/none'");
    let sensors = [(Sensor::Power, 70.0), (Sensor::Utilization, 0.7), (Sensor::MemoryUsed, 450.0 * 1_048_576.0)];
    node.read(reading(0, 0, with(vec![process(1, job("7"), 100, 0.5), process(2, job("8"), 300, 0.2)]), &sensors));
    let all = served(&node, "", &["FI_DEV_POWER_USAGE", "FI_DEV_GPU_UTIL", "FI_DEV_FB_USED"])
        .join(", ")
        .replace("gpu=0 ", "");
    assert_eq!(all, "70, hpc_job=7 50, hpc_job=8 20, hpc_job=7 100, hpc_job=8 300, 50");
}

#[test]
fn windows_count_xids_and_the_periods_in_which_a_clock_event_was_seen() {
    let mut node = MeteredNode::new("");
    for second in 0..=100 {
        let mask = if (10..=70).contains(&second) { 4.0 } else { 0.0 };
        let mut reading = reading(0, second, with(vec![]), &[(Sensor::ClockEvents, mask)]);
        let gpu = reading.device.uuid.clone();
        let uptime_ms = reading.uptime_ms;
        reading.telemetry.xids_watched = true;
        node.read(reading);
        let xids = [(5, 31), (60, 31), (60, 31), (90, 43)];
        for (_, code) in xids.into_iter().filter(|&(at_second, _)| at_second == second) {
            node.take(Input::Xid(Xid {
                gpu: gpu.clone(),
                code,
                gpu_instance: None,
                compute_instance: None,
                since_ms: 0,
                uptime_ms,
            }));
        }
    }
    let counts = |flags| {
        served(&node, flags, &["EXP_XID_ERRORS_COUNT", "EXP_CLOCK_EVENTS_COUNT"])
            .join(", ")
            .replace("gpu=0 ", "")
            .replace("_size_in_ms", "")
    };
    assert_eq!(counts(""), "xid=31 window=300000 3, xid=43 window=300000 1, clock_event=power_cap window=300000 3");
    assert_eq!(
        counts("-x 50000 -c 10000"),
        "xid=31 window=50000 2, xid=43 window=50000 1, clock_event=power_cap window=300000 7"
    );
    assert_eq!(counts("-x 1000 --clock-events-count-window-size 1000"), "window=1000 0, window=1000 0");
}

#[test]
fn the_collect_interval_never_slows_metering_down() {
    let periods = |arguments| {
        let mut config = Config::default();
        flags(arguments).apply(&mut config);
        [config.meter.interval, config.meter.health_interval()].map(|period| period.as_millis())
    };
    assert_eq!(
        ["", "-c 30000", "-c 5000", "-c 500"].map(periods),
        [[1_000, 10_000], [1_000, 10_000], [1_000, 5_000], [500, 500]]
    );
}

#[test]
fn a_fuzzed_counters_file_is_refused_or_names_each_series_once() {
    let sheet =
        "sep=;\r\n\"DCGM_FI_DEV_FB_USED\";Gauge;\"Used,\r\nin \"\"MiB\"\"\";;\r\nDCGM_FI_DEV_XID_ERRORS\tcounter\tXIDs";
    gpuledger_simulator::fuzz::fuzz(&[CLEAN, sheet], 600, |bytes| {
        let Ok(Counters { series, labels, .. }) = Counters::parse(bytes) else { return false };
        let names: Vec<_> =
            series.iter().map(|counter| &counter.name).chain(labels.iter().map(|(name, _)| name)).collect();
        assert!(names.iter().all(|name| name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())));
        assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), names.len());
        true
    });
}

#[test]
fn a_fuzzed_line_of_metrics_is_a_sample_or_nothing() {
    let samples = [r#"vllm:e2e_bucket{le="0.5",model="a \"b\" \\"} 12 1700000000"#, "steps_total 1.5e3"];
    gpuledger_simulator::fuzz::fuzz(&samples, 20_000, |bytes| Sample::parse(&String::from_utf8_lossy(bytes)).is_some());
}

//! Tests of reading `sacct`'s tabular output.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use super::*;
use crate::import::RepeatedHour;

const HEADER: &str = "JobID|JobName|Account|Start|End|Elapsed|NodeList|AllocTRES\n";
const HOUR: &str = "2026-11-10T12:00:00|2026-11-10T13:00:00|01:00:00";

fn options() -> Options {
    Options { zone: "America/Los_Angeles".parse().unwrap(), ..Options::default() }
}

/// Parses `body` below [`HEADER`], and returns each row as "node model profile sharing GPUs minutes".
fn rows_with(body: &str, options: &Options, gres: &GresOptions) -> Result<Vec<String>, String> {
    let parsed = parse(format!("{HEADER}{body}\n").as_bytes(), options, gres).map_err(|error| error.to_string())?;
    let table = &parsed.tables[0];
    let row = |index: usize| {
        let text = |name: &str| table[name].as_string::<i32>().value(index);
        let number = |name: &str| table[name].as_primitive::<Int64Type>().value(index) as f64;
        let words = ["node", "model", "profile", "sharing"].map(text).join(" ").replace("  ", " ");
        format!("{words} {:.3} {}", number("parts") / 5_040_000.0, (number("end_ms") - number("start_ms")) / 6e4)
    };
    Ok((0..table.num_rows()).map(row).collect())
}

fn rows(body: &str) -> Vec<String> {
    rows_with(body, &options(), &GresOptions { shards_per_gpu: Some(8), ..GresOptions::default() }).unwrap()
}

#[test]
fn each_kind_of_gres_counts_as_the_share_of_a_gpu_that_it_held() {
    for (tres, expected) in [
        ("billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1", vec!["n1 a100 exclusive 2.000 60"]),
        ("gres/gpu=3,gres/gpu:v100=1", vec!["n1 gpu exclusive 2.000 60", "n1 v100 exclusive 1.000 60"]),
        ("gres/gpu=2,gres/gpu:1g.10gb=2", vec!["n1 gpu 1g.10gb mig 0.286 60"]),
        ("gres/gpu:nvidia_a100_80gb_pcie_3g.40gb=1", vec!["n1 nvidia_a100_80gb_pcie 3g.40gb mig 0.429 60"]),
        ("gres/gpu:a30_1g.6gb=1", vec!["n1 a30 1g.6gb mig 0.250 60"]),
        ("gres/gpu:h100-1c.3g.40gb=1", vec!["n1 h100 1c.3g.40gb mig 0.143 60"]),
        (
            "gres/gpu:a100.1g.10GB=1,gres/gpu:1g10gb=1",
            vec!["n1 gpu 1g.10gb mig 0.143 60", "n1 a100 1g.10gb mig 0.143 60"],
        ),
        ("gres/gpu:a100_3g=1,gres/gpu:m10_4g=1", vec!["n1 a100 3g mig 0.429 60", "n1 m10_4g exclusive 1.000 60"]),
        ("gres/shard=2,gres/shard:a40=2", vec!["n1 a40 time_slice 0.250 60"]),
        ("gres/mps=30", vec!["n1 gpu mps 0.300 60"]),
        ("gres/gpu=1K", vec!["n1 gpu exclusive 1024.000 60"]),
        ("gres/gpumem=10G,gres/gpuutil=80,gres/gpu=1,gres/shard=0", vec!["n1 gpu exclusive 1.000 60"]),
        ("gres/gpu=2,gres/shard=16", vec!["n1 gpu exclusive 2.000 60"]),
    ] {
        assert_eq!(rows(&format!("7|x|cv|{HOUR}|n1|{tres}")), expected, "{tres}");
    }
}

#[test]
fn each_record_of_a_run_is_read_and_its_steps_are_not() {
    let body = format!(
        "7|a|b|cv|{HOUR}|n[1-2],big|gres/gpu=6\n7.batch|batch|cv|{HOUR}|n1|gres/gpu=2\n7.0|srun|cv|{HOUR}|n1|gres/gpu=6\n\
         8_[1-5]|array|cv|Unknown|Unknown|00:00:00|None assigned|\n9|cancelled|cv|None|2026-11-10T13:00:00|00:00:00|None assigned|\n\
         8_1|requeued|cv|{HOUR}|n1|gres/gpu=1\n8_1|running|cv|2026-11-10T14:00:00|Unknown|00:10:00|n1|gres/gpu=1\n\
         {HEADER}8_1|running|cv|2026-11-10T14:00:00|Unknown|1-00:00:00|n1|gres/gpu=1\n"
    );
    let expected = [
        "n1 gpu exclusive 2.000 60",
        "n2 gpu exclusive 2.000 60",
        "big gpu exclusive 2.000 60",
        "n1 gpu exclusive 1.000 60",
        "n1 gpu exclusive 1.000 10",
        "n1 gpu exclusive 1.000 1440",
    ];
    assert_eq!(rows(&body), expected);
}

#[test]
fn elapsed_time_settles_the_hour_that_the_clocks_repeat() {
    let job = |start, end, elapsed| format!("7|x|cv|2026-11-01T{start}:00|2026-11-01T{end}:00|{elapsed}|n1|gres/gpu=1");
    for (start, end, elapsed, minutes) in [
        ("00:30", "01:30", "01:00:00", 60),
        ("00:30", "01:30", "02:00:00", 120),
        ("01:50", "01:10", "20:00", 20),
        ("01:10", "01:20", "10:00", 10),
    ] {
        assert_eq!(rows(&job(start, end, elapsed)), [format!("n1 gpu exclusive 1.000 {minutes}")]);
    }
    let unknown = job("00:30", "01:30", "");
    assert!(rows_with(&unknown, &options(), &GresOptions::default()).unwrap_err().contains("show twice"));
    let later = Options { repeated_hour: Some(RepeatedHour::Later), ..options() };
    assert_eq!(rows_with(&unknown, &later, &GresOptions::default()).unwrap(), ["n1 gpu exclusive 1.000 120"]);
}

#[test]
fn what_cannot_be_read_is_an_error_with_its_line_and_column() {
    for (row, expected) in [
        (format!("7|x|cv|{HOUR}|n1|gres/shard=2"), "line 2, column \"AllocTRES\": \"gres/shard=2\" has shards"),
        (format!("7|x|cv|{HOUR}|n1|cpu=4,gres/gpumem=10G,gres/gpu=0"), "none of the 1 jobs that ran has a GPU"),
        (format!("7|x|cv|{HOUR}|n1|gres/mps=150"), "more than the 100 of gres/mps"),
        (format!("7|x|cv|{HOUR}|n1|gres/gpu=two"), "has no whole number for gpu"),
        (format!("7|x|cv|{HOUR}|n[1|gres/gpu=1"), "line 2, column \"NodeList\""),
        (format!("7|x||{HOUR}|n1|gres/gpu=1"), "neither an Account nor a User"),
        (format!("7|x|cv|{HOUR}"), "line 2: it has 6 cells"),
        ("7|x|cv|2026-11-10T12:00:00|2026-11-10T11:00:00||n1|gres/gpu=1".to_owned(), "is before the start"),
    ] {
        let error = rows_with(&row, &options(), &GresOptions::default()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let default_format = b"JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n";
    assert!(recognise(default_format));
    assert!(!recognise(b"job_id|tenant|start|elapsed|gpus|model\n"));
    let error = parse(default_format, &options(), &GresOptions::default()).unwrap_err();
    assert!(error.to_string().contains("lacks Start, End, AllocTRES"));
}

#[test]
fn no_name_hides_a_job_and_clusters_keep_their_ids_apart() {
    let text = format!(
        "JobName|JobID|Cluster|Account|Start|End|Elapsed|AllocTRES\n# a comment\n#1 run|7|east|cv|{HOUR}|gres/gpu=1\n\
         jobid|account|start|end|alloctres|7|west|cv|{}|gres/gpu=1",
        HOUR.replace("|01:00:00", "|INVALID")
    );
    assert_eq!(parse(text.as_bytes(), &options(), &GresOptions::default()).unwrap().rows.count, 2);
    let fixed_width = b"JobID           JobName  Partition    Account  AllocCPUS      State\n";
    assert!(recognise(fixed_width));
    let error = parse(fixed_width, &options(), &GresOptions::default()).unwrap_err();
    assert!(error.to_string().contains("--parsable2"));
}

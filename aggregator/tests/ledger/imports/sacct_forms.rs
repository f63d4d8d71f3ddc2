//! What `sacct` writes with each of its options. The forms follow Slurm's `print_fields.c` and `data_parser` plugins.

use serde_json::{Value, json};

use super::{hours, with_import};
use crate::commands::TestFolder;

const FIELDS: &str = "JobID,JobIDRaw,Cluster,Account,User,UID,Partition,QOS,Start,End,Elapsed,NodeList,AllocTRES";
const TRES: &str = "billing=4,cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G,node=2";

/// Returns an output with a header, a job of 14 GPU-hours, its step, and a job without GPUs.
fn table() -> String {
    let times = "2025-11-20T10:00:00|2025-11-20T17:00:00|07:00:00";
    format!(
        "{}\n5|5|wood|maple|u|4100|gpu|normal|{times}|oak[1,3]|{TRES}\n\
         5.0|5.0|wood|maple|||||{times}|oak1|cpu=2,gres/gpu:a100=1,gres/gpu=1,mem=4G,node=1\n\
         6|6|wood|birch|u|4100|cpu|normal|{times}|elm1,ash2|billing=2,cpu=2,mem=1G,node=2\n",
        FIELDS.replace(',', "|")
    )
}

fn each_line(change: impl Fn(&str) -> String) -> String {
    table().lines().map(|line| change(line) + "\n").collect()
}

/// Inserts the column `name` at `index`, with `value` in each row.
fn with_column(text: &str, index: usize, name: &str, value: &str) -> String {
    let line = |(number, line): (usize, &str)| {
        let mut cells: Vec<_> = line.split('|').collect();
        cells.insert(index, if number == 0 { name } else { value });
        cells.join("|") + "\n"
    };
    text.lines().enumerate().map(line).collect()
}

/// Returns the table as `sacct` writes it without `--parsable2`, with these widths for `AllocTRES` and `Account`.
fn fixed_width(tres: usize, account: usize) -> String {
    let widths = [12, 12, 10, account, 9, 6, 10, 10, 19, 19, 10, 15, tres];
    let cell = |(cell, width): (&str, usize)| {
        if cell.len() > width { format!("{}+ ", &cell[..width - 1]) } else { format!("{cell:>width$} ") }
    };
    let header: String = FIELDS.split(',').zip(widths).map(|(name, width)| format!("{name:>width$.width$} ")).collect();
    let rule: String = widths.iter().map(|&width| "-".repeat(width) + " ").collect();
    let rows = each_line(|line| line.split('|').zip(widths).map(cell).collect());
    let (_, below_header) = rows.split_once('\n').unwrap();
    format!("{header}\n{rule}\n{below_header}")
}

fn as_csv(delimiter: &str) -> String {
    let quote = |cell: &str| if cell.contains(delimiter) { format!("\"{cell}\"") } else { cell.to_owned() };
    each_line(|line| line.split('|').map(quote).collect::<Vec<_>>().join(delimiter))
}

#[test]
fn every_form_of_one_output_has_the_same_job() {
    let folder = with_import(&table());
    assert_eq!(hours(&folder, "2025-11"), "maple 14");
    let commas = |line: &str| line.matches(',').count();
    let bars = with_column(&with_column(&table(), 1, "JobName", "x"), 14, "Constraints", "a100|v100");
    for text in [
        each_line(|line| format!("{line}|")),
        table().replace('|', ";"),
        table().replace('|', ","),
        table().replace('|', "\t"),
        each_line(|line| line.replace('|', "@@") + "@@"),
        fixed_width(60, 10),
        fixed_width(60, 6),
        table().replace("mem=8G", "mem=0.01T").replace("mem=4G", "mem=4096M"),
        table().replace("2025-11-20T10:00:00", "1763632800").replace("2025-11-20T17:00:00", "1763658000"),
        table().replace("2025-11-20T10:00:00", "20251120100000").replace("T17:00:00", " 18:00:00 +0100"),
        format!(
            "Last login: Mon Dec  1\n$ sacct -P --format {FIELDS}\nsacct: Jobs Eligible in the window\n{}",
            table()
        ),
        table().trim_end().to_owned(),
        with_column(&table(), 0, "JobName", "two\nlines"),
        with_column(&table(), 4, "SubmitLine", "sbatch --wrap=a | b\n\nc\nd"),
        with_column(&table(), 13, "SubmitLine", "sbatch --wrap=a\nb | c\n# d"),
        with_column(&table(), 0, "JobName", "sacct: error"),
        bars,
        // A spreadsheet has saved these again.
        as_csv(","),
        as_csv(";")
            .replace("5.0", "5")
            .replace("2025-11-20T", "20.11.2025 ")
            .replace(":00:00;", ":00;")
            .replace(";07:00;", ";07:00:00;"),
        as_csv(",").replace("5.0", "5").replace("2025-11-20T", "11/20/2025 ").replace("07:00:00", "7:00:00 AM"),
        each_line(|line| format!("\"{}\"", line.replace('|', "\"|\""))),
        each_line(|line| if commas(line) > 0 { format!("\"{line}\"") } else { line.to_owned() }),
        each_line(|line| format!("{line}{}", ",".repeat(6 - commas(line)))),
    ] {
        folder.write("again", &text);
        let output = folder.command("import again --dry-run").output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains("Read 1 row from again: 0 added, 0 replaced, 1 already known"), "{text}\n{printed}");
    }
}

#[test]
fn an_output_that_would_lose_or_misread_a_job_is_refused_with_its_cause() {
    let folder = TestFolder::new("", []);
    let table = table();
    let (header, rows) = table.split_once('\n').unwrap();
    let (job, below_job) = rows.split_once('\n').unwrap();
    let cut_after = |text: &str| table[..table.find(text).unwrap() + text.len()].to_owned();
    for (text, cause) in [
        (fixed_width(10, 10), "line 3, column \"AllocTRES\": \"billing=4+\" is cut off"),
        (fixed_width(60, 4), "line 3, column \"Account\": \"map+\" is cut off"),
        (table.replace("AllocTRES", "ReqTRES"), "lacks AllocTRES (a job may hold more GPUs than it requested)"),
        (each_line(|line| line.splitn(3, '|').last().unwrap().to_owned()), "lacks JobID"),
        (
            format!("{header}\n{below_job}7|7|wood{}\n", &job[8..]),
            "line 2: this step has GPUs, but the row of its job \"5\"",
        ),
        (format!("{job}\n{table}"), "line 1: this is a row of sacct's with no header above it"),
        (format!("{table}sacct: error: slurmdbd: Getting response\n"), "line 5: \"sacct: error"),
        (cut_after("billing=4,cpu=4"), "line 2: the file ends in this row"),
        (cut_after("gres/gpu:a100=2"), "line 2: the file ends in this row"),
        (cut_after("oak[1,3]|"), "line 2: the file ends in this row"),
        (cut_after("wood|bir"), "line 4: the file ends in this row"),
        (with_column(&table, 13, "WorkDir", "/") + "7|7|wood|ma", "line 5: the file ends in this row"),
        (table.replace("2025-11-20T", "20 Nov "), "SLURM_TIME_FORMAT"),
        (table.replace("T10:00:00", "").replace("T17:00:00", ""), "has no time of day"),
        (table.replace("T17:", "T16:"), "exactly an hour off its Elapsed"),
        (
            table.replace("2025-11-20T10:00:00", "None"),
            "line 2: the job has GPUs and may have run, but it has no Start",
        ),
        (table.replace("gres/gpu:a100", "fs/disk").replace("gres/gpu", "energy"), "AccountingStorageTRES"),
        (with_column(&table, 2, "ReqTRES", "cpu=1,gres/gpu=1"), "line 4, column \"ReqTRES\""),
        (with_column(&with_column(&table, 3, "JobName", "a|b"), 5, "Comment", ""), "may be part of JobName or Comment"),
    ] {
        folder.write("jobs", &text);
        folder.assert_fails("import jobs", cause);
    }
    assert_eq!(hours(&folder, "2025-11"), "");
}

#[test]
fn an_output_with_no_header_is_read_by_its_format_list() {
    let folder = TestFolder::new("", []);
    folder.write("jobs", include_str!("samples/no-header.txt"));
    folder.assert_fails("import jobs", "give gpuledger the same --format list that sacct had");
    folder.assert_fails("import jobs --format sacct", "give gpuledger the same --format list that sacct had");
    folder.assert_fails(
        "import jobs --format JobID,Account,Start,End,AllocTRES",
        "does not have the 5 fields of --format",
    );
    folder.run(&format!("import jobs --format {FIELDS}"));
    assert_eq!(hours(&folder, "2026-11"), "birch 7, maple 7");
    folder.write("jobs", &include_str!("samples/no-header.txt").replace('\n', "|\n").replace('|', ";"));
    let abbreviated = "job%20,jobidraw,clus,acc,user,uid,part,qos,start,end,elap,nodel,alloct%-60";
    folder.assert_prints(&format!("import jobs --format {abbreviated}"), "2 already known");
}

#[test]
fn a_job_that_never_began_or_a_line_break_in_free_text_spoils_nothing() {
    let never_began = include_str!("samples/never-began.txt");
    for text in [
        never_began,
        &never_began.replace("1970-01-01T00", "1969-12-31T16"),
        &never_began.replace("1970-01-01T00:00:00", "0"),
        include_str!("samples/line-break.txt"),
    ] {
        assert_eq!(hours(&with_import(text), "2026-11"), "maple 7", "{text}");
    }
}

#[test]
fn gpus_that_only_allocgres_records_and_each_part_of_a_heterogeneous_job_count() {
    let times = "2025-11-20T10:00:00|2025-11-20T11:00:00";
    let text = format!(
        "JobID|Account|Start|End|NodeList|AllocGRES|AllocTRES\n1|a|{times}|n1|gpu:1,gpu:2|cpu=4,node=1\n\
         2|b|{times}|n2|7696487:4|cpu=4,node=1\n3+0|c|{times}|n3|gpu:1|gres/gpu=1\n3+0.0|c|{times}|n3|gpu:1|gres/gpu=1\n\
         3+1|c|{times}|n3|gpu:4|gres/gpu=4\n"
    );
    assert_eq!(hours(&with_import(&text), "2025-11"), "a 3, b 4, c 5");
}

#[test]
fn a_job_whose_times_have_lost_their_seconds_lasts_for_its_elapsed_time() {
    let text = "JobID,Account,Start,End,Elapsed,AllocTRES\n1,a,11/20/2025 10:00,11/20/2025 10:01,0:00:36,gres/gpu=1\n";
    assert_eq!(hours(&with_import(text), "2025-11"), "a 0.01");
}

#[test]
fn a_running_job_with_no_elapsed_time_needs_the_time_of_the_export() {
    let folder = TestFolder::new("", []);
    let file = |end: &str| format!("JobID|Account|Start|End|AllocTRES\n1|a|2025-11-20T10:00:00|{end}|gres/gpu=1\n");
    folder.write("running", &file("Unknown"));
    folder.assert_fails("import running", "--as-of");
    folder.assert_prints("import running --as-of 2025-11-20T15:00", "gained 5.000000");
    folder.write("ended", &file("2025-11-20T14:00:00"));
    folder.assert_prints("import ended", "1 replaced");
    assert_eq!(hours(&folder, "2025-11"), "a 4");
}

/// Returns the second task of an array, which waited for an hour and ran for seven, in this version of the format.
fn json_job(version: u32) -> Value {
    let optional = |number: Option<u32>| match version {
        ..39 => json!(number),
        _ => json!({"set": number.is_some(), "infinite": false, "number": number.unwrap_or(0)}),
    };
    let eligible = 1_763_629_200;
    let start = 1_763_632_800;
    json!({
        "job_id": 9, "array": {"job_id": 8, "task_id": optional(Some(2))}, "het": {"job_id": 0, "job_offset": optional(None)},
        "cluster": "wood", "account": "maple", "user": "u", "partition": "gpu", "qos": "normal", "nodes": "oak1",
        "state": {"current": if version < 40 { json!("COMPLETED") } else { json!(["COMPLETED"]) }},
        "time": {
            "eligible": eligible, "start": if version == 37 { eligible } else { start }, "end": start + 25_200,
            "elapsed": 25_200, "suspended": 0
        },
        "steps": [{"tres": {"allocated": [{"type": "gres", "name": "gpu", "id": 1001, "count": 1}]}}],
        "tres": {"requested": [], "allocated": [
            {"type": "cpu", "name": if version < 39 { json!(null) } else { json!("") }, "id": 1, "count": 4},
            {"type": "gres", "name": "gpu", "id": 1001, "count": 1},
            {"type": "gres", "name": "gpu:a100", "id": 1002, "count": 1}
        ]}
    })
}

#[test]
fn json_and_yaml_of_every_version_have_the_job_that_the_table_has() {
    assert_eq!(hours(&with_import(include_str!("samples/sacct.json")), "2026-11"), "maple 7");
    let folder = with_import(
        "JobID|JobIDRaw|Cluster|Account|User|Partition|QOS|Start|End|NodeList|AllocTRES\n\
         8_2|9|wood|maple|u|gpu|normal|2025-11-20T10:00:00|2025-11-20T17:00:00|oak1|gres/gpu:a100=1\n",
    );
    let yaml = "%YAML 1.1\n--- !!map\n!!str jobs: !!seq\n- !!map\n  !!str job_id: !!int 9\n  \
        !!str array: !!map {!!str job_id: !!int 8, !!str task_id: !!int 2}\n  !!str cluster: !!str wood\n  \
        !!str account: !!str maple\n  !!str user: !!str u\n  !!str partition: !!str gpu\n  !!str qos: !!str normal\n  \
        !!str nodes: !!str oak1\n  !!str hold: !!bool false\n  !!str het: !!null null\n  !!str time: !!map\n    \
        !!str start: !!int 1763632800\n    !!str end: !!int 1763658000\n  !!str tres: !!map\n    !!str allocated: !!seq\n    \
        - !!map {!!str type: !!str gres, !!str name: !!str 'gpu:a100', !!str count: !!int 1}\n...\n";
    let mut untagged = yaml.to_owned();
    for tag in ["str", "int", "map", "seq", "bool", "null"] {
        untagged = untagged.replace(&format!("!!{tag} "), "").replace(&format!("!!{tag}"), "");
    }
    let json = [37, 38, 39, 40, 44].map(|version| json!({"jobs": [json_job(version)], "errors": []}).to_string());
    for text in json.into_iter().chain([yaml.to_owned(), untagged]) {
        folder.write("again", &text);
        folder.assert_prints("import again --dry-run", "0 added, 0 replaced, 1 already known");
    }
}

#[test]
fn json_that_may_lack_a_job_or_its_start_is_refused() {
    let folder = TestFolder::new("", []);
    let mut running = json_job(37);
    running["time"]["end"] = json!(0);
    let whole = json!({"jobs": [json_job(40)]}).to_string();
    for (text, cause) in [
        (include_str!("samples/sacct.json").replace("1793613600", "null"), "job 5: the job has GPUs and may have run"),
        (whole[..whole.len() - 2].to_owned(), "the JSON is cut off"),
        (json!({"jobs": [], "errors": [{"error": "Unable to connect"}]}).to_string(), "Unable to connect"),
        (
            json!({"jobs": [{"job_id": 1, "start_time": 1_763_632_800}]}).to_string(),
            "job 1: it lacks sacct's time.start",
        ),
        (
            json!({"meta": {"plugin": {"type": "openapi/dbv0.0.37"}}, "jobs": [running]}).to_string(),
            "job 8_2: it is running",
        ),
    ] {
        folder.write("jobs", &text);
        folder.assert_fails("import jobs", cause);
    }
}

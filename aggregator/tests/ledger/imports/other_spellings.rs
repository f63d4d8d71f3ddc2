//! A row that may be a stored job is refused until the operator says whether it is.

use super::{hours, with_import};
use crate::commands::TestFolder;

const MONTH: &str = "2025-11";
const PLAIN: &str = "tenant,start,end,gpus,model\n";
const SACCT: &str = "JobID|JobIDRaw|Cluster|Account|User|Start|End|NodeList|AllocTRES\n";

fn plain(tenant: &str, start: &str, end: &str) -> String {
    format!("{PLAIN}{tenant},2025-11-{start},2025-11-{end},1,A10\n")
}

fn sacct(id: &str, account: &str, [start, end]: [&str; 2], nodes: &str, gpus: u32) -> String {
    format!("{id}|{id}|wood|{account}|u|2025-11-{start}:00:00|2025-11-{end}:00:00|{nodes}|gres/gpu:a10={gpus}\n")
}

/// Asserts that importing `second` after `first` is refused for `cause`, and that `--keep`, `--replace` and `--add`
/// then give the three expected totals.
#[track_caller]
fn assert_ambiguous(first: &str, second: &str, flags: &str, cause: &str, [kept, replaced, added]: [&str; 3]) {
    let folder = with_import(first);
    folder.write("second", second);
    let import = format!("import second {flags}");
    for expected in [cause, "line ", "import 1:", "--replace", "--add"] {
        folder.assert_fails(import.trim(), expected);
    }
    assert_eq!(hours(&folder, MONTH), kept);
    for (number, (flag, expected)) in
        [("--keep", kept), ("--replace", replaced), ("--add", added)].into_iter().enumerate()
    {
        folder.run(&format!("{} {flag}", import.trim()));
        assert_eq!(hours(&folder, MONTH), expected, "{flag}");
        // The operator is not asked the same question again.
        folder.assert_prints(import.trim(), "gained 0 GPU-hours");
        folder.run("verify");
        folder.run(&format!("imports undo {}", number + 2));
        assert_eq!(hours(&folder, MONTH), kept, "after {flag}");
    }
}

#[test]
fn a_later_end_is_ambiguous() {
    let [first, second] = ["02T10:00", "02T12:00"].map(|end| plain("a", "02T00:00", end));
    assert_ambiguous(&first, &second, "", "another end", ["a 10", "a 12", "a 22"]);
}

#[test]
fn more_columns_are_ambiguous() {
    let more = "tenant,start,end,gpus,model,node\na,2025-11-02T00:00,2025-11-02T10:00,1,A10,n1";
    assert_ambiguous(
        &plain("a", "02T00:00", "02T10:00"),
        more,
        "",
        "the tenant and the times",
        ["a 10", "a 10", "a 20"],
    );
}

#[test]
fn a_later_export_in_another_zone_is_ambiguous() {
    let first = plain("a", "02T00:00", "02T10:00");
    let grown = format!("{first}b,2025-11-20T00:00,2025-11-20T01:00,1,A10");
    let replaced = "a 10, b 1";
    let added = "a 20, b 1";
    let folder = with_import(&first);
    folder.write("second", &grown);
    folder.assert_fails("import second --timezone Asia/Kathmandu", "5h 45m earlier");
    // The clocks there go back during the job.
    folder.assert_fails("import second --timezone America/Los_Angeles", "7h later");
    folder.run("import second --timezone Pacific/Auckland --replace");
    assert_eq!(hours(&folder, MONTH), replaced);
    folder.run("imports undo 2");
    folder.run("import second --timezone Pacific/Auckland --add");
    assert_eq!(hours(&folder, MONTH), added);
}

#[test]
fn times_that_were_rounded_are_ambiguous() {
    let exact = plain("a", "02T00:20:31", "02T10:20:31");
    for [start, end] in
        [["02T00:20", "02T10:20"], ["02T00:21", "02T10:21"], ["02T00:25", "02T10:25"], ["02T00:00", "02T10:00"]]
    {
        assert_ambiguous(&exact, &plain("a", start, end), "", "or nearly", ["a 10", "a 10", "a 20"]);
    }
}

#[test]
fn another_name_for_the_tenant_is_ambiguous() {
    let [first, second] = ["a", "b"].map(|tenant| plain(tenant, "02T00:00", "02T10:00"));
    assert_ambiguous(&first, &second, "", "another tenant's", ["a 10", "b 10", "a 10, b 10"]);
}

#[test]
fn a_job_from_sacct_is_ambiguous_in_a_file_of_whole_jobs_or_of_nodes() {
    let from_sacct = format!("{SACCT}{}", sacct("7", "a", ["02T00", "02T10"], "n[1-2]", 2));
    let whole = plain("a", "02T00:00", "02T10:00").replace(",1,", ",2,");
    let node = |name: &str| format!("a,2025-11-02T00:00,2025-11-02T10:00,1,A10,{name}\n");
    let by_node = format!("tenant,start,end,gpus,model,node\n{}{}", node("n1"), node("n2"));
    for (first, second) in [(&from_sacct, &whole), (&whole, &from_sacct), (&by_node, &from_sacct)] {
        assert_ambiguous(first, second, "", "the tenant and the times", ["a 20", "a 20", "a 40"]);
    }
    assert_ambiguous(&from_sacct, &by_node, "", "the tenant and the times", ["a 20", "a 20", "a 40"]);
    let by_user = by_node.replace("\na,", "\nu,");
    assert_ambiguous(&from_sacct, &by_user, "", "the node and the start", ["a 20", "u 20", "a 20, u 20"]);
}

#[test]
fn a_later_end_in_another_zone_is_ambiguous() {
    let [first, second] = ["12T10:00", "12T12:00"].map(|end| plain("a", "12T00:00", end));
    assert_ambiguous(&first, &second, "--timezone Pacific/Auckland", "13h earlier", ["a 10", "a 12", "a 22"]);
}

#[test]
fn an_answer_lasts_through_other_options_and_a_grown_file_and_only_an_undo_changes_it() {
    let november = "id,tenant,start,duration,gpus,model\n1,a,2025-11-02,10h,1,A10";
    let folder = with_import(&november.replace("-11-", "-10-"));
    folder.write("second", november);
    folder.run("import second --add");
    folder.assert_fails("import second --replace", "first run `gpuledger imports undo 2`");
    folder.run("import second --set model=H100");
    folder.run("import second --set model=T4 --replace");
    assert_eq!([hours(&folder, "2025-10"), hours(&folder, MONTH)], ["a 10", "a 10"]);

    let folder = with_import(&plain("a", "02T00:00", "02T10:00"));
    let longer = plain("a", "02T00:00", "02T12:00");
    folder.write("second", &longer);
    folder.run("import second --keep");
    folder.write("grown", &format!("{longer}b,2025-11-20T00:00,2025-11-20T01:00,1,A10"));
    folder.assert_prints("import grown", "Another import overrides 1 of the known ones");
    assert_eq!(hours(&folder, MONTH), "a 10, b 1");
}

#[test]
fn an_undo_does_not_bring_back_a_job_that_another_source_has_given_since() {
    let november = "id,tenant,start,duration,gpus,model\n1,a,2025-11-02,10h,1,A10";
    let folder = with_import(november);
    folder.write("second", &november.replace("-11-", "-10-"));
    folder.run("import second --replace");
    folder.write("third", &format!("{SACCT}{}", sacct("7", "a", ["02T00", "02T10"], "n1", 1)));
    folder.run("import third");
    folder.run("imports undo 2");
    assert_eq!(hours(&folder, MONTH), "a 10");
}

#[test]
fn a_known_id_with_another_name_or_a_part_of_its_gpus_is_ambiguous() {
    let row = |name: &str, gpus: u32, node: &str| {
        format!("id,tenant,start,duration,model,workload,gpus,node\n1,a,2025-11-02,10h,A10,{name},{gpus},{node}")
    };
    for second in [row("eval", 1, ""), row("train", 1, "n1")] {
        assert_ambiguous(&row("train", 2, ""), &second, "", "the id of a stored job", ["a 20", "a 10", "a 30"]);
    }
}

#[test]
fn a_job_on_the_next_months_first_day_needs_no_flag() {
    for start in ["08:00", "14:00"] {
        let folder = with_import(&format!("tenant,start,duration,gpus,model\na,2025-10-31 {start},10h,1,A10"));
        folder.write("next", &plain("a", "01T00:00", "01T10:00"));
        folder.assert_prints("import next", "1 added");
    }
}

#[test]
fn a_known_id_at_another_time_is_ambiguous_and_both_months_can_stay() {
    let november = "id,tenant,start,duration,gpus,model\n1,a,2025-11-02,10h,1,A10";
    let folder = with_import(&november.replace("-11-", "-10-"));
    folder.write("second", november);
    folder.assert_fails("import second", "--set id=");
    for flags in ["--add", "--set id="] {
        folder.run(&format!("import second {flags}"));
        assert_eq!([hours(&folder, "2025-10"), hours(&folder, MONTH)], ["a 10", "a 10"]);
    }
}

#[test]
fn a_known_id_with_an_earlier_end_or_another_tenant_is_ambiguous() {
    let row =
        |tenant: &str, hours: u32| format!("id,tenant,start,duration,gpus,model\n1,{tenant},2025-11-02,{hours}h,1,A10");
    assert_ambiguous(&row("a", 10), &row("a", 4), "", "the id of a stored job", ["a 10", "a 4", "a 14"]);
    assert_ambiguous(&row("a", 10), &row("b", 10), "", "the id of a stored job", ["a 10", "b 10", "a 10, b 10"]);
}

#[test]
fn one_id_on_two_lines_is_a_job_on_two_nodes_or_else_ambiguous() {
    let rows = |[first, second]: [&str; 2]| {
        format!(
            "id,tenant,start,duration,gpus,model,node\n1,a,2025-11-02,10h,8,A10,{first}\n1,a,2025-11-02,10h,8,A10,{second}"
        )
    };
    assert_eq!(hours(&with_import(&rows(["n1", "n2"])), MONTH), "a 160");
    let folder = TestFolder::new("", []);
    folder.write("jobs", &rows(["", ""]).replacen("10h", "9h", 1));
    folder.assert_fails("import jobs", "of another line");

    for (flag, expected) in [("--replace", "a 80"), ("--keep", "a 80"), ("--add", "a 160")] {
        let folder = TestFolder::new("", []);
        folder.write("jobs", &rows(["", ""]));
        folder.assert_fails("import jobs", "of another line (1):\n  line 3:");
        folder.run(&format!("import jobs {flag}"));
        folder.assert_prints("import jobs", "2 already known");
        assert_eq!(hours(&folder, MONTH), expected);
    }
}

#[test]
fn one_slurm_id_in_two_clusters_that_are_not_named_is_two_jobs() {
    let job = |account: &str, node: &str| {
        format!("77|{account}|2025-11-02T10:00:00|2025-11-02T17:00:00|{node}|gres/gpu:a100=1\n")
    };
    let header = "JobID|Account|Start|End|NodeList|AllocTRES\n";
    let maple = job("maple", "oak1");
    let birch = job("birch", "elm1");
    assert_eq!(hours(&with_import(&format!("{header}{maple}{birch}")), MONTH), "birch 7, maple 7");

    let folder = with_import(&format!("{header}{maple}"));
    folder.write("second", &format!("{header}{birch}"));
    folder.run("import second");
    assert_eq!(hours(&folder, MONTH), "birch 7, maple 7");
}

#[test]
fn an_array_task_under_its_other_id_is_ambiguous() {
    let file = |column: &str, id: &str| {
        format!(
            "{column}|Account|Start|End|NodeList|AllocTRES\n{id}|a|2025-11-02T00:00:00|2025-11-02T10:00:00|n1|gres/gpu=1"
        )
    };
    assert_ambiguous(
        &file("JobID", "5_1"),
        &file("JobIDRaw", "6"),
        "",
        "the tenant and the times",
        ["a 10", "a 10", "a 20"],
    );
}

#[test]
fn slurm_jobs_with_other_ids_other_clusters_and_other_runs_need_no_flag() {
    let folder = with_import(&format!("{SACCT}{}", sacct("1", "a", ["02T00", "02T10"], "n1", 1)));
    for (job, expected) in [
        (sacct("2", "a", ["02T00", "02T10"], "n1", 1), "a 20"),
        (sacct("1", "a", ["02T00", "02T10"], "n1", 1).replace("wood", "stone"), "a 30"),
        (sacct("1", "a", ["02T11", "02T12"], "n1", 1), "a 31"),
        (sacct("1", "a", ["02T20", "02T21"], "n2", 1), "a 32"),
    ] {
        folder.write("next", &format!("{SACCT}{job}"));
        folder.run("import next");
        assert_eq!(hours(&folder, MONTH), expected);
    }
}

#[test]
fn a_job_that_sacct_has_cut_at_the_months_end_is_whole() {
    let november = sacct("1", "a", ["01T00", "01T05"], "n1", 1);
    let october = sacct("1", "a", ["31T19", "01T00"], "n1", 1).replace("11-31", "10-31");
    let folder = with_import(&format!("{SACCT}{october}"));
    folder.write("next", &format!("{SACCT}{november}"));
    folder.run("import next");
    assert_eq!([hours(&folder, "2025-10"), hours(&folder, MONTH)], ["a 5", "a 5"]);
}

#[test]
fn the_next_months_file_needs_no_flag_though_its_jobs_come_every_hour() {
    let hourly = |month: u32| -> String {
        let row = |hour: u32| format!("a,2025-{month}-{:02}T{:02}:00,1h,1,A10\n", 1 + hour / 24, hour % 24);
        format!(
            "tenant,start,duration,gpus,model\n{}",
            (0..24 * if month == 10 { 31 } else { 30 }).map(row).collect::<String>()
        )
    };
    let folder = with_import(&hourly(10));
    folder.write("next", &hourly(11));
    folder.assert_prints("import next", "720 added");
}

#[test]
fn values_that_a_later_import_replaced_come_back_only_on_request() {
    let first = plain("a", "02T00:00", "02T10:00");
    let folder = with_import(&first);
    folder.write("second", &plain("a", "02T00:00", "02T12:00"));
    folder.run("import second --replace");
    folder.assert_prints("import first", "1 already known");
    folder.write("saved-again", &first.replace(',', ";"));
    folder.assert_fails("import saved-again", "a later import has replaced");
    assert_eq!(hours(&folder, MONTH), "a 12");
    folder.run("import first --replace");
    assert_eq!(hours(&folder, MONTH), "a 10");
}

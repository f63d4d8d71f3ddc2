//! Rows of a CSV file that have no end, several nodes, or times that no job can have had.

use super::hours;
use crate::commands::TestFolder;
use crate::support::*;

#[test]
fn a_job_with_no_end_counts_until_the_export_and_its_finished_row_replaces_it() {
    let open_ended = include_str!("samples/open-ended.csv");
    for no_end in ["", "NULL", "Unknown"] {
        let folder = TestFolder::new("", []);
        folder.write("jobs", &open_ended.replace(",,", &format!(",{no_end},")));
        folder.assert_fails(
            "import jobs",
            "line 3, column \"end\": the job has no end; if it was still running, give the time of the export with --as-of",
        );
        folder.assert_fails(
            "import jobs --as-of 2026-11-01",
            "line 3, column \"end\": the job has no end, and starts after --as-of",
        );
        folder.run("import jobs --as-of 2026-11-02T10:00Z");
        assert_eq!(hours(&folder, "2026-11"), "birch 20, maple 5");

        folder.write("later", &open_ended.replace(",,", ",2026-11-02T12:00:00Z,"));
        folder.assert_prints("import later", "0 added, 1 replaced, 1 already known");
        assert_eq!(hours(&folder, "2026-11"), "birch 24, maple 5");
    }
}

#[test]
fn each_node_of_a_list_has_an_equal_part_and_is_clipped_alone() {
    for nodes in ["n1,n2", "n[1-2]", "n2;n1", "n1+n2", "n1 n2"] {
        // Of 2 hours on 8 GPUs, the 4 of n1 were metered for one.
        let folder = TestFolder::new("", [exclusive("H100", "a", "2025-10-12 00:00", 60)]);
        folder.write(
            "jobs",
            &format!("tenant,start,duration,gpus,model,node\nb,2025-10-11 23:00,2h,8,H100,\"{nodes}\"\n"),
        );
        folder.assert_prints("import jobs", "Clipped 4.000000 GPU-hours that were metered already (n1 4.000000).");
        folder.assert_prints("import jobs", "1 already known");
        assert_eq!(hours(&folder, "2025-10"), "a 1, b 12", "{nodes}");
    }
}

#[test]
fn a_node_that_is_no_name_is_never_taken_for_an_unmetered_one() {
    let folder = TestFolder::new("", [exclusive("H100", "a", "2025-10-12 00:00", 60)]);
    for (node, cause) in [("n[1-2", "line 2, column \"node\""), ("N/A", "--unmetered")] {
        folder.write("jobs", &format!("tenant,start,duration,gpus,model,node\nb,2025-10-11 23:00,2h,8,H100,{node}\n"));
        folder.assert_fails("import jobs", cause);
    }
}

#[test]
fn a_job_that_ends_in_the_future_or_lasts_for_years_is_refused_with_its_line() {
    let folder = TestFolder::new("", []);
    let csv = |start: &str, end: &str| format!("tenant,start,end,gpus,model\na,{start},{end},1,A10\n");
    let sacct =
        |end: &str| format!("JobID|Account|Start|End|Elapsed|AllocTRES\n1|a|2023-11-02T00:00:00|{end}|gres/gpu=1\n");
    for (text, cause) in [
        (csv("2025-11-02", "2062-11-02"), "line 2: the job ends at 2062-11-02T00:00:00Z, which is in the future"),
        (csv("2062-11-02", "2062-11-03"), "in the future"),
        (csv("2005-11-02", "2025-11-02"), "over the limit of 366 days"),
        (sacct("2062-11-02T00:00:00|"), "line 2: the job ends at 2062"),
        (sacct("Unknown|400-00:00:00"), "runawayjobs"),
    ] {
        folder.write("jobs", &text);
        folder.assert_fails("import jobs", cause);
    }
    folder.write("jobs", &csv("2024-01-01", "2025-01-01"));
    folder.assert_prints("import jobs", "gained 8784.000000");
}

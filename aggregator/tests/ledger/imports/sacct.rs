//! Last month's bill from Slurm's history, beside what was metered.

use gpuledger_model::usage::record::Holder;

use crate::commands::TestFolder;
use crate::support::*;

const HEADER: &str = "JobID|Cluster|Account|User|Start|End|Elapsed|NodeList|AllocTRES\n";

fn job(id: u32, [start, end]: [&str; 2], nodes: &str, gpus: u32) -> String {
    format!(
        "{id}|east|cv|a|2025-10-{start}:00:00|2025-10-{end}:00:00||{nodes}|cpu=8,gres/gpu={gpus},gres/gpu:h100={gpus}\n"
    )
}

fn hours(folder: &TestFolder) -> String {
    folder.json("report --month 2025-10")["gpu_hours"].as_str().unwrap().trim_end_matches('0').to_owned()
}

#[test]
fn installed_on_the_12th_the_month_is_whole_and_nothing_is_in_it_twice() {
    let config = "[[tenant]]\nname = 'vision'\nmatch = [{ user = 'a' }]\n[[rate]]\nmodel = 'H1*'\nper_gpu_hour = 1";
    // The node n1 is metered from the 12th, but for six hours on the 13th. n2 never is.
    let unobserved = unheld("H100", Holder::Unobserved, "2025-10-13 00:00", 360);
    let folder = TestFolder::new(config, [exclusive("H100", "a", "2025-10-12 00:00", 24 * 60), unobserved]);
    folder.write("jobs", &format!("{HEADER}{}", job(1, ["10T00", "14T00"], "N1.example.com,n2", 2)));
    folder.assert_prints(
        "import jobs",
        "Clipped 24.000000 GPU-hours that were metered already (N1.example.com 24.000000).\nThe ledger gained 168.000000 GPU-hours.",
    );
    assert_eq!(lines(&folder.open_ledger(), "2025-10", config), ["vision 24 24.00", "vision 168 168.00"]);

    // The node delivers the rest of the job late, and that clips the import too.
    deliver_late(&folder.open_ledger(), [exclusive("H100", "a", "2025-10-13 06:00", 18 * 60)]);
    assert_eq!(lines(&folder.open_ledger(), "2025-10", config), ["vision 42 42.00", "vision 150 150.00"]);
}

#[test]
fn a_running_job_grows_with_each_import_and_an_older_file_takes_nothing_away() {
    let folder = TestFolder::new("", []);
    folder.write("monday", &format!("{HEADER}1|east|cv|a|2025-10-10T00:00:00|Unknown|02:00:00|n1|gres/gpu=1\n"));
    folder.write(
        "friday",
        &format!("{HEADER}{}{}", job(1, ["10T00", "10T05"], "n1", 1), job(1, ["10T08", "10T09"], "n1", 1)),
    );
    folder.assert_prints("import monday", "Jobs still running, counted for as long as they had run: 1");
    folder.assert_prints("import friday", "This is import 2");
    folder.assert_prints("import monday", "0 added, 0 replaced, 1 already known");
    assert_eq!(hours(&folder), "6.");
    folder.run("imports undo 1");
    assert_eq!(hours(&folder), "6.");
    folder.run("import monday");
    folder.run("imports undo 2");
    assert_eq!(hours(&folder), "2.");
    folder.assert_prints("import monday --set model=A100", "This reading replaces that of import 3");
    assert_eq!(folder.json("report --month 2025-10")["tenants"][0]["lines"][0]["model"], "A100");
}

#[test]
fn imported_mig_instances_are_priced_like_metered_ones() {
    let folder = TestFolder::new(
        "[[rate]]\nmodel = '*A100 80GB*'\nprofile = '1g.10gb'\nsharing = 'mig'\nper_instance_hour = '0.50'",
        [],
    );
    folder.write(
        "jobs",
        &format!(
            "{HEADER}1|east|cv|a|2025-10-10T00:00:00|2025-10-10T03:00:00||n1|gres/gpu:nvidia_a100_80gb_pcie_1g.10gb=2\n"
        ),
    );
    folder.run("import jobs");
    let tenant = &folder.json("report --month 2025-10")["tenants"][0];
    assert_eq!([&tenant["tenant"], &tenant["gpu_hours"], &tenant["cost"]], ["cv", "0.857143", "3.00"]);
}

#[test]
fn a_finished_record_replaces_a_runaway_and_a_job_is_recognised_by_its_id_and_cluster() {
    let folder = TestFolder::new("", []);
    let import = |text: &str, expected: &str, total: &str| {
        folder.write("jobs", text);
        folder.assert_prints("import jobs", expected);
        assert_eq!(hours(&folder), total);
    };
    let running = |days| format!("{HEADER}1|east|cv|a|2025-10-10T00:00:00|Unknown|{days}-00:00:00|n1|gres/gpu=1");
    import(&running(1), "1 added", "24.");
    import(&running(10), "1 replaced", "240.");
    import(&format!("{HEADER}{}", job(1, ["10T00", "10T01"], "n1", 1)), "1 replaced", "1.");
    import(&running(11), "1 already known", "1.");
    import(&format!("{HEADER}{}", job(1, ["10T00", "10T01"], "n1", 16)), "gained 15.000000", "16.");
    folder.write("jobs", "JobID|Account|Start|End|AllocTRES\n1|cv|2025-10-10T00:00:00|2025-10-10T01:00:00|gres/gpu=1");
    folder.assert_fails("import jobs", "the id of a stored job");
    import(&format!("{HEADER}{}", job(1, ["10T00", "10T01"], "n1", 1).replace("east", "west")), "1 added", "17.");

    // Of the records from while it ran, the longest counts once no other is left.
    for (undone, left) in [(5, "2."), (3, "265."), (4, "241.")] {
        folder.run(&format!("imports undo {undone}"));
        assert_eq!(hours(&folder), left);
    }
}

#[test]
fn a_runaway_job_that_slurm_has_ended_at_its_start_costs_nothing() {
    let folder = TestFolder::new("", []);
    let runaway = |end: &str| format!("{HEADER}1|east|maple|a|2025-10-10T00:00:00|{end}|n1|gres/gpu=1\n");
    folder.write("first", &runaway("Unknown|10-00:00:00"));
    folder.write("second", &(runaway("2025-10-10T00:00:00|00:00:00") + &job(2, ["10T00", "10T07"], "n1", 1)));
    folder.run("import first");
    folder.assert_prints("import second", "The ledger lost 233.000000 GPU-hours.");
    assert_eq!(super::hours(&folder, "2025-10"), "cv 7");
}

#[test]
fn a_job_that_joined_outputs_list_several_times_counts_once() {
    let running = |elapsed: &str| format!("{HEADER}1|east|cv|a|2025-10-10T00:00:00|Unknown|{elapsed}|n1|gres/gpu=1\n");
    let ended = job(2, ["10T00", "10T10"], "n1", 10);
    let text = [running("01:00:00"), ended.clone(), running("03:00:00"), ended, running("02:00:00")].concat();
    assert_eq!(super::hours(&super::with_import(&text), "2025-10"), "cv 103");
}

/// The file is from a real slurmdbd whose GPUs were stand-in device files. It has steps, an array, a requeue, a shard
/// and a MIG type.
#[test]
fn what_slurm_22_05_wrote_is_read() {
    let folder = TestFolder::new("", []);
    folder.write("jobs", include_str!("sacct-22.05.txt"));
    folder.assert_prints("import jobs --shards-per-gpu 4", "Job steps, which are counted in their jobs: 10.");
    let lines = statement(&folder.open_ledger(), "2026-12", "").tenants.remove(0).lines;
    // Two GPUs for 7 s and one for 8, 3, 3 and 14; a seventh for 27 s; a quarter for 6 s.
    assert_eq!(lines.iter().map(|line| line.gpu_seconds.to_string()).collect::<Vec<_>>(), ["42.000", "3.857", "1.500"]);
}

//! Imported jobs that overlap metered time.

use super::hours;
use crate::commands::TestFolder;
use crate::support::*;

/// Returns a file with a job of two hours. The node n1 in the cluster east has metered the second hour.
fn file(node: &str, cluster: &str) -> String {
    format!("tenant,start,duration,gpus,model,node,cluster\nb,2025-10-11 23:00,2h,2,H100,{node},{cluster}\n")
}

fn metered() -> [gpuledger_model::usage::span::Span; 1] {
    [exclusive("H100", "a", "2025-10-12 00:00", 60)]
}

#[test]
fn a_row_is_clipped_by_its_node() {
    for (node, cluster) in [("n1", ""), ("N1.example.com", "east")] {
        let folder = TestFolder::new("", metered());
        folder.write("jobs", &file(node, cluster));
        folder.assert_prints("import jobs", "2.000000).\nThe ledger gained 2.000000 GPU-hours.");
        assert_eq!(hours(&folder, "2025-10"), "a 1, b 2");
    }
}

#[test]
fn a_row_that_cannot_be_clipped_is_refused_unless_its_gpus_have_no_exporter() {
    for (node, cluster, cause) in [
        ("", "", "line 2 names no single node"),
        ("", "east", "line 2 names no single node"),
        ("n1", "wood", "line 2 has a node that was metered in a cluster of another name"),
    ] {
        let folder = TestFolder::new("", metered());
        folder.write("jobs", &file(node, cluster));
        folder.assert_fails("import jobs", cause);
        folder.assert_fails("import jobs --add", "--unmetered");
        assert_eq!(hours(&folder, "2025-10"), "a 1");
        folder.run("import jobs --unmetered");
        assert_eq!(hours(&folder, "2025-10"), "a 1, b 4");
    }
}

#[test]
fn a_row_of_another_node_another_cluster_or_another_time_needs_no_flag() {
    for text in [file("n2", ""), file("", "west"), file("", "").replace("-11 ", "-10 ")] {
        let folder = TestFolder::new("", metered());
        folder.write("jobs", &text);
        folder.run("import jobs");
        assert_eq!(hours(&folder, "2025-10"), "a 1, b 4");
    }
}

#[test]
fn time_that_is_delivered_over_such_a_row_afterwards_keeps_its_month_from_closing() {
    for flags in ["--unmetered", "--set node=n1"] {
        let folder = TestFolder::new(&format!("{LENIENT}{}", flat_rate("1")), []);
        folder.write("jobs", &file("", ""));
        folder.run("import jobs");
        deliver_late(&folder.open_ledger(), metered());
        folder.assert_fails("close --month 2025-10", "Import 1 has jobs that may have been metered too");
        folder.run(&format!("import jobs {flags}"));
        folder.run("close --month 2025-10");
    }
}

//! Imported jobs over metered time.

use super::hours;
use crate::commands::Books;
use crate::support::*;

/// Two hours, of which n1 in the cluster east has metered the second.
fn file(node: &str, cluster: &str) -> String {
    format!("tenant,start,duration,gpus,model,node,cluster\nb,2025-10-11 23:00,2h,2,H100,{node},{cluster}\n")
}

fn metered() -> [gpuledger_model::usage::span::Span; 1] {
    [exclusive("H100", "a", "2025-10-12 00:00", 60)]
}

#[test]
fn a_row_is_clipped_by_its_node() {
    for (node, cluster) in [("n1", ""), ("N1.example.com", "east")] {
        let books = Books::new("", metered());
        books.write("jobs", &file(node, cluster));
        books.says("import jobs", "2.000000).\nThe ledger gained 2.000000 GPU-hours.");
        assert_eq!(hours(&books, "2025-10"), "a 1, b 2");
    }
}

#[test]
fn a_row_that_cannot_be_clipped_is_refused_unless_its_gpus_have_no_exporter() {
    for (node, cluster, cause) in [
        ("", "", "line 2 names no single node"),
        ("", "east", "line 2 names no single node"),
        ("n1", "wood", "line 2 has a node that was metered in a cluster of another name"),
    ] {
        let books = Books::new("", metered());
        books.write("jobs", &file(node, cluster));
        books.refuses("import jobs", cause);
        books.refuses("import jobs --add", "--unmetered");
        assert_eq!(hours(&books, "2025-10"), "a 1");
        books.run("import jobs --unmetered");
        assert_eq!(hours(&books, "2025-10"), "a 1, b 4");
    }
}

#[test]
fn a_row_of_another_node_another_cluster_or_another_time_needs_no_flag() {
    for text in [file("n2", ""), file("", "west"), file("", "").replace("-11 ", "-10 ")] {
        let books = Books::new("", metered());
        books.write("jobs", &text);
        books.run("import jobs");
        assert_eq!(hours(&books, "2025-10"), "a 1, b 4");
    }
}

#[test]
fn time_that_is_delivered_over_such_a_row_afterwards_keeps_its_month_from_closing() {
    for way_on in ["--unmetered", "--set node=n1"] {
        let books = Books::new(&format!("{LENIENT}{}", flat_rate("1")), []);
        books.write("jobs", &file("", ""));
        books.run("import jobs");
        deliver_late(&books.store(), metered());
        books.refuses("close --month 2025-10", "Import 1 has jobs that may have been metered too");
        books.run(&format!("import jobs {way_on}"));
        books.run("close --month 2025-10");
    }
}

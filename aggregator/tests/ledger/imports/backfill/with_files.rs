//! A job that both a backfill and an imported file contain.

use super::prometheus::{Prometheus, series};
use super::{GPU, POD, hours};
use crate::commands::TestFolder;

const AMBIGUOUS: &str = "Usage that a backfill and another import both have for one place and time";

/// Returns a server in which the job has two GPUs for ten hours. The scrapes are 20 s late.
fn prometheus() -> Prometheus {
    Prometheus::with(
        ["gpu=0", "gpu=1,UUID=GPU-0b"].map(|gpu| series(&format!("{GPU},{POD},{gpu}"), 0..600).later_by(20)),
    )
}

fn sacct(node: &str, [start, end]: [&str; 2]) -> String {
    format!(
        "JobID|Cluster|Account|User|Start|End|Elapsed|NodeList|AllocTRES\n\
         7|hpc|cv|a|2025-10-10T{start}:00|2025-10-10T{end}:00||{node}|gres/gpu=2,gres/gpu:t4=2\n"
    )
}

fn csv(tenant: &str, start: &str, node: Option<&str>) -> String {
    let (column, cell) = node.map_or(("", String::new()), |node| (",node", format!(",{node}")));
    format!("tenant,start,duration,gpus,model{column}\n{tenant},2025-10-10 {start},10h,2,T4{cell}\n")
}

fn with_file(text: &str) -> TestFolder {
    let folder = TestFolder::new("", []);
    folder.write("jobs", text);
    folder
}

#[test]
fn a_job_from_sacct_and_a_backfill_is_refused_in_either_order_until_the_operator_decides() {
    let prometheus = prometheus();
    let sources = [("import jobs".to_owned(), "cv 20"), (prometheus.backfill(""), "maple 20")];
    for [(first, first_hours), (second, second_hours)] in [[&sources[0], &sources[1]], [&sources[1], &sources[0]]] {
        let folder = with_file(&sacct("OAK1.example.com", ["00:00", "10:00"]));
        folder.run(first);
        folder.assert_fails(second, AMBIGUOUS);
        folder.assert_prints(&format!("{second} --add --dry-run"), "would gain 20.000000");
        assert_eq!(hours(&folder), *first_hours);

        let answers = [("--replace", *second_hours), ("--keep", *first_hours), ("--add", "cv 20, maple 20")];
        for (import_id, (flag, expected)) in (2..).zip(answers) {
            folder.run(&format!("{second} {flag}"));
            // The answer is stored, so neither source is ambiguous again.
            folder.assert_prints(first, "0 added, 0 replaced");
            folder.assert_prints(second, "0 added, 0 replaced");
            assert_eq!(hours(&folder), expected, "{second} {flag}");
            folder.run(&format!("imports undo {import_id}"));
            assert_eq!(hours(&folder), *first_hours);
        }
        folder.run(&format!("{second} --keep"));
        folder.run("imports undo 1");
        assert_eq!(hours(&folder), *second_hours);
        folder.run("verify");
    }
}

#[test]
fn a_csv_row_is_ambiguous_by_its_node_or_without_one_by_its_tenant_or_its_times() {
    let prometheus = prometheus();
    let commands = ["import jobs".to_owned(), prometheus.backfill("")];
    for text in [csv("cv", "03:00", Some("oak1")), csv("maple", "03:00", None), csv("cv", "00:00", None)] {
        for [first, second] in [[0, 1], [1, 0]] {
            let folder = with_file(&text);
            folder.run(&commands[first]);
            folder.assert_fails(&commands[second], AMBIGUOUS);
            folder.assert_prints(&format!("{} --replace", commands[second]), "gained 0.000000");
        }
    }
}

#[test]
fn another_nodes_job_the_nodes_next_job_and_an_unlike_row_need_no_flag() {
    let prometheus = prometheus();
    let commands = ["import jobs".to_owned(), prometheus.backfill("")];
    for text in [sacct("oak2", ["00:00", "10:00"]), sacct("oak1", ["10:00", "20:00"]), csv("cv", "03:00", None)] {
        for order in [[0, 1], [1, 0]] {
            let folder = with_file(&text);
            for index in order {
                folder.run(&commands[index]);
            }
            assert_eq!(hours(&folder), "cv 20, maple 20");
        }
    }
}

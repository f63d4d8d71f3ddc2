//! Tests that both programs take their tenants from a roster, and reload it.

use std::fs;

use gpuledger_tests::{eventually, program, run};

use crate::{HELD, busy_node};

const RELOADED: &str = "gpuledger_config_last_reload_successful";
const ROSTER: &str = "Team,UID,Cost Centre\nimaging,52001,0417\nb,2,2\nc,3,3\nd,4,4711\n";

#[test]
fn sighup_reloads_the_roster_unless_it_is_half_written() {
    let (rig, _) = busy_node(1, "300ms");
    rig.replace_in_config("timezone", "roster = 'teams.csv'\ntimezone");
    rig.replace_in_config("uid = 52001", "uid = 1");
    fs::write(rig.path("teams.csv"), ROSTER).unwrap();
    let aggregator = rig.start_aggregator();
    let exporter = rig.start_exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("tenant", "imaging")], 0.0);

    let up_to = |text: &str| &ROSTER[..ROSTER.find(text).unwrap()];
    for (text, cause) in [
        ("", "teams.csv: it is empty"),
        (up_to("imaging"), "it has no tenants"),
        (up_to("b,2"), "has lost 3 of its 4 tenants"),
        (up_to(",4711"), "line 5: the file ends in the middle of this row"),
        (up_to("11\n"), "the roster teams.csv ends in the middle of a row"),
    ] {
        fs::write(rig.path("teams.csv"), text).unwrap();
        for daemon in [&exporter, &aggregator] {
            daemon.send_sighup();
            eventually(cause, || daemon.log().contains(cause).then_some(()));
            assert_eq!(daemon.scrape().sum(RELOADED, &[]), Some(0.0));
        }
    }

    // Without --config, the command uses the server's configuration, whatever has become of the file.
    let payer = || {
        let report = run(program("gpuledger").args(["report", "--format", "json", "--data"]).arg(rig.path("data")));
        let tenant = report.json()["tenants"][0].clone();
        Some(format!("{} {}", tenant["tenant"].as_str()?, tenant["cost_centre"].as_str()?))
    };
    assert_eq!(eventually("a batch to arrive", payer), "imaging 0417");

    fs::write(rig.path("teams.csv"), up_to("d,4").replace("imaging,52001,0417", "sight,52001,0815")).unwrap();
    exporter.send_sighup();
    aggregator.send_sighup();
    exporter.wait_for_metric(HELD, &[("tenant", "sight")], 0.0);
    aggregator.wait_for_metric(RELOADED, &[], 0.0);
    assert_eq!(payer().unwrap(), "sight 0815");
}

//! What the commands make of a roster.

use super::KEY;
use crate::commands::TestFolder;
use crate::support::{LENIENT, flat_rate};

const ROSTER: &str = "Team,Department,Cost Centre,Notes\nvision,research,0417,x\nspeech,research,4711,\nTotal,,,\n";

/// Returns a folder in which vision held a GPU for 10 hours, and speech for 5, at 2 an hour. Vision gets 10% off.
fn billed_folder() -> TestFolder {
    let discount = "[[discount]]\ntenant = 'vision'\npercent = '10%'\n";
    let folder = TestFolder::new(&format!("{KEY}{}{discount}{LENIENT}", flat_rate("2")), []);
    folder.write("teams.csv", ROSTER);
    folder.write(
        "jobs.csv",
        "tenant,start,duration,gpus,model\nvision,2025-10-01,10h,1,H100\nspeech,2025-10-02,5h,1,H100\n",
    );
    folder.run("import jobs.csv");
    folder
}

/// Returns each of October's tenants as its name, its cost centre and its cost.
fn bill(folder: &TestFolder) -> Vec<String> {
    let statement = folder.json("report --month 2025-10");
    let describe = |tenant: &serde_json::Value| {
        ["tenant", "cost_centre", "cost"].map(|key| tenant[key].as_str().unwrap()).join(" ")
    };
    statement["tenants"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn imported_rows_go_to_the_tenant_of_their_name_and_a_close_freezes_the_roster() {
    let folder = billed_folder();
    let expected = ["speech 4711 10.00", "vision 0417 18.00"];
    assert_eq!(bill(&folder), expected);
    folder.run("close --month 2025-10");

    // Neither the rows' numbers nor the columns that are ignored are terms.
    folder.write("teams.csv", &format!("Teams in November\n\n{}", ROSTER.replace(",x", ",y")));
    let output = folder.command("report --month 2025-10").output().unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");

    folder.write("teams.csv", &ROSTER.replace("0417", "9000"));
    assert_eq!(bill(&folder), expected);
    let what_if = folder.json("report --month 2025-10 --what-if");
    assert_eq!(what_if["tenants"][1]["cost_centre"], "9000");

    std::fs::remove_file(folder.path("teams.csv")).unwrap();
    folder.assert_fails("report --month 2025-11", "cannot read the roster");
    folder.write("c.toml", "");
    assert_eq!(bill(&folder), expected);
    folder.run("verify");
}

#[test]
fn check_config_says_what_it_took_from_the_roster() {
    assert_eq!(
        billed_folder().run("check-config"),
        "c.toml is valid (tenants: 2, rates: 1)\n\
         Tenants from the roster teams.csv: 2\n\
         Columns used: tenant from \"Team\", parent from \"Department\", cost_centre from \"Cost Centre\"\n\
         Columns ignored: \"Notes\"\n\
         Skipped as a note, a total or the header again: line 4\n"
    );
}

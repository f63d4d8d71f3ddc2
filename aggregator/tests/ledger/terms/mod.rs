//! Ordinary mistakes in the terms and at a month's end, through the real program.

mod before_a_close;
mod cost_moves;
mod currencies;
mod dated;
mod earlier_release;
mod ineffective;
mod journal;
mod late_changes;
mod pools;
mod splits;

use crate::commands::TestFolder;

/// Imports jobs of one GPU, each written as "tenant,start,duration,model". Returns the import's summary.
#[track_caller]
fn import(folder: &TestFolder, jobs: &[&str]) -> String {
    let name = format!("{}.csv", uuid::Uuid::new_v4());
    folder.write(&name, &format!("tenant,start,duration,model\n{}\n", jobs.join("\n")));
    folder.run(&format!("import {name} --set gpus=1"))
}

fn with_jobs(config: &str, jobs: &[&str]) -> TestFolder {
    let folder = TestFolder::new(config, []);
    import(&folder, jobs);
    folder
}

#[track_caller]
fn total(folder: &TestFolder, month: &str) -> String {
    folder.json(&format!("report --month {month}"))["total"].as_str().unwrap().to_owned()
}

/// Returns each correction in a month's statement as "tenant month cause cost currency".
#[track_caller]
fn carried(folder: &TestFolder, month: &str) -> Vec<String> {
    let mut shown = Vec::new();
    for tenant in folder.json(&format!("report --month {month}"))["tenants"].as_array().unwrap() {
        for row in tenant["corrections"].as_array().unwrap() {
            let words = [&tenant["tenant"], &row["corrects"]["month"], &row["cause"], &row["cost"], &row["currency"]];
            shown.push(words.map(|word| word.as_str().unwrap()).join(" "));
        }
    }
    shown
}

//! Starts `gpuledger demo --serve` for a test.

use std::path::Path;
use std::time::Duration;

use chrono::{Datelike, TimeDelta, Utc};

use crate::{Daemon, program};

const CONFIG: &str = include_str!("../../aggregator/src/demo/config.toml");
/// The demo first simulates up to two months, in an unoptimised build and beside other tests.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// Starts the demo in `folder`, with its configuration in `c.toml` and its ledger in `d`.
pub fn live_demo(folder: &Path) -> Daemon {
    std::fs::write(folder.join("c.toml"), format!("timezone = \"{}\"\n{CONFIG}", zone_in_mid_month())).unwrap();
    let mut command = program("gpuledger");
    command.current_dir(folder).args("demo --serve --listen 127.0.0.1:0 --data d --config c.toml".split(' '));
    Daemon::start_within(START_TIMEOUT, &mut command, "listening on http://")
}

/// Picks a time zone in which the month is over a day old, so that it has a forecast, and does not end during the test.
/// The two candidates are 26 hours apart, so one of them always qualifies.
fn zone_in_mid_month() -> &'static str {
    // The names in `Etc/` have the opposite sign to their offset from UTC.
    let is_mid_month = |offset_hours: i64| {
        let now = Utc::now() + TimeDelta::hours(offset_hours);
        (now - TimeDelta::minutes(24 * 60 + 30)).month() == (now + TimeDelta::minutes(30)).month()
    };
    if is_mid_month(14) { "Etc/GMT-14" } else { "Etc/GMT+12" }
}

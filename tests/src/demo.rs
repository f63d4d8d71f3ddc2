//! A running `gpuledger demo --serve`.

use std::path::Path;
use std::time::Duration;

use chrono::{Datelike, TimeDelta, Utc};

use crate::{Daemon, program};

const CONFIG: &str = include_str!("../../aggregator/src/demo/config.toml");
/// It simulates up to two months first, unoptimised and beside other tests.
const START: Duration = Duration::from_secs(600);

/// With its configuration in `c.toml` and its ledger in `d`, under `folder`.
pub fn live_demo(folder: &Path) -> Daemon {
    std::fs::write(folder.join("c.toml"), format!("timezone = \"{}\"\n{CONFIG}", zone_in_mid_month())).unwrap();
    let mut command = program("gpuledger");
    command.current_dir(folder).args("demo --serve --listen 127.0.0.1:0 --data d --config c.toml".split(' '));
    Daemon::start_within(START, &mut command, "listening on http://")
}

/// One in which the month is over a day old, so that it has a forecast, and does not end during the test. These two are
/// 26 hours apart, so one of them always does.
fn zone_in_mid_month() -> &'static str {
    let suits = |hours: i64| {
        let now = Utc::now() + TimeDelta::hours(hours);
        (now - TimeDelta::minutes(24 * 60 + 30)).month() == (now + TimeDelta::minutes(30)).month()
    };
    if suits(14) { "Etc/GMT-14" } else { "Etc/GMT+12" }
}

//! `gpuledger backfill` imports past usage from the samples of dcgm-exporter that a Prometheus has kept.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, ensure};
use gpuledger_model::config::Moment;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{Month, Timestamp};

use super::import_summary::{Provenance, StoreArgs};
use super::{CommonArgs, parse_assignment, print_line};
use crate::import::prometheus::{self, Omission, Progress, Request, Server};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// The arguments of `gpuledger backfill`.
#[derive(clap::Args)]
pub struct BackfillArgs {
    /// Read from the Prometheus at this URL, such as http://localhost:9090
    url: String,
    /// Read the usage of this month
    #[arg(long, value_name = "YYYY-MM", required_unless_present = "from", conflicts_with_all = ["from", "until"])]
    month: Option<Month>,
    /// Read the usage from this date or time on
    #[arg(long, value_name = "WHEN")]
    from: Option<Moment>,
    /// Read the usage up to this date or time, which is not included [default: now]
    #[arg(long, value_name = "WHEN")]
    until: Option<Moment>,
    /// Read only the series with these labels, such as cluster="east"
    #[arg(long = "match", value_name = "MATCHERS")]
    matchers: Option<String>,
    /// Give the usage this cluster name, which tenant rules and rates can match [default: the series' cluster label]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Bill a pod through a gap between scrapes of up to this length, if the pod is seen on both sides of the gap
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = gpuledger_model::time::parse_duration)]
    longest_gap: Duration,
    /// Leave out these kinds of usage, which cannot be billed from the samples, and import the rest
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    leave_out: Vec<Omission>,
    /// Wait this long for a response before asking for a shorter period
    #[arg(long, value_name = "TIME", default_value = "150s", value_parser = gpuledger_model::time::parse_duration)]
    timeout: Duration,
    /// Send the bearer token that is in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send this header, such as X-Scope-OrgID=platform
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    header: Vec<(String, String)>,
    #[command(flatten)]
    storing: StoreArgs,
}

pub fn run(common: &CommonArgs, args: BackfillArgs) -> anyhow::Result<()> {
    let BackfillArgs { month, matchers, cluster, longest_gap, leave_out, timeout, mut header, .. } = args;
    ensure!((1..=86_400).contains(&longest_gap.as_secs()), "--longest-gap is from 1s to 1day");
    ensure!((1..=3_600).contains(&timeout.as_secs()), "--timeout is from 1s to 1h");
    if let Some(path) = &args.token_file {
        header.push(authorization_header(path)?);
    }
    let server = Server::new(&args.url, header, timeout).map_err(|cause| anyhow!(cause))?;

    // The ledger is closed again at once, so that other commands can use it while the history is read.
    let config = common.ledger_to_write()?.config.config;
    let during = past_period(month, args.from, args.until, &config.timezone)?;

    let mut reading = format!("--longest-gap {}", humantime::format_duration(longest_gap));
    if let Some(name) = &cluster {
        reading += &format!(" --cluster {name}");
    }
    for kind in &leave_out {
        reading += &format!(" --leave-out {kind}");
    }

    let request = Request {
        during,
        matchers,
        cluster,
        longest_gap_ms: longest_gap.as_millis() as i64,
        reservation_namespaces: config.kubernetes.reservation_namespaces,
        leave_out: leave_out.into_iter().collect(),
    };
    let mut last_report = Instant::now();
    let parsed = prometheus::read(&server, &request, |progress| match progress {
        Progress::Reached(time) if last_report.elapsed() > PROGRESS_INTERVAL => {
            eprintln!("reading: up to {time}");
            last_report = Instant::now();
        }
        Progress::Reached(_) => {}
        Progress::Retrying { cause, wait } => {
            eprintln!("reading: {cause}; trying again in {:.1} s", wait.as_secs_f64())
        }
    });
    let parsed = parsed.map_err(|error| anyhow!("nothing was imported from {}: {error}", server.name()))?;

    let source = Provenance { name: server.name().to_owned(), bytes_sha256: None, reading, zone: None };
    let summary = args.storing.store(&common.ledger_to_write()?, source, &parsed)?;
    print_line(&summary)
}

fn authorization_header(token_file: &Path) -> anyhow::Result<(String, String)> {
    let bytes = std::fs::read(token_file).with_context(|| format!("cannot read {}", token_file.display()))?;
    let token = gpuledger_model::text::decode(&bytes).with_context(|| token_file.display().to_string())?.text;
    Ok(("Authorization".to_owned(), format!("Bearer {}", token.trim())))
}

/// Returns the part of the requested period that has already passed.
fn past_period(
    month: Option<Month>,
    from: Option<Moment>,
    until: Option<Moment>,
    zone: &Zone,
) -> anyhow::Result<Range<Timestamp>> {
    let now = Timestamp::from(SystemTime::now());
    let instant_or_now = |moment: Option<Moment>| match moment {
        Some(moment) => moment.in_zone(zone).map_err(|cause| anyhow!(cause)),
        None => Ok(now),
    };
    let requested = match month {
        Some(month) => month.range(zone),
        None => instant_or_now(from)?..instant_or_now(until)?,
    };
    let during = requested.start..requested.end.min(now);
    ensure!(
        !during.is_empty() && Timestamp::PLAUSIBLE.contains(&during.start),
        "there is no past time from {} to {}",
        requested.start,
        requested.end
    );
    Ok(during)
}

//! `gpuledger demo` bills a simulated month of a small fleet, and can go on to serve it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::ensure;
use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::Evidence;
use gpuledger_model::time::Month;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_service::program::shutdown;

use super::report::{self, Format, RenderOptions};
use super::{CommonArgs, print_line, serve};
use crate::demo::{self, LiveFleet, SimulatedMonth};
use crate::fleet::table;
use crate::ledger::Ledger;

/// The arguments of `gpuledger demo`.
#[derive(clap::Args)]
#[command(
    after_help = "The ledger is temporary unless --data names a new folder for it. --config replaces the demo's rates."
)]
pub struct DemoArgs {
    /// Then serve the ledger, with this month so far and with nodes that keep running. If --month names a month other
    /// than last month, only that month is served
    #[arg(long)]
    serve: bool,
    #[command(flatten)]
    listen: super::listen::ListenArgs,
    /// Simulate this month [default: last month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// Generate the jobs from this seed. Another seed gives other jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print the statement in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(common: &CommonArgs, args: DemoArgs) -> anyhow::Result<()> {
    let built_in = ConfigFile { config: Config::parse(demo::CONFIG)?, text: demo::CONFIG.to_owned() };
    let mut billing = common.named_config()?.unwrap_or_else(|| built_in.clone());
    // Simulated usage must not reach a real fleet's archive through that fleet's configuration.
    billing.config.archive.location = None;
    // That fleet's provider would send a browser back to the real aggregator.
    billing.config.oidc = None;
    let listener = args.serve.then(|| args.listen.bind()).transpose()?;
    let scratch = tempfile::Builder::new().prefix("gpuledger-demo-").tempdir()?;
    let (folder, lock) = serve::lock_data_folder(common.data.as_deref().unwrap_or(scratch.path()))?;
    ensure!(
        !folder.has_ledger(),
        "{} has a ledger already; simulated usage needs a new folder",
        folder.path().display()
    );
    let ledger = Ledger::open(folder.path())?;

    let now = SystemTime::now().into();
    let zone = &billing.config.timezone;
    let last_month = Month::containing(now, zone).previous();
    let month = args.month.unwrap_or(last_month);
    let simulated = SimulatedMonth::new(args.seed, month.range(zone));
    let fleet = &simulated.fleet;
    let gpus: usize = fleet.iter().map(|node| node.devices.len()).sum();
    eprintln!("simulating {month}: {gpus} GPUs on {} nodes, sampled every 15 minutes", fleet.len());
    let mut live = None;
    if args.serve && month == last_month {
        let spools = scratch.path().join("nodes");
        let prepared = run_until_signal(|stop| {
            eprintln!("simulating {} so far, with one more node and the control loop", month.next());
            LiveFleet::prepare(&ledger, &simulated, args.seed, &built_in.config, &spools, stop)
        })?;
        let Some(prepared) = prepared else { return Ok(()) };
        live = Some(prepared?);
    } else {
        simulated.book(&ledger, &built_in.config, now)?;
    }

    let (statement, days) = match args.format {
        Format::Html => ledger.statement_by_day(month, &billing.config, now)?,
        _ => (ledger.statement(month, &billing.config, now)?, Vec::new()),
    };
    report::print(&RenderOptions::new(args.format).render(statement, &days, None)?, args.format)?;
    if matches!(args.format, Format::Table) {
        let mut episodes = ledger.findings(Some(month.range(zone).start), &billing.config, now)?;
        episodes.retain(|episode| episode.start < month.range(zone).end);
        episodes.retain(|episode| episode.impact.as_ref().is_some_and(|impact| impact.evidence >= Evidence::Measured));
        print_line(&format!("\nNoisy neighbours\n\n{}", table::findings(&episodes).trim_end()))?;
    }

    let Some(listener) = listener else { return Ok(()) };
    let url = listener.url()?;
    eprintln!("the statement is at {url}/api/v1/statements/{month}");
    eprintln!("open {url}/ in a browser, or scrape {url}/metrics; all of it is simulated, and Ctrl-C stops it");
    // A named configuration may have real rates, and real usage could be imported into a named folder.
    let is_public_demo = common.config.is_none() && common.data.is_none();
    let extras = serve::Extras { simulated: live, is_public_demo, ..serve::Extras::default() };
    serve::serve(ledger, folder, &lock, LiveConfig::fixed(billing), listener, extras)
}

/// Runs `work` with a flag that SIGINT or SIGTERM sets. The work can then stop in good order, so that the temporary
/// folder is not left behind. Returns `None` if a signal came.
fn run_until_signal<T: Send>(work: impl FnOnce(&AtomicBool) -> T + Send) -> anyhow::Result<Option<T>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = runtime.block_on(async { shutdown::stop_requested() })?;
    let stop = AtomicBool::new(false);
    let (working, done) = tokio::sync::oneshot::channel::<()>();
    let result = std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let result = work(&stop);
            // Dropping the sender wakes the thread that waits for a signal.
            drop(working);
            result
        });
        runtime.block_on(async {
            tokio::select! {
                () = signal => stop.store(true, Ordering::Relaxed),
                _ = done => {}
            }
        });
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    Ok((!stop.into_inner()).then_some(result))
}

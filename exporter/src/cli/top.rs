//! `gpuledger-exporter top` shows the tenants on each slice, live.

use std::fmt::{self, Write};
use std::io::IsTerminal;
use std::num::NonZeroU32;

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{self, SIMULATED_NOTICE};
use gpuledger_model::units::{MIB, Parts};
use gpuledger_model::usage::record::{Basis, Holder, Measure};
use gpuledger_node::Input;
use gpuledger_node::attribute::Share;

use super::live::{Live, LiveArgs};
use crate::daemon::{DeviceSummary, Runner};
use crate::system::clock;

/// Switches to the terminal's alternate screen, hides the cursor, and turns line wrapping off.
const ENTER_FULL_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE_FULL_SCREEN: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const MIN_REFRESH_INTERVAL_MS: i64 = 250;
const LEGEND: &str =
    "Held and Active are shares of the slice. Basis is that of Held; ~ marks an estimate, and - what is unknown.";

/// The arguments of `top`.
#[derive(clap::Args)]
pub struct TopArgs {
    /// Print this many views and stop [default: 1, or until Ctrl-C on a terminal]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroU32>,
    #[command(flatten)]
    live: LiveArgs,
}

pub fn run(args: TopArgs) -> anyhow::Result<()> {
    let live = Live::start(&args.live, args.live.context(None)?)?;
    if args.count.is_some() || !std::io::stdout().is_terminal() {
        return show_views(live, args.count.map_or(1, NonZeroU32::get), |text| text + "\n");
    }
    super::print(ENTER_FULL_SCREEN)?;
    let shown = show_views(live, u32::MAX, |text| fit_to_screen(&text));
    let left = super::print(LEAVE_FULL_SCREEN);
    shown.and(left)
}

/// Prints a view in each sampling interval, until there have been `count` or the user interrupts.
fn show_views(mut live: Live, count: u32, frame: impl Fn(String) -> String) -> anyhow::Result<()> {
    let mut runner = live.runner(clock::now(), false);
    let interval_ms = (runner.node().config().meter.interval.as_millis() as i64).max(MIN_REFRESH_INTERVAL_MS);
    // Activity is the difference of two readings, and the views fall halfway between readings.
    let mut due_ms = clock::uptime_ms() + interval_ms / 2;
    for _ in 0..count {
        due_ms = due_ms.max(clock::uptime_ms() - interval_ms / 2) + interval_ms;
        let is_running = live.follow(due_ms, |inputs| {
            for input in inputs {
                runner.step(input);
            }
        });
        if !is_running {
            break;
        }
        let now_ms = clock::uptime_ms();
        runner.step(Input::Tick(now_ms));
        super::print(&frame(view(&runner, now_ms)?))?;
    }
    Ok(())
}

/// Draws over the last view, without a flicker. The terminal cuts lines that are too long.
fn fit_to_screen(text: &str) -> String {
    let height = terminal_size::terminal_size().map_or(24, |(_, terminal_size::Height(rows))| usize::from(rows));
    let rows = height.max(2) - 1;
    let shown: String = text.lines().take(rows).flat_map(|line| [line, "\x1b[K\n"]).collect();
    let more = match text.lines().count().saturating_sub(rows) {
        0 => String::new(),
        hidden => format!("{hidden} more lines, which `top -n 1` prints. "),
    };
    format!("\x1b[H{shown}{more}Ctrl-C ends.\x1b[J")
}

fn view(runner: &Runner, now_ms: i64) -> Result<String, fmt::Error> {
    let origin = runner.node().origin();
    let health = runner.health(now_ms);
    let mut text = String::from(if origin.simulated { SIMULATED_NOTICE } else { "" });
    writeln!(text, "{}: {} of {} GPUs are being read", printable(&origin.node), health.read, health.all)?;
    for problem in &health.problems {
        writeln!(text, "warning: {problem}")?;
    }

    // All devices' rows are laid out as one table, so that the columns line up from device to device.
    let devices = runner.devices(now_ms);
    let rows: Vec<Vec<Vec<String>>> = devices.iter().map(|device| device_rows(runner, device)).collect();
    let header = ["Slice", "Tenant", "Sharing", "Held", "Active", "Memory", "Basis", "Workload"].map(str::to_owned);
    let table = table::layout(header.into(), rows.concat(), 3..6);
    let mut lines = table.lines();
    writeln!(text, "\n  {}", lines.next().unwrap_or_default())?;
    for (device, rows) in devices.iter().zip(&rows) {
        writeln!(text, "{}", title(device))?;
        for line in lines.by_ref().take(rows.len()) {
            writeln!(text, "  {line}")?;
        }
    }

    writeln!(text, "\n{LEGEND}")?;
    for finding in runner.open_findings() {
        writeln!(text, "{}: {}", finding.severity, printable(&finding.summary))?;
    }
    Ok(text)
}

fn title(summary: &DeviceSummary) -> String {
    let mut parts = vec![
        summary.index.map_or("GPU".to_owned(), |index| format!("GPU {index}")),
        summary.device.model.to_string(),
        summary.device.uuid.to_string(),
    ];
    if let Some(watts) = summary.watts {
        parts.push(format!("{watts:.0} W"));
    }
    if let Some(celsius) = summary.celsius {
        parts.push(format!("{celsius:.0} C"));
    }
    if summary.is_lost {
        parts.push("LOST".to_owned());
    }
    if summary.is_silent {
        parts.push("SILENT".to_owned());
    }
    if let Some(code) = summary.last_xid {
        parts.push(format!("XID {code}"));
    }
    printable(&parts.join("  "))
}

fn device_rows(runner: &Runner, summary: &DeviceSummary) -> Vec<Vec<String>> {
    match runner.node().inventory().devices.get(&summary.device.uuid) {
        Some(device) if !summary.is_silent => device.shares.iter().map(row).collect(),
        _ => Vec::new(),
    }
}

fn row(share: &Share) -> Vec<String> {
    let owner = share.holder.owner();
    let Parts(slice_parts) = share.slice.weight;
    let Parts(held_parts) = share.parts;
    let percent = |parts: u64| format!("{:.0}%", 100.0 * parts as f64 / slice_parts.max(1) as f64);

    let slice = match &*share.slice.id {
        "" => "device".to_owned(),
        id => format!("{id} {}", share.slice.profile),
    };
    let tenant = match owner.and_then(|owner| owner.tenant.as_ref()) {
        Some(tenant) => tenant.name.clone(),
        None => format!("({})", share.holder.state()),
    };
    let active = match share.activity[Measure::Active] {
        Some(figure) if figure.basis == Basis::Estimated => format!("~{}", percent(figure.amount)),
        Some(figure) => percent(figure.amount),
        None => "-".to_owned(),
    };
    let memory = share.memory_bytes.map_or("-".to_owned(), |bytes| format!("{} MiB", bytes / MIB));
    let sharing = share.holder.sharing().map_or("", Into::into);
    let basis = if share.holder == Holder::Unobserved { "-" } else { share.basis.into() };
    let workload = owner.map(|owner| owner.workload.to_string()).unwrap_or_default();
    [&*slice, &tenant, sharing, &percent(held_parts), &active, &memory, basis, &workload].map(printable).into()
}

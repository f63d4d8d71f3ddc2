//! `gpuledger-exporter top`

use std::fmt::Write;
use std::io::IsTerminal;
use std::num::NonZeroU32;

use gpuledger_model::text::printable;
use gpuledger_model::text::table::{self, SIMULATED};
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::{Basis, Holder, Measure};
use gpuledger_node::attribute::Share;
use gpuledger_node::input::telemetry::Sensor;

use super::live::{Live, LiveArgs};
use crate::daemon::pipeline::Pipeline;
use crate::export::prometheus::DeviceView;
use crate::system::clock;

const OWN_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const USUAL_SCREEN: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(clap::Args)]
pub struct TopArgs {
    /// Print this many views and stop [default: 1, or until Ctrl-C on a terminal]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<NonZeroU32>,
    #[command(flatten)]
    live: LiveArgs,
}

pub fn run(args: TopArgs) -> anyhow::Result<()> {
    let mut live = Live::start(&args.live, args.live.context(None)?)?;
    let (mut pipeline, file) = (live.pipeline(), live.context.config.get());
    let interval_ms = (file.config.meter.interval.as_millis() as i64).max(250);
    let full_screen = args.count.is_none() && std::io::stdout().is_terminal();
    let count = if full_screen { u32::MAX } else { args.count.map_or(1, NonZeroU32::get) };
    // Activity is the difference of two readings. The views fall between readings.
    let mut due_ms = clock::uptime_ms() + interval_ms / 2;
    super::print(if full_screen { OWN_SCREEN } else { "" })?;
    let mut show = || {
        for _ in 0..count {
            due_ms = due_ms.max(clock::uptime_ms() - interval_ms / 2) + interval_ms;
            if !live.follow(due_ms, |input| Ok(_ = pipeline.take(input, &file.config)))? {
                break;
            }
            pipeline.review_if_due(&file.config, clock::uptime_ms());
            let text = view(&pipeline, clock::uptime_ms());
            super::print(&if full_screen { fitted(&text) } else { text + "\n" })?;
        }
        anyhow::Ok(())
    };
    show().and(super::print(if full_screen { USUAL_SCREEN } else { "" }))
}

/// Draws over the last view, without a flicker. The terminal cuts lines that are too long.
fn fitted(text: &str) -> String {
    let rows = terminal_size::terminal_size().map_or(24, |(_, height)| usize::from(height.0)).max(2) - 1;
    let shown: String = text.lines().take(rows).flat_map(|line| [line, "\x1b[K\n"]).collect();
    let more = match text.lines().count().saturating_sub(rows) {
        0 => String::new(),
        hidden => format!("{hidden} more lines, which `top -n 1` prints. "),
    };
    format!("\x1b[H{shown}{more}Ctrl-C ends.\x1b[J")
}

fn view(pipeline: &Pipeline, now_ms: i64) -> String {
    let (status, findings) = (pipeline.metrics.status(now_ms), pipeline.metrics.findings());
    let mut text = String::from(if pipeline.origin.simulated { SIMULATED } else { "" });
    let _ =
        writeln!(text, "{}: {} of {} GPUs are being read", printable(&pipeline.origin.node), status.read, status.all);
    status.problems.iter().for_each(|problem| _ = writeln!(text, "warning: {problem}"));
    let (titles, rows): (Vec<String>, Vec<Vec<_>>) = pipeline.metrics.with_devices(now_ms, |devices| {
        let shares =
            |own: &DeviceView| pipeline.oversight.inventory.devices.get(&own.latest.device.uuid).filter(|_| own.fresh);
        devices
            .iter()
            .map(|own| (title(own), shares(own).iter().flat_map(|state| &state.shares).map(row).collect()))
            .unzip()
    });
    // One table, so that the columns line up from device to device.
    let header = ["Slice", "Tenant", "Sharing", "Held", "Active", "Memory", "Basis", "Workload"].map(str::to_owned);
    let table = table::layout(header.into(), rows.concat(), 3..6);
    let mut lines = table.lines();
    let _ = writeln!(text, "\n  {}", lines.next().unwrap_or_default());
    for (title, rows) in titles.iter().zip(&rows) {
        let _ = writeln!(text, "{title}");
        lines.by_ref().take(rows.len()).for_each(|line| _ = writeln!(text, "  {line}"));
    }
    text.push_str("\nHeld and Active are shares of the slice. Basis is that of Held; ~ marks an estimate, and - what is unknown.\n");
    findings.iter().for_each(|own| _ = writeln!(text, "{}: {}", own.severity, printable(&own.summary)));
    text
}

fn title(DeviceView { latest, fresh, xids }: &DeviceView) -> String {
    let get = |sensor| latest.telemetry.board.get(&sensor).filter(|_| *fresh);
    let parts = [
        Some(latest.facts.index.map_or("GPU".to_owned(), |index| format!("GPU {index}"))),
        Some(latest.device.model.to_string()),
        Some(latest.device.uuid.to_string()),
        get(Sensor::Power).map(|watts| format!("{watts:.0} W")),
        get(Sensor::Temperature).map(|degrees| format!("{degrees:.0} C")),
        latest.lost.then(|| "LOST".to_owned()),
        (!fresh).then(|| "SILENT".to_owned()),
        xids.and_then(|log| log.recent.back()).map(|last| format!("XID {}", last.0)),
    ];
    printable(&Vec::from_iter(parts.into_iter().flatten()).join("  "))
}

fn row(share: &Share) -> Vec<String> {
    let (owner, unknown) = (share.holder.owner(), || "-".to_owned());
    let percent = |parts: u64| format!("{:.0}%", 100.0 * parts as f64 / share.slice.weight.0.max(1) as f64);
    let active = share.activity[Measure::Active].map(|own| {
        let mark = if own.basis == Basis::Estimated { "~" } else { "" };
        format!("{mark}{}", percent(own.amount))
    });
    let cells = [
        if share.slice.id.is_empty() {
            "device".to_owned()
        } else {
            format!("{} {}", share.slice.id, share.slice.profile)
        },
        owner
            .and_then(|own| own.tenant.as_ref())
            .map_or_else(|| format!("({})", share.holder.state()), |own| own.name.clone()),
        share.holder.sharing().map_or("", Into::into).to_owned(),
        percent(share.parts.0),
        active.unwrap_or_else(unknown),
        share.memory_bytes.map_or_else(unknown, |bytes| format!("{} MiB", bytes / MIB)),
        if share.holder == Holder::Unobserved { "-" } else { share.basis.into() }.to_owned(),
        owner.map(|own| own.workload.to_string()).unwrap_or_default(),
    ];
    cells.iter().map(|cell| printable(cell)).collect()
}

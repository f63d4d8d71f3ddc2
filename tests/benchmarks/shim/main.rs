//! The benchmark of the shim's overhead. `tests/benchmarks/shim/run` builds and starts it, and
//! `docs/reference/performance.md` has its method.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use gpuledger_tests::{ShimNode, run};

const TENANT: &str = "speech";
const MAX_ADDED_NS: f64 = 200.0;
const MAX_ADDED_PERCENT: f64 = 1.0;
const MAX_ADDED_KIB: f64 = 2_048.0;

/// What `program.c` has measured.
struct Figures {
    launch_ns: f64,
    other_threads_percent: f64,
    resident_kib: f64,
    launches: usize,
}

impl Figures {
    fn parse(line: &str) -> Figures {
        let numbers: Vec<f64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let [launch_ns, other_threads_percent, resident_kib, launches] = numbers[..] else { panic!("{line:?}") };
        Figures { launch_ns, other_threads_percent, resident_kib, launches: launches as usize }
    }

    fn print(&self, case: &str) {
        let Figures { launch_ns, other_threads_percent, resident_kib, .. } = self;
        println!("| {case} | {launch_ns:.0} | {:.2} | {resident_kib} |", other_threads_percent.abs());
    }
}

fn compile(source: &str, output: &Path, flags: &[&str]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benchmarks/shim").join(source);
    run(Command::new("cc").arg(source).args(["-O2", "-Wall", "-Werror", "-ldl", "-o"]).arg(output).args(flags))
        .succeeded();
}

/// Returns a node whose CUDA driver does nothing, and the program to run on it.
fn prepare() -> (ShimNode, PathBuf) {
    let node = ShimNode::new("enforce");
    let driver = node.rig.path("driver/libcuda.so.1");
    std::fs::remove_file(&driver).unwrap();
    let digits = node.node.devices[0].uuid.trim_start_matches("GPU-").replace('-', "");
    compile("driver.c", &driver, &["-shared", "-fPIC", &format!("-DGPU_UUID=\"{digits}\"")]);

    let program = node.rig.path("program");
    compile("program.c", &program, &[]);
    (node, program)
}

fn without_shim() -> Figures {
    let (node, program) = prepare();
    Figures::parse(&run(node.with_driver_variables(Command::new(program).stdin(Stdio::null()))).succeeded())
}

fn with_shim(is_capped: bool) -> Figures {
    let (mut node, program) = prepare();
    let exporter = node.start_exporter();
    let pid = node.start_unlisted(TENANT, &Command::new(program));
    node.list(pid, TENANT, 0);
    let labels = [("tenant", TENANT)];
    exporter.wait_for_metric(ShimNode::LAUNCHES, &labels, 0.0);
    if is_capped {
        node.control(&format!("cap {TENANT} 80 --reason benchmark")).succeeded();
        std::thread::sleep(Duration::from_secs(2));
    }

    let (output, _) = node.wait_for_exit(pid);
    let figures = Figures::parse(&output);
    // This shows that the shim did its work while it was measured.
    ShimNode::assert_counted(&exporter, &labels, figures.launches);
    figures
}

fn main() -> ExitCode {
    println!("The driver here does nothing, and there is no GPU.");
    println!("| Program | CPU ns a launch | Other threads, % of a core | Resident memory, KiB |");
    let baseline = without_shim();
    baseline.print("Without the shim");

    let mut is_met = true;
    for (case, is_capped) in [("With the shim", false), ("With the shim, under a cap of 80%", true)] {
        let figures = with_shim(is_capped);
        figures.print(case);
        let targets = [
            ("ns a launch", figures.launch_ns - baseline.launch_ns, MAX_ADDED_NS),
            ("% of a core", figures.other_threads_percent - baseline.other_threads_percent, MAX_ADDED_PERCENT),
            ("KiB", figures.resident_kib - baseline.resident_kib, MAX_ADDED_KIB),
        ];
        for (unit, added, limit) in targets {
            if added >= limit {
                println!("MISSED  it adds {added:.2} {unit}, and the target is under {limit}");
                is_met = false;
            }
        }
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

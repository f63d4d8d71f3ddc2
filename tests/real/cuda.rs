//! Runs NVIDIA's own CUDA runtimes, driver library and Python bindings through the shim, on a machine with no GPU. It
//! also replays kernel sequences that were recorded on one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gpuledger_tests::{ShimNode, c_compiler, eventually, run, workload};
use serde_json::Value;

use crate::reference;

/// The shared runtime of each major version, and the static one where its wheel has that.
const RUNTIMES: [&str; 5] = [
    "cudart-11/nvidia/cuda_runtime/lib/libcudart.so.11.0",
    "cudart-12/nvidia/cuda_runtime/lib/libcudart.so.12",
    "cudart-12/nvidia/cuda_runtime/lib/libcudart_static.a",
    "cudart-13/nvidia/cu13/lib/libcudart.so.13",
    "cudart-13/nvidia/cu13/lib/libcudart_static.a",
];
const DRIVER_FOLDER: &str = "driver/cuda-compat";
/// Every runtime asks for these, and the shim is of no use unless it answers.
const NEEDED_HOOKS: [&str; 7] = [
    "cuLaunchKernel",
    "cuLaunchKernel_ptsz",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
    "cuGraphLaunch",
    "cuStreamBeginCapture_v2",
    "cuStreamSynchronize",
];

fn nvidia(path: &str) -> PathBuf {
    let root = std::env::var_os("GPULEDGER_CUDA").expect("set GPULEDGER_CUDA; see docs/development/testing.md");
    let path = PathBuf::from(root).join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// One line of `runtime_look_ups.c`.
#[derive(Debug, PartialEq)]
struct Answer {
    question: String,
    file: PathBuf,
    symbol: String,
}

fn answers(command: &mut Command) -> Vec<Answer> {
    let parse = |line: &str| {
        let [question, file, symbol] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
        let file = if file.is_empty() { PathBuf::new() } else { Path::new(file).canonicalize().unwrap() };
        Answer { question: question.to_owned(), file, symbol: symbol.to_owned() }
    };
    run(command).succeeded().lines().map(parse).collect()
}

/// Builds a program that bundles a runtime, as a wheel of PyTorch does, and that finds NVIDIA's driver.
fn program_with_runtime(node: &ShimNode, runtime: &str) -> Command {
    let runtime = nvidia(runtime);
    let path = node.rig.path("look-ups");
    let run_path = format!("-Wl,-rpath,{}", runtime.parent().unwrap().display());
    run(c_compiler("runtime_look_ups", &path).arg(&runtime).args(["-rdynamic", &run_path, "-lstdc++"])).succeeded();
    let mut command = Command::new(path);
    command.env("LD_LIBRARY_PATH", nvidia(DRIVER_FOLDER));
    command
}

#[test]
fn each_cuda_runtime_makes_all_its_look_ups_through_the_shim_and_only_the_hooked_answers_change() {
    let node = ShimNode::new("enforce");
    let _exporter = node.start_exporter();
    let driver = nvidia(DRIVER_FOLDER).join("libcuda.so.1").canonicalize().unwrap();
    for runtime in RUNTIMES {
        let mut program = program_with_runtime(&node, runtime);
        let direct = answers(&mut program);
        let through_shim = answers(&mut node.through_shim(&program));
        let found = direct.iter().filter(|answer| answer.file == driver).count();
        assert!(found > 300, "{runtime}: {direct:#?}");
        assert_eq!(through_shim.len(), direct.len(), "{runtime}");

        let shim = &through_shim.iter().find(|answer| answer.symbol == "cuLaunchKernel").unwrap().file;
        assert_ne!(shim, &driver);
        let exports = run(Command::new("nm").args(["-D", "--defined-only", "--format=just-symbols"]).arg(shim));
        let hooks: BTreeSet<String> = exports.succeeded().lines().map(str::to_owned).collect();

        let mut swapped = BTreeSet::new();
        for (mut expected, answer) in direct.into_iter().zip(&through_shim) {
            if hooks.contains(&expected.symbol) {
                expected.file.clone_from(shim);
                swapped.insert(answer.symbol.as_str());
            }
            assert_eq!(answer, &expected, "{runtime}");
        }
        assert!(NEEDED_HOOKS.iter().all(|hook| swapped.contains(hook)), "{runtime}: {swapped:?}");
        let look_ups = through_shim.iter().filter(|answer| !answer.question.starts_with("cuda")).count();
        println!("{runtime}: {look_ups} look-ups, {found} found, {} functions swapped", swapped.len());
    }
}

#[test]
fn nvidias_driver_still_starts_a_profiler_under_the_shim() {
    let node = ShimNode::new("enforce");
    let profiler = node.rig.path("profiler.so");
    run(c_compiler("profiler", &profiler).args(["-shared", "-fPIC"])).succeeded();
    let mut program = program_with_runtime(&node, RUNTIMES[3]);
    program.env("CUDA_INJECTION64_PATH", profiler);
    let lines = answers(&mut node.through_shim(&program));
    assert!(lines.iter().any(|line| line.question == "the profiler has started"));
    assert!(lines.iter().any(|line| line.symbol == "cuLaunchKernel" && line.file.ends_with("libcuda.so.1")));
}

#[test]
fn the_launches_of_nvidias_python_bindings_go_through_the_shim_and_are_counted() {
    let mut node = ShimNode::new("dry-run");
    let exporter = node.start_exporter();
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/cuda_bindings.py")).env("PYTHONPATH", nvidia("bindings"));
    let pid = node.start_unlisted("speech", &python);
    assert_eq!(node.finish(pid), 320);
    ShimNode::assert_counted(&exporter, &[("tenant", "speech")], 320);
}

#[test]
fn resnet_is_protected_from_mobilenet_with_the_kernels_that_orion_recorded() {
    let mut node = ShimNode::new("enforce");
    node.rig.replace_in_config("window = '500ms'", "window = '1s'");
    let exporter = node.start_exporter();
    let victim = node.start("vision", workload("replay").arg(reference("orion/resnet50_32_fb1.csv")));
    node.wait_for_share(victim, Duration::from_secs(5), 0.8..1.1);

    let aggressor = node.start("speech", workload("replay").arg(reference("orion/mobilenetv2_64_fb1.csv")));
    let finding = eventually("a finding", || {
        let findings: Vec<Value> = serde_json::from_str(&exporter.body("/findings")).unwrap();
        let is_shown = |finding: &Value| finding["evidence"] == "measured" || finding["evidence"] == "confirmed";
        findings.into_iter().find(|finding| finding["victim"] == "vision" && is_shown(finding))
    });
    assert_eq!(finding["aggressor"], "speech");
    let paced_ns = node.wait_for_slowdown(victim, Duration::from_secs(3), 0.0..1.15);
    assert!(node.truth().share(aggressor, &paced_ns) > 0.05, "the aggressor is starved");

    ShimNode::assert_counted(&exporter, &[("tenant", "vision")], node.finish(victim));
    node.wait_for_share(aggressor, Duration::from_secs(1), 0.8..1.1);
    ShimNode::assert_counted(&exporter, &[("tenant", "speech")], node.finish(aggressor));
}

//! Tests how the shim gets between a program and its driver, and what else it brings into the process.

use std::fs;
use std::path::{Path, PathBuf};

use gpuledger_tests::c_compiler;

use super::*;

fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let mut files: Vec<PathBuf> = maps.lines().filter_map(|line| Some(line[line.find('/')?..].into())).collect();
    files.sort();
    files.dedup();
    files
}

/// Returns the shim that a running program has loaded. The stand-in driver's file has another name.
fn loaded_shim(pid: u32) -> PathBuf {
    mapped_files(pid).into_iter().find(|file| file.ends_with("libcuda.so.1")).expect("the shim is loaded")
}

fn compile_library(name: &str, output: &Path, flags: &[&str]) {
    run(c_compiler(name, output).args(["-shared", "-fPIC"]).args(flags)).succeeded();
}

#[test]
fn a_copy_of_the_exporter_alone_in_another_folder_carries_the_shim() {
    let mut node = ShimNode::new("enforce");
    let copy = node.rig.path("else where/gpuledger-exporter");
    fs::create_dir(copy.parent().unwrap()).unwrap();
    // A file that this process had open for writing could not be run by a child that another thread forks meanwhile.
    run(Command::new("cp").arg(&node.launcher).arg(&copy)).succeeded();
    node.launcher = copy;
    assert_paced_and_counted(node, &workload("trainer"), CAPPED);
}

#[test]
fn a_library_that_is_linked_with_the_driver_is_seen_however_it_is_loaded_and_its_dlsym_still_works() {
    side_by_side(["local", "deepbind", "namespace"], |way| {
        let node = ShimNode::new("enforce");
        let plugin = node.rig.path("plugin.so");
        compile_library("plugin", &plugin, &["-fno-plt", node.rig.path("driver/libcuda.so.1").to_str().unwrap()]);
        assert_paced_and_counted(node, workload("plugin_host").arg(plugin).arg(way), 0.2..CAPPED.end);
    });
}

#[test]
fn an_older_driver_that_lacks_the_newer_hooks_works() {
    let node = ShimNode::with_driver("enforce", |driver| driver.go_back_to(11_080));
    assert_paced_and_counted(node, &workload("trainer -l ex -w context"), CAPPED);
}

#[test]
fn another_interposer_above_or_below_the_shim_sees_each_launch_once_and_so_does_the_shim() {
    side_by_side(["above", "below"], |place| {
        let mut node = ShimNode::new("dry-run");
        let log = node.rig.path("interposer.log");
        let mut trainer = workload("trainer");
        trainer.env("INTERPOSER_LOG", &log);
        if place == "above" {
            let library = node.rig.path("interposer.so");
            compile_library(
                "interposer",
                &library,
                &["-DHOOKS_DLSYM", r#"-DNEXT_LIBRARY="libcuda.so.1""#, "-Wl,-Bsymbolic"],
            );
            trainer.env("LD_PRELOAD", library);
        } else {
            // It is linked with an empty library, whose name is then given to the driver.
            let folder = node.rig.path("interposer");
            let alias = folder.join("libnext.so");
            fs::create_dir(&folder).unwrap();
            run(Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(&alias)).succeeded();
            let next = format!("-DNEXT_LIBRARY={alias:?}");
            let flags = [&next, "-Wl,-soname,libcuda.so.1,-Bsymbolic,--no-as-needed", alias.to_str().unwrap()];
            compile_library("interposer", &folder.join("libcuda.so.1"), &flags);
            fs::rename(node.rig.path("driver/libcuda.so.1"), alias).unwrap();
            trainer.env("LD_LIBRARY_PATH", folder);
        }

        let exporter = node.start_exporter();
        let pid = node.start("speech", &trainer);
        node.wait_for_launches(pid, 40);
        let launches = node.finish(pid);
        assert_eq!(fs::read(log).unwrap().len(), launches);
        ShimNode::assert_counted(&exporter, &SPEECH, launches);
    });
}

#[test]
fn a_launcher_inside_a_launcher_loads_one_shim() {
    let node = ShimNode::new("enforce");
    let inner = node.through_shim(&workload("trainer"));
    assert_paced_and_counted(node, Command::new(inner.get_program()).args(inner.get_args()), CAPPED);
}

/// A profiler needs the one place that CUPTI has for a subscriber, and OpenMP and MKL need their own symbols.
#[test]
fn the_shim_loads_no_other_library_exports_only_driver_calls_and_needs_only_an_old_glibc() {
    let mut node = ShimNode::new("dry-run");
    let exporter = node.start_exporter();
    let pid = node.start("speech", &workload("trainer"));
    exporter.wait_for_metric(ShimNode::LAUNCHES, &SPEECH, 0.0);
    let shim = loaded_shim(pid);

    let expected =
        ["libc.", "libc-", "libm.", "libdl", "libpthread", "librt", "libgcc_s", "libcuda.", "libgpuledger_cuda"];
    for file in mapped_files(pid) {
        let name = file.file_name().unwrap().to_str().unwrap();
        assert!(!name.starts_with("lib") || expected.iter().any(|start| name.starts_with(start)), "{name} is loaded");
    }

    let symbols = |which| run(Command::new("nm").args(["-D", "--format=just-symbols", which]).arg(&shim)).succeeded();
    let exports = symbols("--defined-only");
    assert!(exports.lines().any(|name| name == "cuLaunchKernel"), "{exports}");
    assert!(exports.lines().all(|name| name.starts_with("cu") || name.starts_with("gpuledger_")), "{exports}");

    // 2.17 is the glibc of RHEL 7 and of manylinux2014.
    let imports = symbols("--undefined-only");
    let minor = |import: &str| import.split_once("@GLIBC_2.")?.1.split('.').next()?.parse::<u32>().ok();
    assert!(imports.lines().count() > 0 && imports.lines().all(|import| minor(import) <= Some(17)), "{imports}");
}

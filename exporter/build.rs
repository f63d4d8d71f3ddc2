//! Compiles the CUDA shim into `$OUT_DIR/libgpuledger_shim.so`, and its bootstrap beside it. The exporter embeds both.
//!
//! Cargo cannot depend on a shared library, nor give one crate a profile of its own, so this calls rustc itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[allow(dead_code)]
#[path = "../shim/pages/src/messages.rs"]
mod messages;

/// The libraries that the shim needs when it is loaded, in the order in which they are searched.
///
/// It is linked against empty stubs of these names. The driver is not there at build time. The real C library would
/// tie each symbol to a version of this machine's glibc, which the older one in a job's container lacks.
const NEEDED: [&str; 4] = [messages::DRIVER_ALIAS, "libdl.so.2", "libpthread.so.0", "libc.so.6"];

const STUB: &str = "#![no_std] #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn rustc(source: &Path, crate_type: &str, output: &Path) -> Command {
    let mut command = Command::new(variable("RUSTC"));
    command.arg(source).arg("-o").arg(output);
    command.args(["--edition=2024", "--crate-type", crate_type, "--target", &variable("TARGET")]);
    command.args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1", "-Clink-arg=-nostartfiles"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        command.arg(format!("-Clinker={linker}"));
    }
    command
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "cannot build the CUDA shim: {command:?} ended with {status}");
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../shim/src");
    println!("cargo::rerun-if-changed=../shim/pages/src");
    let out = PathBuf::from(variable("OUT_DIR"));

    let stubs = out.join("stubs");
    fs::create_dir_all(&stubs)?;
    fs::write(stubs.join("stub.rs"), STUB)?;
    run(&mut rustc(&stubs.join("stub.rs"), "cdylib", &stubs.join("stub.so")));
    for name in NEEDED {
        fs::copy(stubs.join("stub.so"), stubs.join(name))?;
    }

    let pages = out.join("libgpuledger_shim_pages.rlib");
    run(rustc(Path::new("../shim/pages/src/lib.rs"), "rlib", &pages).arg("--crate-name=gpuledger_shim_pages"));

    let mut shim = rustc(Path::new("../shim/src/lib.rs"), "cdylib", &out.join("libgpuledger_shim.so"));
    shim.args(["--crate-name=gpuledger_shim", "--cfg=shared_library", "-Clto=fat", "-Cstrip=symbols"]);
    // Profilers and debuggers walk the stack through the hooks.
    shim.arg("-Cforce-unwind-tables=yes");
    shim.arg(format!("--extern=gpuledger_shim_pages={}", pages.display()));
    shim.arg("-L").arg(&stubs);
    // With `nodelete`, the shim's thread keeps its code after a `dlclose`.
    shim.arg("-Clink-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-rpath,$ORIGIN,--no-as-needed");
    shim.args(NEEDED.map(|name| format!("-Clink-arg=-l:{name}")));
    run(&mut shim);

    println!("cargo::rerun-if-changed=../shim/bootstrap/src");
    let mut bootstrap = rustc(Path::new("../shim/bootstrap/src/lib.rs"), "cdylib", &out.join("shim-bootstrap.so"));
    bootstrap.args(["--crate-name=gpuledger_shim_bootstrap", "--cfg=shared_library", "-Clto=fat", "-Cstrip=symbols"]);
    // It is loaded before any C library, so it must define every symbol that it uses.
    run(bootstrap.arg("-Clink-arg=-Wl,-Bsymbolic,-z,defs"));
    Ok(())
}

//! Checks with `objdump` how the build script has linked the CUDA shim.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use gpuledger_shim_pages::messages::DRIVER_ALIAS;

/// The functions that the shim may import. glibc 2.17 has all of them, and none prints or ends the process.
const IMPORTS: &str = "__cxa_atexit __errno_location __register_atfork bcmp clock_gettime dl_iterate_phdr dlerror \
    dlopen dlvsym getauxval getenv memcmp memcpy memmove memset pthread_attr_init pthread_attr_setstacksize \
    pthread_create pthread_getspecific pthread_key_create pthread_self pthread_setspecific pthread_sigmask sigfillset \
    strlen syscall";

fn objdump(flag: &str) -> String {
    let output = Command::new("objdump").args([flag, concat!(env!("OUT_DIR"), "/libgpuledger_shim.so")]).output();
    let output = output.expect("objdump comes with the linker, in binutils");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the values of the dynamic section's entries with this tag.
fn entries(tag: &str) -> Vec<String> {
    let headers = objdump("--private-headers");
    let entries = headers.lines().filter_map(|line| line.trim().split_once(' '));
    entries.filter(|(name, _)| *name == tag).map(|(_, value)| value.trim().to_owned()).collect()
}

/// The panic handler calls `abort`. The linker keeps that import only if some path can reach a panic.
#[test]
fn nothing_in_the_shim_can_panic_and_it_imports_only_what_an_old_glibc_has() {
    let symbols = objdump("--dynamic-syms");
    let undefined = symbols.lines().filter(|line| line.contains("*UND*"));
    let imports: Vec<&str> = undefined.filter_map(|line| line.split_whitespace().last()).collect();
    assert!(imports.contains(&"dlvsym"), "{symbols}");
    assert!(!imports.contains(&"abort"), "some code in the shim can panic");
    for import in imports {
        assert!(IMPORTS.split(' ').any(|allowed| allowed == import), "the shim imports {import}");
    }
    assert_eq!(entries("VERNEED"), [""; 0], "the shim needs versions of this machine's libraries");
}

#[test]
fn the_shim_takes_the_drivers_name_finds_the_driver_beside_itself_and_is_never_unloaded() {
    const SYMBOLIC: u64 = 2;
    const NODELETE: u64 = 8;
    let flags = |tag| u64::from_str_radix(entries(tag)[0].trim_start_matches("0x"), 16).unwrap();

    assert_eq!(entries("SONAME"), ["libcuda.so.1"]);
    assert_eq!(entries("NEEDED"), [DRIVER_ALIAS, "libdl.so.2", "libpthread.so.0", "libc.so.6"]);
    assert_eq!([entries("RUNPATH"), entries("RPATH")].concat(), ["$ORIGIN"]);
    assert_eq!(flags("FLAGS") & SYMBOLIC, SYMBOLIC);
    assert_eq!(flags("FLAGS_1") & NODELETE, NODELETE);
}

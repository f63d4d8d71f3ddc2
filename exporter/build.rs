//! Lays a release build's code out by `optional.ld`, which keeps less of it resident.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=optional.ld");
    // lld and GNU ld read such a script, but mold and gold do not.
    let own_linker =
        var("RUSTC_LINKER").is_ok() || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|own| own.contains("fuse-ld"));
    if let (Ok("release"), false, Ok(folder)) = (var("PROFILE").as_deref(), own_linker, var("CARGO_MANIFEST_DIR")) {
        println!("cargo::rustc-link-arg-bins=-T{folder}/optional.ld");
    }
}

//! Links the stand-in as NVIDIA links its driver.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1");
    // A look-up must answer with the driver's own function, even if another library exports the same name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(c_abi)");
    // A Rust project that depends on this crate gets no C symbols. Cargo would also pass the arguments
    // below to any shared library that such a project links.
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none();
    if is_dependency && std::env::var_os("CARGO_FEATURE_OWN_HEAP").is_none() {
        return;
    }
    println!("cargo::rustc-cfg=c_abi");
    // Only the shared library looks for PERFCORE_PROFILE when it is loaded. A constructor section
    // would also be in the archive, and would pull the whole profiler into every static link.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-init,perfcore_on_load");
    // That is before the constructors of the program's other libraries, and it stays for the exit.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst,-z,nodelete");
    // The dynamic linker can run it as a program, which is the preloaded profiler's helper.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-e,perfcore_on_run");
}

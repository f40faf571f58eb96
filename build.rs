fn main() {
    // Only the shared library looks for PERFCORE_PROFILE when it is loaded. A constructor section
    // would also be in the archive, and would pull the whole profiler into every static link.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-init,perfcore_on_load");
    // The dynamic linker can run it as a program, which is the preloaded profiler's helper.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-e,perfcore_on_run");
    println!("cargo::rerun-if-changed=build.rs");
}

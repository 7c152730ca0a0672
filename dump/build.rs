//! Links the library so that it can stand in for the driver.

fn main() {
    // Under `cutape run`, the auditor turns this `DT_RPATH` into a dependency on the real driver.
    let found_driver = cuda_audit::protocol::FOUND_DRIVER.to_string_lossy();
    println!("cargo::rustc-cdylib-link-arg=-Wl,--disable-new-dtags,-rpath,{found_driver}");
    // `nodelete` keeps the code behind thread-exit hooks and wrapped slots mapped after `dlclose`.
    for flag in [
        "-soname,libcuda.so.1",
        "-Bsymbolic-functions",
        "-z,nodelete",
    ] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
}

//! Binds the driver's functions to themselves.

fn main() {
    // The recorder exports the same names and is loaded first. Without this flag,
    // `cuGetProcAddress` would hand out the recorder's addresses.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
}

//! The chores of the project, run as `cargo xtask`.

mod arm;
mod bench;
mod bindings;
mod gpu_suite;
mod package;
mod ptx;
mod workspace;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "The chores of the project")]
enum Chore {
    /// Build for aarch64, and run end-to-end tests under qemu
    Arm(arm::Options),
    /// Regenerate cuda_types from NVIDIA's headers (needs pip and libclang)
    Bindgen(bindings::Options),
    /// Measure a release build against the speed and memory targets
    Bench(bench::Options),
    /// Run real programs under a release build on a real GPU
    GpuSuite(gpu_suite::Options),
    /// Write the wheel and the archive of a release to dist/
    Package(package::Options),
    /// Compare the PTX front end with ptxas
    Ptx(ptx::Options),
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Arm(options) => arm::run(&options),
        Chore::Bindgen(options) => bindings::run(&options),
        Chore::Bench(options) => bench::run(&options),
        Chore::GpuSuite(options) => gpu_suite::run(&options),
        Chore::Package(options) => package::run(&options),
        Chore::Ptx(options) => ptx::run(&options),
    }
}

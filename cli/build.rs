//! Builds the recorder, its auditor, helper and library stubs, the BLAS library, the simulated driver and the demo program, for `cutape` to carry.
//!
//! Cargo cannot yet make one package's library file an input of another, so this runs a second cargo.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PACKAGES: [(&str, &str); 6] = [
    ("dump", "libdump.so"),
    ("library_stubs", "liblibrary_stubs.so"),
    ("replay", "side_by_side"),
    ("blas_offload", "libblas_offload.so"),
    ("sim_driver", "libsim_driver.so"),
    ("demo_program", "demo_program"),
];

/// All that those are built from.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "cuda",
    "cuda_base",
    "cuda_types",
    "dump",
    "gpu/replay",
    "offload",
    "ptx_parser",
    "sim",
    "trace",
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn is_for_target(package: &str) -> bool {
    package != "blas_offload" || variable("CARGO_CFG_TARGET_ARCH") == "x86_64"
}

fn main() {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    let out = PathBuf::from(variable("OUT_DIR"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    // Clippy makes no binary, and checks those packages by itself.
    let built = env::var_os("CLIPPY_ARGS")
        .is_none()
        .then(|| build(&root, &out));
    let mut hasher = DefaultHasher::new();
    let auditor = out.join("auditor.so");
    build_auditor(&root, &auditor);
    hasher.write(&fs::read(auditor).expect("rustc built it"));
    println!(
        "cargo::rustc-env=CUTAPE_AUDITOR_HASH={:016x}",
        hasher.finish()
    );
    for (package, file) in PACKAGES {
        let bytes = built
            .as_ref()
            .filter(|_| is_for_target(package))
            .map(|folder| fs::read(folder.join(file)).expect("cargo built it"))
            .unwrap_or_default();
        hasher.write(&bytes);
        fs::write(out.join(file), bytes).expect("OUT_DIR is writable");
    }
    println!(
        "cargo::rustc-env=CUTAPE_EMBEDDED_HASH={:016x}",
        hasher.finish()
    );
}

/// Cargo would link it to the C library and the unwinder, so this runs the compiler itself.
fn build_auditor(root: &Path, file: &Path) {
    let status = Command::new(variable("RUSTC"))
        .current_dir(root)
        .args(["cuda/audit/src/lib.rs", "--edition=2024", "--cfg=auditor"])
        .args(["--crate-type=cdylib", "--target", &variable("TARGET")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(["-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        .args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs", "-o"])
        .arg(file)
        .status()
        .expect("rustc can be started");
    assert!(status.success(), "the auditor did not build");
}

/// Returns the folder with the results.
fn build(root: &Path, out: &Path) -> PathBuf {
    // The outer cargo holds the lock of its own folders. OUT_DIR changes with every new dependency,
    // so developers can name a folder that lasts.
    let folder = env::var_os("CUTAPE_EMBED_TARGET_DIR").map_or(out.join("target"), PathBuf::from);
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let status = Command::new(variable("CARGO"))
        .current_dir(root)
        .args(["build", "--locked", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .args(
            PACKAGES
                .iter()
                .filter(|(package, _)| is_for_target(package))
                .flat_map(|(package, _)| ["--package", package]),
        )
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the embedded libraries did not build");
    folder.join(target).join(profile)
}

//! Builds `cutape`, the C programs and the test drivers, each once for a run of the tests.

use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

/// This run's folder. Nothing runs after the last test, so each run clears up after earlier ones.
static WORK: LazyLock<PathBuf> = LazyLock::new(|| {
    let runs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("end_to_end");
    for old in fs::read_dir(&runs).into_iter().flatten().flatten() {
        if !Path::new("/proc").join(old.file_name()).exists() {
            let _ = fs::remove_dir_all(old.path());
        }
    }
    let folder = runs.join(std::process::id().to_string());
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
});

pub static CUTAPE: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os("CUTAPE_BIN") {
        return fs::canonicalize(path).expect("CUTAPE_BIN names no file");
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--package",
        "cutape",
        "--message-format=json-render-diagnostics",
    ]);
    // Build scripts watch some of these, so passing on the test's own would cause rebuilds.
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&*name);
        }
    }
    super::json_lines(&succeed(cargo.current_dir(SOURCES)))
        .iter()
        .filter(|message| message["target"]["name"] == "cutape")
        .find_map(|message: &Value| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo built no cutape")
});

/// The folder that holds the recorder.
pub static LIB_DIR: LazyLock<PathBuf> = LazyLock::new(|| lib_dir(&[]));

static SIMULATED: LazyLock<PathBuf> =
    LazyLock::new(|| lib_dir(&["--simulated"]).join("libcuda.so.1"));

fn lib_dir(flags: &[&str]) -> PathBuf {
    succeed(clean_command(&CUTAPE).arg("lib-dir").args(flags))
        .trim_end()
        .into()
}

/// A command that sees none of the caller's settings, and a cache of this run's own.
pub fn clean_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", &*WORK)
        .env("XDG_CACHE_HOME", WORK.join("cache"));
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// A folder that lasts for this run.
pub fn folder(name: &str) -> PathBuf {
    fs::create_dir_all(WORK.join(name)).unwrap();
    WORK.join(name)
}

/// Runs a tool that must succeed, and gives its output.
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn compile(source: String, output: PathBuf, flags: impl FnOnce(&mut Command)) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let path = built.entry(source.clone()).or_insert_with(|| {
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        // `.incbin` looks in the current folder.
        cc.current_dir(Path::new(SOURCES).join("programs"));
        cc.args(["-std=gnu11", "-g", "-pthread", "-o"])
            .arg(&output)
            .arg(Path::new(SOURCES).join(source));
        flags(&mut cc);
        succeed(cc.args(["-ldl", "-lrt"]));
        output
    });
    path.clone()
}

/// `programs/NAME.c`, linked against the recorder as it would be against a driver.
pub fn program(name: &str) -> PathBuf {
    compile(format!("programs/{name}.c"), WORK.join(name), |cc| {
        // Lazy binding lets a program run untraced on a driver that lacks some of its functions.
        cc.arg("-L")
            .arg(&*LIB_DIR)
            .args(["-Wl,--as-needed,-z,lazy", "-lcuda"])
            .arg("-Wl,--export-dynamic-symbol=test_clock");
    })
}

/// `programs/NAME.c` with `AS_LIBRARY` defined, for that program to open.
pub fn program_as_library(name: &str) -> PathBuf {
    let output = WORK.join(format!("{name}.so"));
    compile(format!("./programs/{name}.c"), output, |cc| {
        cc.args(["-shared", "-fPIC", "-DAS_LIBRARY", "-Wl,-Bsymbolic"]);
    })
}

/// The simulated driver, or `drivers/NAME.c`, as a `libcuda.so.1` in a folder of its own.
pub fn driver(name: &str) -> PathBuf {
    if name == "simulated" {
        return SIMULATED.clone();
    }
    let source = format!("drivers/{name}.c");
    let wraps = fs::read_to_string(Path::new(SOURCES).join(&source))
        .unwrap()
        .contains("wrapping.h");
    compile(
        source,
        WORK.join("drivers").join(name).join("libcuda.so.1"),
        |cc| {
            cc.args([
                "-shared",
                "-fPIC",
                "-Wl,-Bsymbolic-functions,--no-as-needed",
            ]);
            cc.arg(format!("-DSIMULATED_DRIVER={:?}", *SIMULATED));
            cc.args(wraps.then_some(&*SIMULATED));
        },
    )
}

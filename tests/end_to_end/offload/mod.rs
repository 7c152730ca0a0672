//! `cutape offload`, over a stand-in for the driver and cuBLAS that computes with Netlib's BLAS.

mod answers;
mod choosing;
mod linking;
mod objects;
mod surroundings;

use crate::harness::*;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

const NETLIB: &str = "/usr/lib/x86_64-linux-gnu/blas";
const REFERENCE: &str = "/usr/lib/x86_64-linux-gnu/blas/libblas.so.3";
const OPENBLAS: &str = "/usr/lib/x86_64-linux-gnu/openblas-pthread/libopenblas.so.0";

fn is_there(path: &str, package: &str) -> bool {
    let is_there = Path::new(path).exists();
    if !is_there {
        skip(&format!("Debian's {package} is not installed"));
    }
    is_there
}

/// A scratch folder in which the stand-in is the GPU.
struct Offload {
    case: Case,
    variables: Vec<(String, String)>,
}

/// How a run ended, and its table.
struct Ran {
    outcome: Outcome,
    rows: Vec<Value>,
}

impl Ran {
    fn total(&self, key: &str) -> u64 {
        self.rows.iter().map(|row| row[key].as_u64().unwrap()).sum()
    }

    /// On the CPU and on the GPU.
    fn calls(&self) -> (u64, u64) {
        (self.total("cpu_calls"), self.total("gpu_calls"))
    }
}

impl Offload {
    fn new() -> Option<Self> {
        is_there(REFERENCE, "libblas3").then(|| Self {
            case: Case::empty(),
            variables: Vec::new(),
        })
    }

    fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.variables.push((name.into(), value.to_string()));
        self
    }

    /// Replaces the clock: every call on the CPU then takes that long, and all on the GPU 2 ms.
    fn simulate_cpu_time(&mut self, milliseconds: u64) -> &mut Self {
        self.set("LD_PRELOAD", build::driver("cublas").display())
            .set("CUTAPE_OFFLOAD_COPY_THREADS", 1)
            .set("STANDIN_CPU_NS", milliseconds * 1_000_000)
    }

    fn tool(&self, program: impl AsRef<OsStr>) -> Command {
        let stand_in = build::driver("cublas");
        let folder = stand_in.parent().unwrap().display();
        let mut command = self.case.tool(program);
        command
            .env("LD_LIBRARY_PATH", format!("{folder}:{NETLIB}"))
            .env("CUTAPE_OFFLOAD_CUBLAS", &stand_in)
            .env("STANDIN_BLAS", REFERENCE)
            .env("OPENBLAS_NUM_THREADS", "1")
            .env("XDG_CACHE_HOME", self.case.path("cache"))
            .envs(self.variables.iter().cloned());
        command
    }

    /// Runs a program, which must succeed. The flags are separated by spaces.
    #[track_caller]
    fn run(&self, flags: &str, program: &[impl AsRef<OsStr>]) -> Ran {
        let mut command = self.tool(&*build::CUTAPE);
        command.args(["offload", "--table", "table"]);
        command
            .args(flags.split_whitespace())
            .arg("--")
            .args(program);
        let outcome = Running::start(&mut command).finish().exits(0);
        assert_lacks!(outcome.stderr, "panicked");
        let rows = json_lines(&self.case.read("table"));
        Ran { outcome, rows }
    }

    /// Runs a scenario of `blas.c`, which checks its own results.
    #[track_caller]
    fn play(&self, flags: &str, name: &str, n: usize) -> Ran {
        let ran = self.run(flags, &scenario(name, n));
        assert_has!(ran.outcome.stdout, "done");
        ran
    }

    /// Runs a program with the library preloaded, and no `cutape`.
    #[track_caller]
    fn preloaded(&self, program: &[impl AsRef<OsStr>]) -> Outcome {
        let mut command = self.tool(&program[0]);
        command.args(&program[1..]);
        command.env("LD_PRELOAD", build::LIB_DIR.join("libblas_offload.so"));
        Running::start(&mut command).finish().exits(0)
    }
}

fn scenario(name: &str, n: usize) -> [String; 5] {
    let program = build::program("blas").display().to_string();
    [&program, REFERENCE, "%s_", name, &n.to_string()].map(String::from)
}

#[test]
fn the_command_ends_as_the_program_did_and_refuses_wrong_flags() {
    let case = Case::empty();
    let ended = case
        .cutape(&["offload", "--", "sh", "-c", "echo out; exit 7"])
        .exits(7);
    assert_eq!(ended.stdout, "out\n");
    assert_has!(ended.stderr, "saw no call");
    case.cutape(&["offload", "--", "sh", "-c", "kill -9 $$"])
        .exits(137);
    assert_has!(
        case.cutape(&["offload", "--", "./absent"])
            .exits(127)
            .stderr,
        "./absent"
    );
    for (flag, value, named) in [
        ("--memory", "lots", "lots"),
        ("--force", "tpu", "tpu"),
        ("--managed", "maybe", "maybe"),
        ("--managed", "oracle:absent", "absent"),
        ("--track", "/dev/null/list", "/dev/null/list"),
    ] {
        assert_has!(
            case.cutape(&["offload", flag, value, "--", "true"])
                .exits(2)
                .stderr,
            named
        );
    }
}

#[test]
fn the_table_has_all_processes_even_one_that_was_killed() {
    let Some(offload) = Offload::new() else {
        return;
    };
    let product = scenario("product", 16).join(" ");
    let script = format!(
        "{product} && {product} && ({} || true)",
        scenario("killed", 16).join(" ")
    );
    let ran = offload.run("--force gpu", &["sh", "-c", &script]);
    assert_eq!(ran.calls(), (0, 3));
    // With beta = 0, only A and B go up.
    assert_eq!(
        (ran.total("bytes_to_gpu"), ran.total("bytes_from_gpu")),
        (3 * 2 * 2048, 3 * 2048)
    );
    assert_eq!(ran.outcome.stderr.matches("GPU calls").count(), 1);
    assert_has!(ran.outcome.stderr, "dgemm", "12.0 KiB");
}

#[test]
fn plain_preloading_prints_the_table_and_names_a_wrong_variable() {
    let Some(mut offload) = Offload::new() else {
        return;
    };
    offload
        .set("CUTAPE_OFFLOAD_FORCE", "gpu")
        .set("CUTAPE_OFFLOAD_MEMORY", "lots");
    let outcome = offload.preloaded(&scenario("product", 16));
    assert_has!(outcome.stderr, "GPU calls", "4.0 KiB");
    assert_has!(only(outcome.warnings()), "CUTAPE_OFFLOAD_MEMORY", "lots");
}

#[test]
fn the_recorder_sees_its_driver_calls_whichever_is_outside() {
    let Some(offload) = Offload::new() else {
        return;
    };
    let cutape = build::CUTAPE.display().to_string();
    let driver = build::driver("cublas").display().to_string();
    let product = scenario("product", 16).join(" ");
    let (record, speed_up) = (
        format!("{cutape} run --out trace --driver {driver} --"),
        format!("{cutape} offload --force gpu --"),
    );
    for line in [
        format!("{record} {speed_up} {product}"),
        format!("{speed_up} {record} {product}"),
    ] {
        let outcome = Running::start(offload.tool("sh").args(["-c", &line]))
            .finish()
            .exits(0);
        assert_has!(outcome.stderr, "4.0 KiB");
        assert_eq!(offload.case.calls_of("cuMemcpyHtoDAsync_v2").len(), 2);
    }
}

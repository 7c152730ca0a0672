//! Flight-recorder mode, filters at recording, and queries in DuckDB.

use crate::harness::*;

fn long_job(calls: u32) -> Case {
    Case::new("launches", "long_job").arg(calls.to_string())
}

#[test]
fn keep_holds_the_newest_calls_within_its_size() {
    let case = long_job(500_000).flags(&["--keep", "256K"]).record();
    let size = case
        .path("trace/launches/calls.bin")
        .metadata()
        .unwrap()
        .len();
    assert!(size <= 256 << 10, "{size}");
    let numbers = marks(&case.calls());
    assert!(
        numbers.len() > 5000 && numbers[0] > 1,
        "{} from {}",
        numbers.len(),
        numbers[0]
    );
    assert_counts(&numbers, numbers[0]..=500_000);
    assert_eq!(case.summary()["cut"], true);
}

#[test]
fn keep_bounds_the_live_log_too() {
    let case = long_job(100_000)
        .env("CUTAPE_KEEP", "256K")
        .record_in(Mode::DropIn);
    let files = files_under(&case.path("trace"));
    let size: u64 = files
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .sum();
    assert!(size < 1 << 20, "{size}");
}

#[test]
fn names_and_live_allocations_outlast_their_calls() {
    let case = long_job(200_000).flags(&["--keep", "256K"]).record();
    assert_eq!(count_in(&case.summary(), "cuMemAlloc_v2"), 0);
    let kernel = only(case.kernels());
    assert_eq!(
        json!([kernel["name"], kernel["module"]]),
        json!(["touch", 1])
    );
    assert_eq!(
        kernel["params"][0]["pointers"],
        json!([{"at": 0, "allocation": 2, "offset": 8}])
    );
    assert_eq!(only(case.extract("trace")).1, images::KERNELS.as_bytes());
    case.cutape(&["check", "trace"]).exits(0);
    std::fs::remove_file(case.path("trace/launches/allocations.zst")).unwrap();
    let outcome = case.cutape(&["check", "trace"]).exits(2);
    assert_has!(outcome.all(), "no checkpoint");
}

#[test]
fn a_job_that_fits_is_not_called_cut() {
    let summary = long_job(100).flags(&["--keep", "1M"]).record().summary();
    assert_eq!(summary["cut"], false);
    assert_eq!(count_in(&summary, MARK), 100);
}

#[test]
fn keep_never_drops_the_call_that_a_thread_is_stuck_in() {
    let case = Case::new("processes", "stuck")
        .arg("300000")
        .driver("faulty")
        .env("CUTAPE_KEEP", "256K");
    let mut program = case.start(Mode::DropInBinary);
    program.wait_for("blocked in the driver");
    program.stdin = None;
    program.wait_for("went on");
    let summary = case.summary();
    assert_eq!(summary["cut"], true);
    assert_eq!(
        only(list(&summary["unfinished"]))["function"],
        "cuEventSynchronize"
    );
}

#[test]
fn keep_holds_with_many_short_lived_threads() {
    let case = Case::new("processes", "short_threads")
        .flags(&["--keep", "256K"])
        .record();
    assert!(
        case.path("trace/processes/calls.bin")
            .metadata()
            .unwrap()
            .len()
            <= 256 << 10
    );
    assert!(marks(&case.calls()).contains(&1000));
}

#[test]
fn keep_holds_with_many_idle_threads() {
    let case = Case::new("processes", "idle_threads")
        .flags(&["--keep", "1M"])
        .record();
    let size = case
        .path("trace/processes/calls.bin")
        .metadata()
        .unwrap()
        .len();
    // Each of the 33 live threads holds 64 KiB, beside a quarter of the size for history.
    assert!(size <= (256 << 10) + 34 * (64 << 10) + 4096, "{size}");
    assert!(marks(&case.calls()).contains(&100_000));
}

fn filtered(flags: &[&str]) -> Case {
    let case = Case::new("calls", "axpy")
        .flags(flags)
        .record_unchanged(Mode::Run);
    assert_eq!(case.summary()["filtered"], true);
    case
}

#[test]
fn functions_can_be_filtered_in_and_out() {
    let recorded = |flags| column(&filtered(flags).calls(), "function");
    assert_eq!(
        recorded(&["--functions", "Init|DtoH"]),
        ["cuInit", "cuMemcpyDtoH_v2"]
    );
    assert_eq!(
        recorded(&["--skip-functions", "Mem|Module|Ctx"]),
        ["cuInit", "cuLaunchKernel"]
    );
    assert_eq!(
        recorded(&["--functions", "cuMemcpy", "--skip-functions", "Dto"]),
        ["cuMemcpyHtoD_v2"]
    );
}

#[test]
fn filters_are_variables_in_drop_in_mode() {
    let case = Case::new("calls", "axpy")
        .env("CUTAPE_FUNCTIONS", "^cuInit$")
        .record_in(Mode::DropIn);
    assert_eq!(
        case.read("trace/calls/log.txt"),
        "cuInit(Flags: 0) -> CUDA_SUCCESS\n"
    );
}

#[test]
fn a_launch_keeps_its_name_when_loads_are_filtered_out() {
    assert_eq!(
        only(filtered(&["--functions", "Launch"]).kernels())["name"],
        "axpy"
    );
}

#[test]
fn kernels_are_filtered_by_mangled_or_demangled_name() {
    let launched = |flags| {
        let case = Case::new("launches", "shapes").flags(flags).record();
        assert_eq!(case.calls_of("cuMemAlloc_v2").len(), 2);
        column(&case.kernels(), "name")
    };
    assert_eq!(
        launched(&["--kernels", "add|_Z5"]),
        ["padded", "_Z5scalePfi"]
    );
    assert_eq!(launched(&["--kernels", r"scale\(float"]), ["_Z5scalePfi"]);
    assert_eq!(
        launched(&["--skip-kernels", "l|axpy"]),
        ["nothing", "padded"]
    );
}

#[test]
fn no_modules_stores_no_image_and_keeps_the_names() {
    let case = Case::new("calls", "axpy")
        .flags(&["--no-modules", "--text"])
        .record();
    for file in files_under(&case.path("trace")) {
        assert_lacks!(case.read(file.to_str().unwrap()), ".visible .entry");
    }
    assert_eq!(only(case.kernels())["name"], "axpy");
}

#[test]
fn check_draws_no_conclusion_from_calls_that_were_filtered_out() {
    for (scenario, flags) in [
        ("reused_address", ["--skip-functions", "cuMemAlloc"]),
        ("reused_stream", ["--skip-functions", "cuStreamCreate"]),
        ("written_by_kernel", ["--skip-kernels", "touch"]),
        ("written_elsewhere", ["--skip-functions", "DtoD"]),
    ] {
        Case::new("misuse", scenario)
            .flags(&flags)
            .record()
            .cutape(&["check", "trace"])
            .exits(0);
    }
    let case = Case::new("misuse", "all_freed")
        .flags(&["--skip-functions", "cuMemFree"])
        .record();
    case.cutape(&["check", "trace", "--leaks"]).exits(0);
}

#[test]
fn duckdb_loads_the_json_and_writes_parquet() {
    let python = || std::process::Command::new("python3");
    if !python()
        .args(["-c", "import duckdb"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return skip("Python's duckdb is missing");
    }
    let case = Case::new("calls", "axpy").record();
    case.shell("\"$CUTAPE\" show trace --json >calls.jsonl")
        .exits(0);
    let manual = include_str!("../../docs/commands.md");
    let documented = manual
        .split("```sql")
        .nth(1)
        .and_then(|rest| rest.split("```").next());
    let script = r#"
import duckdb, sys
print(duckdb.sql(sys.argv[1]).fetchall())
print(duckdb.sql("""SELECT count(*), count(*) FILTER (status != 'CUDA_SUCCESS'),
    sum((args->>'bytesize')::BIGINT) FROM 'calls.parquet'""").fetchall()[0])
"#;
    let output = build::succeed(python().current_dir(case.path("")).args([
        "-c",
        script,
        documented.unwrap(),
    ]));
    assert_eq!(output, "[('axpy', 1)]\n(15, 2, 768)\n");
}

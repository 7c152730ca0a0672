//! What the readers make of libraries' calls.

use super::{case, of_libraries, plain, verdict};
use crate::harness::*;

const MATMUL: &str = "bf16 [4096×1024] × [1024×512]ᵀ + bias";

#[test]
fn a_call_reads_as_what_it_does_and_so_do_its_launches() {
    let case = case("mixed 4096").record_unchanged(Mode::Run);
    let expected = [
        MATMUL,
        MATMUL,
        "convolution forward x f16 [8×3×32×32], w f16 [16×3×2×2], y f16 [8×16×16×16], stride 2×2; 1 more operation",
        "C2C [256×128], batch 4, forward",
        "A csr f32 [5×4] with 9 stored, X f32 [4], Y f32 [5]",
    ];
    let (calls, launches) = (of_libraries(&case), case.calls_of("cuLaunchKernel"));
    assert_eq!(column(&launches, "operation"), expected);
    for launch in &launches {
        let parent = only(calls.iter().filter(|call| call["id"] == launch["parent"]));
        assert_eq!(parent["operation"], launch["operation"]);
    }
    assert!(case.call("cuCtxSynchronize")["parent"].is_null());
    assert_has!(
        case.show(),
        &format!("\n    in cublasLtMatmul: {MATMUL}\n"),
        "buf: CUBLASLT_EPILOGUE_BIAS"
    );
}

#[test]
fn the_summary_has_a_checklist_and_time_by_operation() {
    let case = case("mixed 4096")
        .driver("lasting")
        .flags(&["--gpu-time", "--no-cupti"])
        .record();
    let summary = case.summary();
    let is_matmul = |row: &&Value| row["function"] == "cublasLtMatmul";
    let row = only(list(&summary["libraries"]).iter().filter(is_matmul));
    assert_eq!(
        row["types"],
        json!(["CUBLAS_COMPUTE_32F", "CUDA_R_16BF", "CUDA_R_32F"])
    );
    let row = only(list(&summary["operations"]).iter().filter(is_matmul));
    let launches = case.calls_of("cuLaunchKernel");
    let gpu_ns: u64 = launches[..2]
        .iter()
        .map(|one| one["gpu"]["duration_ns"].as_u64().unwrap())
        .sum();
    assert_eq!(
        *row,
        json!({"function": "cublasLtMatmul", "operation": MATMUL, "calls": 3, "launches": 2, "gpu_ns": gpu_ns})
    );
    assert_has!(
        case.cutape(&["summary", "trace"]).stdout,
        MATMUL,
        "CUDNN_DATA_HALF",
        "CUFFT_C2C"
    );
    case.cutape(&["timeline", "trace", "--out", "timeline"])
        .exits(0);
    assert_has!(case.read("timeline"), &format!("cublasLtMatmul: {MATMUL}"));
}

#[test]
fn probing_and_falling_back_are_no_trouble() {
    let case = case("mixed 4096").record();
    let said = verdict(&case, "trace");
    assert_eq!(
        (&said["kind"], &said["survived"]["function"]),
        (&json!("ok"), &json!("cublasLtMatmul"))
    );
    let failed = case.cutape(&["show", "trace", "--failed"]).stdout;
    assert_eq!(failed.matches("CUBLAS_STATUS_NOT_SUPPORTED").count(), 4);
    assert_eq!(failed.matches("NOT_SUPPORTED (routine)").count(), 3);
    case.cutape(&["check", "trace"]).exits(0);
}

#[test]
fn a_bad_leading_dimension_is_the_verdict() {
    for (words, code) in [("product 63", 1), ("ignores_a_failure", 0)] {
        let case = case(words);
        case.play(Mode::Run).exits(code);
        case.cutape(&["bundle", "trace", "--redact", "--out", "bundle.zip"])
            .exits(0);
        for trace in ["trace", "bundle.zip"] {
            let said = verdict(&case, trace);
            assert_eq!(said["status"], "CUBLAS_STATUS_INVALID_VALUE", "{said}");
            assert_has!(
                said["cause"],
                "The leading dimension of A is 63, and must be at least 64"
            );
        }
    }
}

#[test]
fn a_redacted_bundle_keeps_the_nesting_and_no_scalar() {
    let case = case("mixed 4096").record();
    case.cutape(&["bundle", "trace", "--redact", "--out", "bundle.zip"])
        .exits(0);
    let (before, after) = (case.calls(), case.json(&["show", "bundle.zip"]));
    for key in ["operation", "library", "status"] {
        assert_eq!(column(&before, key), column(&after, key));
    }
    let parents = |calls| {
        Vec::from_iter(
            column(calls, "parent")
                .iter()
                .map(|id| Some(id.as_str()?.split_once('.')?.1.to_owned())),
        )
    };
    assert_eq!(parents(&before), parents(&after));
    assert!(before.iter().any(|call| call["args"]["alpha"] == 2.0));
    assert!(after.iter().all(|call| call["args"]["alpha"] != 2.0));
}

#[test]
fn the_drivers_failure_inside_a_library_is_the_cause() {
    let case = case("unchecked_start").flags(&["--inject", "cuMemAlloc:OUT_OF_MEMORY"]);
    case.play(Mode::Run).exits(3);
    let said = verdict(&case, "trace");
    assert_eq!(said["function"], "cuMemAlloc_v2");
    assert_has!(
        said["evidence"],
        "in cublasCreate_v2",
        "failed with CUBLAS_STATUS_ALLOC_FAILED"
    );
}

#[test]
fn a_suspect_has_its_operation() {
    let case = case("faults");
    let closing = case.play(Mode::Run).exits(1).stderr;
    let line = "cublasSgemm_v2: f32 [64×16] × [16×32]ᵀ";
    assert_eq!(verdict(&case, "trace")["suspects"][0]["library_call"], line);
    assert_has!(closing, line);
}

#[test]
fn an_error_can_be_injected() {
    let case = case("product 64").flags(&["--inject", "cublasSgemm:NOT_SUPPORTED@1"]);
    let outcome = case.play(Mode::Run).exits(1);
    assert_eq!(outcome.stdout, "15 28.5\n");
    assert_lacks!(outcome.stderr, "never fired");
    assert!(case.calls_of("cuLaunchKernel").is_empty());
    assert_has!(verdict(&case, "trace")["cause"], "injected");
    for (flags, message) in [
        (
            ["--libraries", "--inject=cublasSgem:7"],
            "\"cublasSgem\" is no function",
        ),
        (
            ["--libraries", "--inject=cublasSgemm:OUT_OF_MEMORY"],
            "is no error that cublasSgemm can",
        ),
        (
            ["--libraries=nccl", "--inject=cublasSgemm:7"],
            "needs --libraries=cublas",
        ),
    ] {
        assert_has!(
            plain("product 64")
                .flags(&flags)
                .play(Mode::Run)
                .exits(2)
                .stderr,
            message
        );
    }
}

fn diff(a: Case, b: Case) -> Outcome {
    let _ = [&a, &b].map(|case| case.play(Mode::Run));
    a.cutape(&["diff", "trace", b.path("trace").to_str().unwrap()])
}

#[test]
fn diff_compares_failures_and_shapes() {
    diff(case("mixed 4096"), case("mixed 4096")).exits(0);
    diff(case("mixed 4096"), plain("mixed 4096")).exits(0);
    assert_has!(
        diff(case("mixed 4096"), case("mixed 2048")).exits(1).stdout,
        MATMUL,
        "[2048×1024]"
    );
    assert_has!(
        diff(case("product 64"), case("product 63")).exits(1).stdout,
        "CUBLAS_STATUS_INVALID_VALUE"
    );
}

#[test]
fn a_replay_passes_over_them() {
    let case = case("product 64").flags(&["--replayable"]).record();
    let driver = build::driver("simulated");
    let report = case.cutape(&[
        "replay",
        "trace",
        "--json",
        "--driver",
        driver.to_str().unwrap(),
    ]);
    assert_eq!(
        only(json_lines(&report.stdout))["launches"],
        1,
        "{report:?}"
    );
}

#[test]
fn no_shape_is_claimed_where_a_filter_may_hide_a_setting() {
    let case = case("mixed 4096")
        .flags(&["--skip-functions", "SetAttribute"])
        .record();
    assert!(
        case.calls_of("cublasLtMatmul")
            .iter()
            .all(|call| call["operation"].is_null())
    );
}

#[test]
fn zludas_lines_keep_their_arguments_but_a_void_pointer_stays_an_address() {
    let case = Case::empty();
    case.write("log.txt", "\
cublasLtMatmulDescCreate(matmulDesc: 0x100, computeType: CUBLAS_COMPUTE_32F, scaleType: CUDA_R_32F) -> CUBLAS_STATUS_SUCCESS
cublasLtMatrixLayoutCreate(matLayout: 0x200, type_: CUDA_R_16F, rows: 8, cols: 8, ld: 8) -> CUBLAS_STATUS_SUCCESS
cublasLtMatmulDescSetAttribute(matmulDesc: 0x100, attr: CUBLASLT_MATMUL_DESC_TRANSA, buf: 0x7ffd00000001, sizeInBytes: 4) -> CUBLAS_STATUS_SUCCESS
cublasLtMatmul(lightHandle: 0x1, computeDesc: 0x100, alpha: 0x7ffd0010, A: 0x10, Adesc: 0x200, B: 0x10, Bdesc: 0x200, beta: 0x7ffd0010, C: 0x10, Cdesc: 0x200, D: 0x10, Ddesc: 0x200, algo: NULL, workspace: 0x0, workspaceSizeInBytes: 0, stream: 0x0) -> CUBLAS_STATUS_SUCCESS
cudnnSetTensor4dDescriptor(tensorDesc: 0x300, format: CUDNN_TENSOR_NCHW, dataType: CUDNN_DATA_FLOAT, n: 1, c: 2, h: 3, w: 4) -> CUDNN_STATUS_SUCCESS
cudnnScaleTensor(handle: 0x2, yDesc: 0x300, y: 0x10, alpha: 0x7ffd0010) -> CUDNN_STATUS_SUCCESS
cublasSgemm_v2(handle: 0x1, transa: CUBLAS_OP_T, transb: CUBLAS_OP_N, m: 4, n: 5, k: 6, alpha: 1, A: 0x10, lda: 4, B: 0x10, ldb: 6, beta: 0, C: 0x10, ldc: 4) -> CUBLAS_STATUS_INVALID_VALUE
");
    let calls = case.json(&["show", "log.txt"]);
    assert_eq!(calls[2]["args"]["buf"], "0x7ffd00000001");
    let operations = [
        Value::Null,
        json!("y f32 [1×2×3×4]"),
        json!("f32 [4×6]ᵀ × [6×5]"),
    ];
    assert_eq!(
        [3, 5, 6].map(|index| calls[index]["operation"].clone()),
        operations
    );
    assert_has!(
        verdict(&case, "log.txt")["cause"],
        "of A is 4, and must be at least 6"
    );
}

#[test]
fn no_changed_byte_crashes_a_reader() {
    let others = [&["why", "trace"][..], &["diff", "trace", "trace"]];
    for words in ["mixed 4096", "rank sum half gather"] {
        let case = case(words).env("RANK", "1").record();
        crate::damaged_traces::survives_changed_bytes(&case, "user", &others);
    }
}

#[test]
fn the_checklist_has_functions_without_a_declaration() {
    let summary = case("product 64").record().summary();
    let row =
        json!({"library": "cublas", "function": "cublasOfALaterRelease", "calls": 1, "types": []});
    assert!(list(&summary["libraries"]).contains(&row), "{summary}");
}

/// A text log can hold any call.
fn logged(log: &str) -> Case {
    Case::empty().file("log.txt", log)
}

#[test]
fn a_norm_of_complex_numbers_has_their_type() {
    let case = logged(
        "cublasScnrm2_v2(handle: 0x1, n: 5, x: 0x2, incx: 1, result: 0x3) -> CUBLAS_STATUS_SUCCESS\n",
    );
    assert_eq!(
        only(case.json(&["show", "log.txt"]))["operation"],
        "complex f32, n 5"
    );
}

#[test]
fn any_query_of_nvml_may_fail() {
    let case = logged(
        "nvmlGpmQueryDeviceSupport(device: 0x1, gpmSupport: 0x2) -> NVML_ERROR_NOT_SUPPORTED\n",
    );
    assert_eq!(
        only(case.json(&["summary", "log.txt"]))["errors"][0]["routine"],
        true
    );
}

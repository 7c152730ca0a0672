//! Reading a `log.txt` in place of a trace.

use crate::harness::*;

/// In the style of `zluda_trace`: braces, `NULL`, a private table, a library and its inner call.
const LOG: &str = r#"cuInit(Flags: 0) -> CUDA_SUCCESS
cuGetExportTable(ppExportTable: 0x7f00aa001000, pExportTableId: {6BD5FB6C-5BF4-E74A-8987-D93912FD9DF9}) -> CUDA_SUCCESS
cuDeviceGetAttribute(pi: 84, attrib: CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, dev: 0) -> CUDA_SUCCESS
{CONTEXT_LOCAL_STORAGE_INTERFACE_V0301}::context_local_storage_get(value: 0x5500aa000010, cu_ctx: 0x0, key: 0x5500aa000020) -> CUDA_SUCCESS
cublasCreate_v2(handle: 0x5500aa000030) -> CUBLAS_STATUS_NOT_INITIALIZED
    cuMemAlloc_v2(dptr: 0x7f00aa200000, bytesize: 256) -> CUDA_SUCCESS
cuModuleLoadData(module: 0x5500aa000040, image: 0x5500aa000050) -> CUDA_SUCCESS
    Saved module to module_0001_01.ptx
cuModuleGetFunction(hfunc: 0x5500aa000060, hmod: 0x5500aa000040, name: "_Z4fillPf") -> CUDA_SUCCESS
cuLaunchKernel(f: 0x5500aa000060, gridDimX: 2, gridDimY: 1, gridDimZ: 1, blockDimX: 32, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, kernelParams: 0x7f00aa300000, extra: NULL) -> CUDA_SUCCESS
cuLaunchKernelEx(config: { gridDimX: 5, gridDimY: 1, gridDimZ: 1, blockDimX: 32, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, numAttrs: 1, attrs: [CU_LAUNCH_ATTRIBUTE_PRIORITY = 1] }, f: 0x5500aa000060, kernelParams: 0x7f00aa300000, extra: NULL) -> CUDA_SUCCESS
cuCtxSetLimit(limit: CU_LIMIT_OF_THE_FUTURE, value: 1) -> CUDA_ERROR_NOT_SUPPORTED
cuMemFree_v2(dptr: 0x7f00aa200000) -> CUDA_SUCCESS
cuCtxSynchronize(...) -> UNKNOWN
"#;

fn with_log(text: impl AsRef<[u8]>) -> Case {
    let case = Case::empty();
    case.write("log.txt", text);
    case
}

#[test]
fn a_zluda_log_is_shown_and_summarised() {
    let case = with_log(LOG);
    let calls = case.json(&["show", "log.txt"]);
    assert_eq!(calls.len(), 13);
    assert_eq!(
        calls[1]["args"]["pExportTableId"],
        "6bd5fb6c-5bf4-e74a-8987-d93912fd9df9"
    );
    assert_eq!(calls[4]["function"], "cublasCreate_v2");
    assert_eq!(calls[4]["status"], "CUBLAS_STATUS_NOT_INITIALIZED");
    assert_eq!(
        calls[5]["args"],
        json!({"dptr": "0x7f00aa200000", "bytesize": 256})
    );
    assert_eq!(calls[5]["start_ns"], Value::Null);
    assert_has!(calls[6]["remarks"], "Saved module");
    assert_eq!(calls[9]["kernel"]["grid"], json!([5, 1, 1]));
    assert_has!(calls[10]["remarks"], "CU_LIMIT_OF_THE_FUTURE");
    assert_eq!(calls[12]["status"], Value::Null);
    let summary = only(case.json(&["summary", "."]));
    assert_eq!([&summary["launches"], &summary["failed"]], [2, 2]);
    assert_eq!(summary["kernels"][0]["demangled"], "fill(float*)");
    assert_eq!(summary["memory"]["peak_bytes"], 256);
}

/// Lines as `zluda_trace` writes them, and two as `zluda_dump` did, with its other byte order.
const THEIRS: &str = r#"cuDeviceGetName(name: "Some GPU", len: 256, dev: 0) -> CUDA_SUCCESS
cuDeviceGetLuid(luid: {04030201-08070605}, deviceNodeMask: 0, dev: 0) -> CUDA_SUCCESS
cuGetExportTable(ppExportTable: 0x7000, pExportTableId: {6cfbd56b-f45b-4ae7-8987-d93912fd9df9}) -> CUDA_SUCCESS
{6cfbd56b-f45b-4ae7-8987-d93912fd9df9}::1(result: 0x8000, fatbinc_wrapper: 0x5000) -> CUDA_SUCCESS
cuLibraryLoadData(library: 0x9000, code: 0x6000, jitOptions: CU_JIT_MAX_REGISTERS, jitOptionsValues: 0x20, numJitOptions: 0, libraryOptions: CU_LIBRARY_BINARY_IS_PRESERVED, libraryOptionValues: 0x1, numLibraryOptions: 1) -> CUDA_SUCCESS
    Saved module to module_0002.ptx
cuOccupancyMaxActiveClusters(numClusters: 7, func: 0x0, config: { gridDimX: 3, gridDimY: 1, gridDimZ: 1, blockDimX: 128, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, numAttrs: 1, attrs: [CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = { x: 3, y: 1, z: 1 }] }) -> CUDA_SUCCESS
cuPointerGetAttribute(data: true, attribute: CU_POINTER_ATTRIBUTE_IS_MANAGED, ptr: 0x2000) -> CUDA_SUCCESS
cuStreamSetAttribute(hStream: 0x0, attr: CU_LAUNCH_ATTRIBUTE_PRIORITY, value_out: CU_LAUNCH_ATTRIBUTE_PRIORITY = 1)  -> CUDA_SUCCESS
cuProfilerStart(...) -> UNKNOWN
    No function cuProfilerStart in the underlying library
cuLaunchKernelEx(config: { gridDimX: 3, gridDimY: 1, gridDimZ: 1, blockDimX: 128, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, numAttrs: 0, attrs: [] }, f: 0x0, kernelParams: NULL, extra: NULL) -> CUDA_SUCCESS
"#;

/// The same calls as cutape writes them.
const OURS: &str = r#"cuDeviceGetName(name: "Some GPU", len: 256, dev: 0) -> CUDA_SUCCESS
cuDeviceGetLuid(luid: 0102030405060708, deviceNodeMask: 0, dev: 0) -> CUDA_SUCCESS
cuGetExportTable(ppExportTable: 0x7000, pExportTableId: 6bd5fb6c-5bf4-e74a-8987-d93912fd9df9) -> CUDA_SUCCESS
6bd5fb6c[1](module: 0x8000, image: 0x5000) -> CUDA_SUCCESS
cuLibraryLoadData(library: 0x9000, code: 0x6000, jitOptions: [], jitOptionsValues: [], numJitOptions: 0, libraryOptions: [CU_LIBRARY_BINARY_IS_PRESERVED], libraryOptionValues: [1], numLibraryOptions: 1) -> CUDA_SUCCESS
cuOccupancyMaxActiveClusters(numClusters: 7, func: 0x0, config: {gridDimX: 3, gridDimY: 1, gridDimZ: 1, blockDimX: 128, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, attrs: [{id: CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, value: {clusterDim: {x: 3, y: 1, z: 1}}}], numAttrs: 1}) -> CUDA_SUCCESS
cuPointerGetAttribute(data: 1, attribute: CU_POINTER_ATTRIBUTE_IS_MANAGED, ptr: 0x2000) -> CUDA_SUCCESS
cuStreamSetAttribute(hStream: 0x0, attr: CU_LAUNCH_ATTRIBUTE_PRIORITY, value: {priority: 1}) -> CUDA_SUCCESS
cuProfilerStart() -> CUDA_ERROR_UNKNOWN
cuLaunchKernelEx(config: {gridDimX: 3, gridDimY: 1, gridDimZ: 1, blockDimX: 128, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0, hStream: 0x0, attrs: NULL, numAttrs: 0}, f: 0x0, kernelParams: 0x0, extra: 0x0) -> CUDA_SUCCESS
"#;

#[test]
fn what_zluda_writes_in_its_own_way_equals_our_own_log() {
    let case = with_log(THEIRS);
    case.write("ours", OURS);
    let [theirs, ours] = ["log.txt", "ours"].map(|log| case.json(&["show", log]));
    assert_eq!(column(&theirs, "function"), column(&ours, "function"));
    assert_eq!(column(&theirs, "status"), column(&ours, "status"));
    // The last launch has an empty array in one and a null one in the other.
    assert_eq!(column(&theirs, "args")[..9], column(&ours, "args")[..9]);
    case.cutape(&["diff", "log.txt", "ours"]).exits(0);
    case.write("other", OURS.replace("{x: 3", "{x: 2"));
    case.cutape(&["diff", "log.txt", "other"]).exits(1);
}

#[test]
fn constants_are_read_under_their_names_in_cuda_11() {
    let case = with_log(
        "cuDeviceGetAttribute(pi: 1, attrib: CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS, dev: 0) -> CUDA_SUCCESS\n\
         cuStreamSetAttribute(hStream: 0x0, attr: CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, value_out: CU_SYNC_POLICY_SPIN)  -> CUDA_SUCCESS\n",
    );
    let calls = case.json(&["show", "log.txt"]);
    assert_eq!(
        calls[0]["args"]["attrib"],
        "CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1"
    );
    assert_eq!(
        calls[1]["args"]["param"],
        json!({"syncPolicy": "CU_SYNC_POLICY_SPIN"})
    );
}

#[test]
fn a_look_up_that_finds_nothing_is_the_same_whatever_its_status() {
    let line = |found: &str, status: &str| {
        let rest = "cudaVersion: 0, flags: 0, symbolStatus: NULL";
        format!("cuGetProcAddress_v2(symbol: \"\", pfn: {found}, {rest}) -> CUDA_{status}\n")
    };
    let case = with_log(line("0x0", "ERROR_NOT_FOUND"));
    for (found, code) in [("0x0", 0), ("0x7000", 1)] {
        case.write("other", line(found, "SUCCESS"));
        case.cutape(&["diff", "log.txt", "other"]).exits(code);
    }
}

#[test]
fn a_summary_has_the_device_and_says_nothing_that_a_log_lacks() {
    let summary = with_log(THEIRS).cutape(&["summary", "log.txt"]).stdout;
    assert_has!(
        summary,
        "driver: Some GPU (?)",
        "ptx",
        "first failed call: cuProfilerStart"
    );
    assert_lacks!(summary, "pid", " ns", "thread 0");
}

#[test]
fn logs_are_compared_whatever_their_addresses_prefixes_and_line_ends() {
    let case = with_log(LOG);
    let moved = LOG.replace("00aa", "11bb");
    let lines: String = moved
        .lines()
        .map(|line| format!("[ZLUDA_DUMP] {line}\r\n"))
        .collect();
    case.write("stderr", format!("the program's own words\n{lines}"));
    let outcome = case.cutape(&["diff", "log.txt", "stderr"]).exits(0);
    assert_has!(outcome.stderr, "skipped 1 line");
    for (from, to, kind) in [
        ("pi: 84", "pi: 60", "a device attribute"),
        ("gridDimX: 5", "gridDimX: 6", "an argument"),
        ("CUDA_ERROR_NOT_SUPPORTED", "CUDA_SUCCESS", "a status"),
    ] {
        case.write("other", moved.replace(from, to));
        let outcome = case.cutape(&["diff", "log.txt", "other"]).exits(1);
        assert_has!(outcome.stdout, &format!("First difference: {kind}"), to);
    }
}

#[test]
fn our_own_logs_equal_their_trace_and_show_a_changed_argument() {
    let case = Case::new("variants", "training").record_in(Mode::DropIn);
    let log = "trace/variants/log.txt";
    case.cutape(&["diff", "trace", log]).exits(0);
    case.cutape(&["extract", "trace", "--out", "extracted"])
        .exits(0);
    case.cutape(&["diff", "trace", "extracted"]).exits(0);
    for key in ["function", "args", "status"] {
        assert_eq!(
            column(&case.json(&["show", log]), key),
            column(&case.calls(), key)
        );
    }
    let other = Case::new("variants", "training").arg("scalar").record();
    let outcome = case.cutape(&["diff", log, other.path("trace").to_str().unwrap()]);
    assert_has!(outcome.exits(1).stdout, "Arguments: 1\n", "2.5 in B");
}

#[test]
fn a_file_without_calls_is_refused_by_name() {
    let outcome = with_log("no calls\n").cutape(&["show", "log.txt"]).exits(2);
    assert_has!(outcome.stderr, "log.txt", "no log");
}

#[test]
fn damaged_lines_are_read_or_skipped_and_stay_text() {
    let (mut random, mut text) = (Seeded(5), Vec::new());
    for _ in 0..300 {
        let mut copy = [LOG, THEIRS].concat().into_bytes();
        for _ in 0..24 {
            let at = random.below(copy.len() as u64) as usize;
            copy[at] = b"(){}[],:\"\\ -0x9\x1b\xff\n"[random.below(18) as usize];
        }
        text.extend(copy);
    }
    let case = with_log(text);
    case.write("whole", LOG);
    for (command, code) in [
        (&["show", "log.txt"][..], 0),
        (&["summary", "log.txt"], 0),
        (&["diff", "whole", "log.txt", "--all"], 1),
    ] {
        assert_lacks!(case.cutape(command).exits(code).all(), "\x1b");
    }
}

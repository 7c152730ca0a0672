//! `cuGetProcAddress`, functions that the header or the driver lacks, and private export tables.

use crate::harness::*;
use std::io::Write;

const MANY_ARGUMENTS: &str = "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 \
    0.5 1.5 2.5 3.5 4.5 5.5 6.5 7.5 8.5 9.5 12345\n";

fn functions_besides_lookups(case: &Case) -> Vec<Value> {
    let mut names = column(&case.calls(), "function");
    names.retain(|name| name != "cuGetProcAddress_v2");
    names
}

#[test]
fn lookups_work_before_init_and_for_themselves() {
    let case = Case::new("lookups", "like_the_runtime").record();
    let calls = case.calls();
    let (first, second) = ("cuGetProcAddress", "cuGetProcAddress_v2");
    assert_eq!(
        column(&calls, "function"),
        [second, second, first, second, "cuInit", "cuDeviceGetCount"]
    );
    assert_eq!(calls[2]["args"]["symbol"], "cuInit");
}

#[test]
fn the_driver_chooses_the_version_and_the_per_thread_variant() {
    let case = Case::new("lookups", "variants").record_unchanged(Mode::Run);
    let expected = [
        "cuMemAlloc_v2",
        "cuStreamSynchronize",
        "cuStreamSynchronize_ptsz",
    ];
    assert_eq!(functions_besides_lookups(&case)[3..], expected);
}

#[test]
fn a_lookup_that_finds_nothing_stays_null() {
    let case = Case::new("lookups", "missing").record_unchanged(Mode::Run);
    assert_eq!(case.outcome.stdout, "0 (nil) 1\n0 (nil) 2\n500\n");
}

#[test]
fn a_function_that_the_driver_lacks_returns_an_error() {
    let case = Case::new("lookups", "lacking").record();
    assert_eq!(case.outcome.stdout, "801\n");
    assert_eq!(
        case.call("cuProfilerInitialize")["status"],
        "CUDA_ERROR_NOT_SUPPORTED"
    );
    assert_eq!(marks(&case.calls()), [1]);
}

#[test]
fn a_newer_function_is_forwarded_intact_and_recorded_by_name() {
    for mode in [Mode::Run, Mode::DropIn] {
        let case = Case::new("lookups", "future")
            .driver("newer")
            .record_unchanged(mode);
        assert_eq!(
            case.outcome.stdout,
            format!("{MANY_ARGUMENTS}39\n{MANY_ARGUMENTS}")
        );
        let expected = [
            "cuFutureFunction",
            "cuOtherFutureFunction",
            "cuFutureFunction",
        ];
        assert_eq!(functions_besides_lookups(&case), expected);
        assert_eq!(case.call("cuOtherFutureFunction")["status"], "unknown");
        assert_eq!(case.summary()["unfinished"], json!([]));
    }
}

#[test]
fn an_export_that_no_header_declares_is_forwarded_intact() {
    let case = Case::new("lookups", "undeclared_export")
        .driver("newer")
        .record_unchanged(Mode::Run);
    assert_eq!(case.outcome.stdout, "58\n");
    assert_eq!(case.call("cuMemGetAttribute_v2")["status"], "unknown");
}

#[test]
fn every_declared_function_and_every_export_of_a_real_driver_is_exported() {
    let declared = include_str!("../../cuda_base/function_ids.txt").lines();
    // The others are slots of private tables.
    let declared: Vec<_> = declared.filter(|name| name.starts_with("cu")).collect();
    assert!(declared.len() > 700);
    let real = test_support::public_data("driver-580-exports.txt")
        .map_or_else(String::new, |list| std::fs::read_to_string(list).unwrap());
    let case = Case::new("lookups", "exports");
    let mut program = case.start(Mode::DropInBinary);
    let names = format!(
        "{}\n{real}\ncudbgGetAPI\ncuNoSuchThing\n",
        declared.join("\n")
    );
    program
        .stdin
        .take()
        .unwrap()
        .write_all(names.as_bytes())
        .unwrap();
    assert_eq!(program.finish().exits(0).stdout, "cuNoSuchThing\n");
}

fn private_calls(case: &Case) -> Vec<Value> {
    let mut names = column(&case.calls(), "function");
    names.retain(|name| name.as_str().unwrap().ends_with(']'));
    names
}

#[test]
fn export_tables_are_recorded_by_id() {
    let case = Case::new("lookups", "tables")
        .driver("newer")
        .record_unchanged(Mode::Run);
    let requests = case.calls_of("cuGetExportTable");
    assert_eq!(requests.len(), 5);
    for (request, id) in requests
        .iter()
        .zip(["01234567", "01234567", "c693336e", "d4082055"])
    {
        assert_has!(request["args"]["pExportTableId"], id);
    }
    assert_eq!(private_calls(&case), [""; 0]);
}

/// The program itself checks that tables keep their addresses and the self-check its slots.
#[test]
fn private_calls_are_recorded_by_table_and_slot_even_in_read_only_memory() {
    let case = Case::new("lookups", "tables")
        .driver("newer")
        .flags(&["--private-calls"]);
    let case = case.record_unchanged(Mode::Run);
    assert_has!(case.outcome.stdout, MANY_ARGUMENTS);
    assert_eq!(
        private_calls(&case),
        ["01234567[2]", "01234567[3]", "c693336e[0]"]
    );
}

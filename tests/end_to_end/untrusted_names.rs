//! Names from a traced program stay text: in terminals, in the log and in file names.

use crate::harness::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Clears the screen, forges a line of the log, and reverses the text after it.
const NAME: &str = "a\x1b[2J\x07\r\ncuForged() -> CUDA_SUCCESS\u{9b}\u{202e}\"\\";

#[track_caller]
fn assert_inert(text: &str) {
    assert_lacks!(
        text,
        "\x1b",
        "\x07",
        "\r",
        "\ncuForged",
        "\u{9b}",
        "\u{202e}"
    );
}

#[track_caller]
fn assert_readers_are_inert(case: &Case) {
    for command in [
        &["show", "trace"][..],
        &["summary", "trace"],
        &["check", "trace"],
        &["ptx", "check", "trace"],
        &["extract", "trace", "--out", "out"],
    ] {
        let outcome = case.cutape(command);
        assert!(matches!(outcome.code, 0 | 1), "{outcome:?}");
        assert_inert(&outcome.all());
    }
}

#[test]
fn a_string_argument_is_escaped_in_text_and_exact_in_json() {
    let case = Case::new("launches", "named")
        .arg(NAME)
        .driver("renaming")
        .flags(&["--text"])
        .record();
    assert_inert(&case.outcome.stderr);
    assert_inert(&case.read("trace/launches/log.txt"));
    assert_readers_are_inert(&case);
    assert_has!(case.show(), "cuForged");
    assert_eq!(case.call("cuModuleLoad")["args"]["fname"], NAME);
    assert_eq!(only(case.kernels())["name"], NAME);
}

#[test]
fn a_name_that_is_not_utf_8_still_gives_valid_json() {
    let case = Case::new("launches", "named")
        .arg(OsStr::from_bytes(b"a\xff\xc3z"))
        .driver("renaming")
        .record();
    let kernel = only(case.kernels());
    let name = kernel["name"].as_str().unwrap();
    assert!(name.starts_with('a') && name.ends_with('z'), "{name}");
    assert!(case.meta("launches")["command_line"][2].is_string());
}

#[test]
fn a_kernel_name_is_never_used_as_a_path() {
    let case = Case::new("launches", "named")
        .arg("../../../escaped")
        .driver("renaming");
    let case = case.flags(&["--text", "--snapshot", "escaped"]).record();
    case.extract("trace");
    assert_eq!(names_in(&case.path("")), ["out", "trace"]);
    let mut names = names_in(&case.path("trace"));
    names.retain(|name| !name.starts_with(".space-"));
    assert_eq!(names, ["launches"]);
}

#[test]
fn an_executables_name_gives_a_harmless_folder() {
    for name in [NAME, "images", "-rf", "..."] {
        let case = Case::empty();
        // Copied by a child: a file that we write may stay open in the fork of another test.
        case.shell(&format!("cp {:?} program", build::program("calls")))
            .exits(0);
        std::fs::rename(case.path("program"), case.path(name)).unwrap();
        let program = case.path(name);
        let case = case.arg(program).arg("axpy").env("RANK", "0").record();
        assert_inert(&case.outcome.stderr);
        assert_inert(&only(case.processes()));
        assert_eq!(case.calls().len(), 15);
        assert_readers_are_inert(&case);
    }
}

#[test]
fn an_excerpt_of_ptx_is_escaped() {
    let text = images::bad_ptx().replace("%f;", "%f; // \x1b[2J\x07\u{202e}");
    let case = Case::new("modules", "try_each").file("image", images::terminated(&text));
    let case = case.flags(&["--text"]).record();
    assert_inert(&case.outcome.stderr);
    assert_inert(&case.read("trace/modules/module_0001_01.log"));
    assert_readers_are_inert(&case);
}

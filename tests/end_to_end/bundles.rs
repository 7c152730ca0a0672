//! `cutape bundle`, and reading what it wrote.

use crate::harness::*;
use exchange::archive::Allowance;

fn secrets() -> Case {
    Case::new("variants", "secrets")
        .file("SECRET.ptx", include_bytes!("../programs/kernels.ptx"))
        .flags(&["--copy-data", "--text", "--skip-kernels", "^SECRET$"])
        .env("CUDA_VISIBLE_DEVICES", "SECRET")
        .env("SLURM_JOB_ID", "SECRET")
        .record()
}

#[test]
fn every_reader_says_of_a_bundle_what_it_says_of_the_trace() {
    let case = secrets();
    let page = case
        .cutape(&["bundle", "trace", "--out", "new/bug", "--with-arguments"])
        .exits(0)
        .stdout;
    assert_has!(
        page,
        "**Verdict**",
        "cuMemsetD8_v2 failed with",
        "CUDA_ERROR_INVALID_VALUE from cuMemsetD8_v2",
        "GPU code",
        "contents of buffers"
    );
    for command in [
        &["show"][..],
        &["show", "--follow"],
        &["summary"],
        &["check"],
        &["buffer"],
        &["ptx", "stats"],
    ] {
        let [trace, bundle] =
            ["trace", "new/bug"].map(|path| case.cutape(&[command, &[path]].concat()));
        assert!(trace.code < 2 && !trace.all().is_empty(), "{command:?}");
        assert_eq!(
            (bundle.code, bundle.stdout.replace("new/bug", "trace")),
            (trace.code, trace.stdout),
            "{command:?}"
        );
    }
    assert_has!(
        case.cutape(&["ptx", "check", "new/bug", "--json"])
            .exits(0)
            .stdout,
        "\"new/bug/variants"
    );
    case.cutape(&["diff", "trace", "new/bug"]).exits(0);
    for command in ["timeline", "report"] {
        case.cutape(&[command, "new/bug", "--out", command])
            .exits(0);
        assert_has!(case.read(command), "SECRET_kernel");
    }
    case.cutape(&["extract", "new/bug", "--out", "code"])
        .exits(0);
    assert_eq!(
        module_files(&case.path("code")),
        module_files(&case.path("trace/variants"))
    );
    case.shell("mkdir t && TMPDIR=t $CUTAPE summary new/bug && rmdir t")
        .exits(0);
}

/// The bytes of each file in a bundle, and their names.
pub fn unpacked(case: &Case, name: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    exchange::archive::unpack(&case.path(name), folder.path(), &mut Allowance::new(0)).unwrap();
    let text = |path: std::path::PathBuf| {
        let bytes = std::fs::read(&path).unwrap();
        format!("{}\n{}\n", path.display(), String::from_utf8_lossy(&bytes))
    };
    files_under(folder.path()).into_iter().map(text).collect()
}

#[test]
fn a_redacted_bundle_holds_no_marker_and_still_shows_the_failure() {
    let case = secrets();
    let mut meta = case.meta("variants");
    meta["host"] = json!("SECRET-host");
    case.write("trace/variants/meta.json", meta.to_string());
    case.write("trace/variants/SECRET.capsule", "SECRET");
    case.shell("mv trace/variants trace/SECRET").exits(0);

    case.cutape(&["bundle", "trace", "--out", "whole"]).exits(0);
    let markers = [
        "SECRET code",
        "SECRET_kernel",
        "SECRET_global",
        "SECRET SECRET",
        "SECRET.ptx",
        "SECRET-host",
        "SECRET_symbol",
        "SECRET_missing",
    ];
    let whole = unpacked(&case, "whole");
    markers.iter().for_each(|marker| assert_has!(whole, marker));

    let page = case
        .cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0)
        .stdout;
    assert_has!(page, "CUDA_ERROR_INVALID_VALUE", "Redacted");
    assert_lacks!(
        page + &unpacked(&case, "bug"),
        "SECRET",
        "libcuda",
        "variants",
        "buffers."
    );

    let [calls, redacted] = ["trace", "bug"].map(|path| case.json(&["show", path]));
    for key in ["function", "status", "start_ns", "duration_ns"] {
        assert_eq!(column(&redacted, key), column(&calls, key), "{key}");
    }
    let launch = only(
        redacted
            .iter()
            .filter(|call| call["function"] == "cuLaunchKernel"),
    );
    assert_eq!(launch["args"]["blockDimX"], 32);
    assert_has!(launch["kernel"]["name"], "name_");
    case.cutape(&["diff", "trace", "bug"]).exits(0);
    assert_has!(
        case.cutape(&["ptx", "check", "bug"]).exits(2).stderr,
        "redacted"
    );
}

#[test]
fn a_redacted_bundle_says_which_launch_differed_side_by_side_but_not_how() {
    let second = build::driver("altering");
    let case = Case::new("computations", "childless").driver("computing");
    let case = (case.flags(&["--side-by-side", second.to_str().unwrap()])).record();
    let page = case.cutape(&["bundle", "trace", "--out", "bug", "--redact"]);
    let page = page.exits(0).stdout;
    assert_has!(page, "compared  1 of", "the first launch that differs");
    assert_lacks!(page + &unpacked(&case, "bug"), "offset 43");
    let [whole, redacted] = ["trace", "bug"].map(|path| {
        let compared = &only(case.json(&["summary", path]))["side_by_side"];
        let launches = case.json(&["show", path, "--only", "Launch"]);
        let is_marked = |call: &Value| call["remarks"].to_string().contains("differs");
        let counts = ["compared", "differed"].map(|key| compared[key].as_u64().unwrap());
        (counts, launches.iter().position(is_marked).unwrap())
    });
    assert_eq!(redacted, whole);
}

#[test]
fn a_long_trace_of_several_threads_keeps_its_calls_when_redacted() {
    for scenario in ["training", "workers"] {
        let case = Case::new("variants", scenario).record();
        case.cutape(&["bundle", "trace", "--out", "bug", "--redact"])
            .exits(0);
        let [calls, redacted] = ["trace", "bug"].map(|path| case.json(&["show", path]));
        for key in ["function", "status", "tid"] {
            assert_eq!(column(&redacted, key), column(&calls, key), "{key}");
        }
        assert_lacks!(case.cutape(&["summary", "bug"]).stderr, "warning");
    }
}

#[test]
fn no_link_is_followed_and_a_cut_bundle_is_named() {
    let case = Case::new("variants", "copy").record();
    case.write("private", "SECRET");
    case.shell("ln -s ../../private trace/variants/link")
        .exits(0);
    assert_has!(
        case.cutape(&["bundle", "trace", "--out", "bug"])
            .exits(0)
            .stderr,
        "link is left out"
    );
    assert_lacks!(unpacked(&case, "bug"), "SECRET");
    case.shell("head -c 200 bug > cut").exits(0);
    assert_has!(
        case.cutape(&["show", "cut"]).exits(2).stderr,
        "cannot unpack cut"
    );
}

#[test]
fn a_redacted_bundle_holds_no_value_that_was_given_to_the_gpu() {
    let case = Case::new("variants", "values").record();
    case.cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0);
    let [whole, redacted] = ["trace", "bug"].map(|path| case.cutape(&["show", path]).stdout);
    for value in 1234567001..=1234567005 {
        assert_has!(whole, &value.to_string());
    }
    assert_lacks!(redacted, "1234567");
    assert_has!(redacted, "777");
}

#[test]
fn no_output_replaces_its_input() {
    let case = secrets();
    case.cutape(&["bundle", "trace", "--out", "bug"]).exits(0);
    case.shell("ln -s bug link").exits(0);
    let calls = "trace/variants/calls.bin";
    for (input, out) in [("bug", "bug"), ("bug", "link"), ("trace", calls)] {
        let before = case.read(out);
        for words in [
            &["report", input, "--out", out][..],
            &["timeline", input, "--out", out],
            &["bundle", input, "--out", out],
            &["buffer", input, "1", "--npy", out],
        ] {
            assert_has!(case.cutape(words).exits(2).stderr, "destroy the input");
            assert_eq!(case.read(out), before);
        }
    }
    for _ in 0..2 {
        case.cutape(&["report", "trace", "--out", "trace/page.html"])
            .exits(0);
    }
}

#[test]
fn a_redacted_bundle_keeps_the_launch_that_a_fault_was_pinned_on() {
    let case = Case::new("launches", "fault").driver("running");
    let case = case.flags(&["--sync"]).record();
    case.cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0);
    let summary = only(case.json(&["summary", "bug"]));
    assert_eq!(summary["fault"]["pinned"], true);
}

#[test]
fn a_redacted_bundle_keeps_the_mark_of_a_garbled_ending() {
    let case = Case::new("variants", "copy").record();
    case.write("trace/variants/ending.json", "{\"SECRET");
    case.cutape(&["bundle", "trace", "--out", "bug", "--redact"])
        .exits(0);
    assert_lacks!(unpacked(&case, "bug"), "SECRET");
    let verdict = only(json_lines(&case.cutape(&["why", "bug", "--json"]).stdout));
    assert_eq!(verdict["incomplete"][0]["reason"], "damage");
}

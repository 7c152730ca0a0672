//! What `check` reports, and what it does not.

use ptx_parser::{Diagnostic, Severity, check, render};
use std::process::Command;
use test_support::skip;

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";
const GRAMMAR: &str = include_str!("data/grammar.ptx");

fn kernel(body: &str) -> String {
    let registers = ".reg .b32 %r<4>; .reg .b64 %rd<4>; .reg .f32 %f<4>; .reg .pred p;";
    format!("{HEADER}.entry k(.param .b32 in) {{ {registers}\n{body}\n}}\n")
}

fn messages(text: impl AsRef<[u8]>) -> Vec<String> {
    check(text.as_ref())
        .into_iter()
        .map(|found| found.message)
        .collect()
}

/// A warning of what `ptxas -c` or a recent `ptxas` takes. `loading.rs` tests those.
fn depends_on_the_loader(found: &Diagnostic) -> bool {
    let is_about = |words| found.message.contains(words);
    found.severity == Severity::Warning
        && ["only when linked", "static shared", "in a comment"]
            .into_iter()
            .any(is_about)
}

fn mistakes() -> impl Iterator<Item = (String, &'static str)> {
    include_str!("data/mistakes.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let (text, message) = line.split_once(" => ").unwrap();
            let text = text.replace("\\n", "\n");
            (
                text.strip_prefix("module ")
                    .map_or_else(|| kernel(&text), |rest| format!("{HEADER}{rest}\n")),
                message,
            )
        })
}

/// Kernels that break the manual's rules, and how many warnings each gets.
fn liberties() -> impl Iterator<Item = (String, usize)> {
    let lines = include_str!("data/liberties.txt").lines();
    lines.filter(|line| !line.starts_with('#')).map(|line| {
        let warned = line.strip_suffix(" => warning");
        let body = format!(
            ".reg .u16 %h<2>; .reg .u32 %u<2>; {}",
            warned.unwrap_or(line)
        );
        let text = kernel(&body).replace("8.0\n.target sm_80", "9.4\n.target sm_90a");
        (text, warned.iter().len())
    })
}

#[test]
fn one_mistake_gives_one_message() {
    let wrong: Vec<_> = mistakes()
        .map(|(text, expected)| (messages(text), expected))
        .filter(|(found, expected)| found != &[*expected])
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn what_ptxas_lets_pass_is_no_error() {
    for (text, warnings) in liberties() {
        let found = check(text.as_bytes()).into_iter();
        let severities: Vec<_> = found.map(|found| found.severity).collect();
        assert_eq!(severities, vec![Severity::Warning; warnings], "{text}");
    }
}

#[test]
fn ptxas_agrees_with_these_tests() {
    let folder = tempfile::tempdir().unwrap();
    let accepts = |text: &str| {
        std::fs::write(folder.path().join("a.ptx"), text).unwrap();
        let output = Command::new("ptxas")
            .args(["-c", "-arch=sm_90a", "a.ptx"])
            .current_dir(folder.path())
            .output();
        output.is_ok_and(|output| output.status.success())
    };
    if !accepts(".version 9.4\n.target sm_90a\n.address_size 64\n") {
        return skip("no ptxas for PTX 9.4 is on PATH");
    }
    assert!(accepts(GRAMMAR) && accepts(&kernel("ret;")));
    for (text, message) in mistakes() {
        assert!(!accepts(&text), "{message}");
    }
    for (text, _) in liberties() {
        assert!(accepts(&text), "{text}");
    }
}

#[test]
fn the_whole_grammar_passes_however_the_file_is_saved() {
    let variants = [
        GRAMMAR.into(),
        GRAMMAR.replace('\n', "\r\n"),
        GRAMMAR.replace("    ", "\t"),
        GRAMMAR.trim_end().into(),
        format!("{GRAMMAR}\0"),
    ];
    for text in variants {
        assert_eq!(check(text.as_bytes()), []);
    }
    let latin_1 = check(&[b"// caf\xe9\n", GRAMMAR.as_bytes()].concat());
    assert!(matches!(&latin_1[..], [one] if depends_on_the_loader(one)));
}

#[test]
fn old_ptx_keeps_its_old_rules() {
    let body = ".tex .u32 t;\n.func unused()\n.entry k { .reg .f32 a; .reg .u16 i; mad.f32 a, a, a, a; mov.u16 i, %tid.x; }";
    assert_eq!(
        messages(format!(
            ".version 1.4\n.target sm_10, map_f64_to_f32\n{body}"
        )),
        [""; 0]
    );
    let shuffle = kernel("shfl.up.b32 %r0, %r1, 1, 0;");
    assert_eq!(messages(shuffle.replace("sm_80", "sm_60")), [""; 0]);
    assert_eq!(messages(shuffle).len(), 1);
}

#[test]
fn a_feature_of_a_family_needs_a_target_of_that_family() {
    let passes = |target| {
        messages(
            kernel("tcgen05.fence::after_thread_sync;")
                .replace("8.0", "9.0")
                .replace("sm_80", target),
        )
        .is_empty()
    };
    assert_eq!(
        [
            "sm_100a", "sm_103f", "sm_110a", "sm_100", "sm_120a", "sm_90a"
        ]
        .map(passes),
        [true, true, true, false, false, false]
    );
}

#[test]
fn an_encoding_that_ptxas_refuses_is_named() {
    let text = kernel("ret;");
    let wide: Vec<u8> = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (bytes, cause) in [
        (format!("\u{feff}{text}").into_bytes(), "byte-order mark"),
        (wide, "UTF-16"),
        (text.replace("ret;", "\0ret;").into_bytes(), "NUL"),
        (
            format!("// a\n{text}").replace('\n', "\r").into_bytes(),
            "CR alone",
        ),
        (Vec::new(), "no PTX"),
    ] {
        assert!(
            matches!(&messages(bytes)[..], [only] if only.contains(cause)),
            "{cause}"
        );
    }
}

#[test]
fn in_a_newer_file_only_the_unknown_is_excused() {
    let text =
        kernel(".novel 3;\nadd.new.s32 %r0, %r0, 1;\nmov.u32 %r0, %novelid;\nmov.u32 %r9, 1;")
            .replace("8.0", "10.0")
            .replace("sm_80", "sm_200");
    let severities: Vec<_> = check(text.as_bytes())
        .iter()
        .map(|found| (found.line, found.severity))
        .collect();
    use Severity::*;
    assert_eq!(
        severities,
        [
            (1, Remark),
            (2, Warning),
            (5, Warning),
            (6, Warning),
            (7, Warning),
            (8, Error)
        ]
    );
}

#[test]
fn huge_ranges_and_deep_nesting_get_an_answer_on_a_small_stack() {
    let work = || {
        assert_eq!(
            messages(kernel(".reg .b32 %x<4000000000>; mov.b32 %x3999999999, 1;")),
            [""; 0]
        );
        let nested = |open: &str, inside, close: &str, depth| {
            format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
        };
        assert_eq!(
            messages(kernel(&nested(
                "{",
                format!("mov.b32 %r0, {};", nested("(", "1".into(), ")", 120)),
                "}",
                250
            ))),
            [""; 0]
        );
        for body in [
            nested("{", "ret;".into(), "}", 100_000),
            format!("mov.b32 %r0, {};", nested("(", "1".into(), ")", 100_000)),
            format!("mov.b32 %r0, {};", nested("-", "1".into(), "", 100_000)),
            format!("mov.b32 %r0, {};", nested("", "1".into(), "+1", 100_000)),
        ] {
            assert!(
                matches!(&messages(kernel(&body))[..], [only] if only.contains("deeper than the limit"))
            );
        }
    };
    std::thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(work)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn an_excerpt_of_a_long_line_is_clipped_around_the_error() {
    let text = kernel(&format!("{0} oops; /*\x1b*/ {0}", "ret;".repeat(10_000)));
    let report = render("a\n.ptx", text.as_bytes(), &check(text.as_bytes()), false);
    let [title, line, carets] = report.lines().collect::<Vec<_>>()[..] else {
        panic!("{report}")
    };
    assert!(title.starts_with("a\\n.ptx:5:40002: error: "));
    assert!(line.len() < 200 && line.contains("\\u{1b}"));
    assert_eq!(line.find("oops"), carets.find("^^^^"));
}

#[test]
fn the_table_accepts_its_own_examples() {
    let examples = ptx_parser::isa::examples();
    let text = format!(
        ".version 9.5\n.target sm_107a\n.entry k() {{ .reg .b128 b128; {}\n{};\n}}",
        ptx_parser::isa::EXAMPLE_DECLARATIONS,
        examples.join(";\n")
    );
    let is_wrong = |found: &Diagnostic| !found.message.contains("(the file has");
    assert_eq!(
        check(text.as_bytes())
            .into_iter()
            .filter(is_wrong)
            .collect::<Vec<_>>(),
        []
    );
    assert!(examples.len() > 5000);
}

#[test]
fn whole_files_get_the_verdict_of_ptxas() {
    for row in test_support::index("ptx") {
        let [file, verdict, line] = ["file", "verdict", "first_error_line"].map(|key| &row[key]);
        let mut found = check(&std::fs::read(&row.path).unwrap());
        found.retain(|found| !depends_on_the_loader(found));
        match line.parse() {
            Ok(line) => assert!(
                found.iter().any(|found| found.line == line),
                "{file}:{line}: {found:?}"
            ),
            Err(_) => assert_eq!(found, [], "{file} ({verdict})"),
        }
    }
}

#[test]
fn what_ptxas_only_tolerates_is_no_error() {
    let findings = |text: String| {
        check(text.as_bytes())
            .iter()
            .map(|found| found.severity)
            .collect::<Vec<_>>()
    };
    for harmless in [
        ".reg .b32 ;",
        ".u64;",
        ".align 4 .v2 .u32;",
        "suld.b.1d.b32.trap {%r0, %r1}, [%rd0, {%r2}];",
        "sust.b.1d.v2.b32.trap [%rd0, {%r2}], %r0;",
    ] {
        assert_eq!(findings(kernel(harmless)), [], "{harmless}");
    }
    assert_eq!(
        findings(kernel("ret;").replace("8.0", "7.10")),
        [Severity::Warning]
    );
    for (target, severity) in [
        ("sm_80add", Severity::Warning),
        ("sm_80xa", Severity::Error),
        ("sm_120", Severity::Error),
    ] {
        assert_eq!(
            findings(kernel("ret;").replace("sm_80", target)),
            [severity],
            "{target}"
        );
    }
    assert_eq!(
        findings(HEADER.replace("sm_80", "sm_120")),
        [Severity::Warning]
    );
    for doubtful in [
        "add.sat.sat.s32 %r0, %r0, 1;",
        "add.s32.rank %r0, %r0, 1;",
        "min.pred.s32 %r0, %r0, 1;",
        "ld.global.b32 %r0, [%r1];",
    ] {
        assert_eq!(
            findings(kernel(doubtful)),
            [Severity::Warning],
            "{doubtful}"
        );
    }
    assert_eq!(
        findings(kernel("ret;").replace("sm_80", "sm_80x")),
        [Severity::Warning]
    );
}

#[test]
fn forms_from_nvidia_headers_that_the_specification_lacks_pass() {
    let body = "{ .reg .b16 h; set.nan.bf16.bf16 h, h, h;
        mma.sync.aligned.kind::mxf4nvf4.block_scale.scale_vec::2X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0
        {%f0, %f1, %f2, %f3}, {%r0, %r1, %r2, %r3}, {%r0, %r1}, {%f0, %f1, %f2, %f3}, {%r0}, {h, h}, {%r1}, {h, h}; }";
    assert_eq!(
        messages(
            kernel(body)
                .replace("8.0", "8.7")
                .replace("sm_80", "sm_120a")
        ),
        [""; 0]
    );
}

#[test]
fn loose_forms_that_ptxas_compiles_pass() {
    let body = "st.async.gpu.u64 [%rd0], %rd1; st.async.global.f32 [%rd0], %f1;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r0], {%r1};";
    let text = kernel(body).replace("8.0", "8.7");
    assert_eq!(messages(text.replace("sm_80", "sm_100")), [""; 0]);
}

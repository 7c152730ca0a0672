//! What keeps well-formed PTX from loading: a kernel's resources, missing code, and the machine.

use ptx_parser::{Machine, Severity, check, check_on};
use std::process::Command;
use test_support::skip;

fn module(version: &str, target: &str, body: &str) -> String {
    format!(".version {version}\n.target {target}\n.address_size 64\n{body}\n")
}

fn parameters(bytes: u32) -> String {
    format!(
        ".visible .entry k(.param .u8 a, .param .align 4 .b8 t[{}]) {{ ret; }}",
        bytes - 4
    )
}

fn shared(bytes: u32) -> String {
    format!(".visible .entry k() {{ .shared .b8 s[{bytes}]; st.shared.u8 [s], 1; ret; }}")
}

fn calls(name: &str) -> String {
    format!(".extern .func {name}();\n.visible .entry k() {{ call {name}; ret; }}")
}

/// A version, a target, a body, and part of the one message that it gets, if any.
fn cases() -> Vec<(&'static str, &'static str, String, Option<&'static str>)> {
    let outside = ".shared .b8 s[30000];\n.shared .b8 t[30000];\n.func f();";
    let callee = ".func f() { st.shared.u8 [t+4], 1; ret; }";
    let kernel = |call| {
        format!("{outside}\n.visible .entry k() {{ st.shared.u8 [s], 1; {call} ret; }}\n{callee}")
    };
    vec![
        ("8.0", "sm_80", parameters(4352), None),
        (
            "8.0",
            "sm_80",
            parameters(4353),
            Some("4353 bytes of parameters; more than 4352 needs `.version 8.1`"),
        ),
        ("8.1", "sm_80", parameters(32764), None),
        (
            "8.1",
            "sm_80",
            parameters(32765),
            Some("the limit is 32764"),
        ),
        ("8.4", "sm_90", shared(49152), None),
        (
            "8.4",
            "sm_90",
            shared(49153),
            Some("49153 bytes of static shared memory, and `sm_90` allows 49152"),
        ),
        ("8.4", "sm_90a", shared(232449), Some("allows 232448")),
        ("8.8", "sm_120a", shared(101377), Some("allows 101376")),
        ("8.4", "sm_80", kernel(""), None),
        (
            "8.4",
            "sm_80",
            kernel("call f; call f;"),
            Some("60000 bytes of static shared memory"),
        ),
        (
            "8.4",
            "sm_80",
            calls("soften"),
            Some("`soften` is `.extern` and is not defined here"),
        ),
        ("8.4", "sm_80", calls("vprintf"), None),
        ("8.4", "sm_80", ".extern .func never_called();".into(), None),
    ]
}

#[test]
fn a_kernel_that_cannot_be_built_gets_one_message() {
    for (version, target, body, expected) in cases() {
        let found = check(module(version, target, &body).as_bytes());
        assert_eq!(found.len(), expected.iter().len(), "{body}: {found:?}");
        for (found, expected) in found.iter().zip(expected) {
            assert!(found.message.contains(expected), "{body}: {found:?}");
            let may_link = expected.contains(".extern");
            assert_eq!(found.severity == Severity::Warning, may_link, "{body}");
        }
    }
}

#[test]
fn ptxas_refuses_the_same_kernels() {
    let folder = tempfile::tempdir().unwrap();
    for (version, target, body, expected) in cases() {
        std::fs::write(folder.path().join("a.ptx"), module(version, target, &body)).unwrap();
        let mut ptxas = Command::new("ptxas");
        ptxas.args(["-arch", target, "a.ptx"]).current_dir(&folder);
        let Ok(output) = ptxas.output() else {
            return skip("ptxas is not on PATH");
        };
        assert_eq!(
            output.status.success(),
            expected.is_none(),
            "{body}: {output:?}"
        );
    }
}

#[test]
fn shared_memory_is_left_to_the_linker_of_a_module_that_needs_one() {
    let body = calls("soften").replace("ret;", ".shared .b8 s[60000]; ret;");
    let found = check(module("8.4", "sm_80", &body).as_bytes());
    let severities: Vec<_> = found.iter().map(|found| found.severity).collect();
    assert_eq!(severities, [Severity::Warning; 2], "{found:?}");
}

/// ptxas 12.9 says so too. Later ones have no such target.
#[test]
fn packed_halves_and_wide_parameters_need_a_newer_target() {
    for (body, refused, taken) in [
        (
            ".visible .entry k() { .reg .f16x2 h; ret; }",
            "sm_52",
            "sm_53",
        ),
        (".global .f16x2 h;", "sm_52", "sm_53"),
        (&*parameters(4353), "sm_60", "sm_70"),
    ] {
        let found = check(module("8.1", refused, body).as_bytes());
        assert_eq!(found.len(), 1, "{found:?}");
        assert!(
            found[0]
                .message
                .contains(&format!("`.target {taken}` or later")),
            "{found:?}"
        );
        assert_eq!(check(module("8.1", taken, body).as_bytes()), []);
    }
}

#[test]
fn a_non_ascii_comment_is_an_error_only_on_a_driver_that_refuses_it() {
    let latin_1 = [
        module("8.0", "sm_80", "// caf").trim_end().as_bytes(),
        b"\xe9",
    ]
    .concat();
    for text in [
        module("8.0", "sm_80", "// café /* é */").into_bytes(),
        latin_1,
    ] {
        for (driver, severity) in [
            (None, Severity::Warning),
            (Some(13000), Severity::Error),
            (Some(13050), Severity::Warning),
        ] {
            let found = check_on(
                &text,
                Machine {
                    driver,
                    capability: None,
                },
            );
            let found: Vec<_> = found
                .iter()
                .map(|one| (one.severity, one.line, one.column))
                .collect();
            assert_eq!(found, [(severity, 4, 7)]);
        }
    }
}

#[test]
fn target_and_version_are_judged_against_the_machine() {
    for (version, target, capability, driver, expected) in [
        (
            "8.0",
            "sm_75",
            (6, 1),
            12090,
            Some("`sm_75` does not run on this device, whose compute capability is 6.1"),
        ),
        ("8.0", "sm_75", (12, 0), 12090, None),
        ("8.0", "sm_90a", (9, 0), 12000, None),
        (
            "8.0",
            "sm_90a",
            (10, 0),
            12090,
            Some("`sm_90a` does not run"),
        ),
        ("8.8", "sm_100f", (10, 3), 12090, None),
        (
            "8.8",
            "sm_100f",
            (12, 0),
            12090,
            Some("`sm_100f` does not run"),
        ),
        (
            "8.7",
            "sm_80",
            (8, 6),
            12040,
            Some("PTX 8.7 is too new for this driver: CUDA 12.4 takes up to 8.4"),
        ),
        ("8.7", "sm_80", (8, 6), 12080, None),
        ("8.6", "sm_80", (8, 6), 12060, Some("takes up to 8.5")),
        ("9.1", "sm_80", (8, 6), 13000, Some("takes up to 9.0")),
    ] {
        let machine = Machine {
            capability: Some(capability),
            driver: Some(driver),
        };
        let found = check_on(module(version, target, &shared(8)).as_bytes(), machine);
        assert_eq!(
            found.len(),
            expected.iter().len(),
            "{version} {target}: {found:?}"
        );
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(found, expected)| found.message.contains(expected)),
            "{found:?}"
        );
    }
}

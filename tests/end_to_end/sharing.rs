//! What is made for sharing holds no secret, fits an issue tracker, and leaves nothing behind.

use crate::bundles::unpacked;
use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

#[test]
fn arguments_are_left_out_unless_asked_for_and_the_files_are_private() {
    let case = Case::new("variants", "copy").record();
    let mut meta = case.meta("variants");
    meta["command_line"] = json!([
        "python",
        "train.py",
        "--key",
        "sk-SECRET",
        "db://u:SECRET@h"
    ]);
    meta["job"] = json!("SECRET");
    meta["environment"] = json!({"TORCHELASTIC_RUN_ID": "SECRET", "CUDA_VISIBLE_DEVICES": "2,3"});
    for name in ["meta.json", "meta.0123.part"] {
        case.write(&format!("trace/variants/{name}"), meta.to_string());
    }
    let made = |command: &str, out: &str, flags: &str| {
        let script = format!("umask 022; $CUTAPE {command} trace --out {out} {flags}");
        let printed = case.shell(&script).exits(0).all();
        assert_eq!(
            case.path(out).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        match command {
            "bundle" => printed + &unpacked(&case, out),
            _ => printed + &case.read(out),
        }
    };
    assert_lacks!(made("timeline", "timeline", ""), "SECRET");
    for (command, out) in [
        ("bundle", "bug.zip"),
        ("bundle", "bug.tar.zst"),
        ("report", "page"),
    ] {
        let shared = made(command, out, "");
        assert_has!(shared, "python train.py …");
        assert_lacks!(shared, "SECRET");
        assert_has!(made(command, out, "--with-arguments"), "--key sk-SECRET");
    }
    assert_has!(made("bundle", "bug.tgz", ""), "2,3");
    meta["command_line"] = json!(["app:--token=SECRET"]);
    case.write("trace/variants/meta.json", meta.to_string());
    assert_lacks!(
        made("bundle", "bug.zip", "") + &made("report", "page", ""),
        "SECRET"
    );
}

#[test]
fn the_extension_picks_a_format_that_other_tools_unpack() {
    let case = Case::new("variants", "copy").record();
    for (name, magic, unpack) in [
        ("a.zip", &b"PK"[..], "python3 -m zipfile -e a.zip out"),
        ("a.tgz", b"\x1f\x8b", "tar -xzf a.tgz -C out"),
        ("a.TAR.GZ", b"\x1f\x8b", "tar -xzf a.TAR.GZ -C out"),
        ("a.tar", b"SUMMARY.md", "tar -xf a.tar -C out"),
    ] {
        case.cutape(&["bundle", "trace", "--out", name]).exits(0);
        assert!(
            std::fs::read(case.path(name)).unwrap().starts_with(magic),
            "{name}"
        );
        case.shell(&format!("rm -rf out; mkdir out; {unpack}"))
            .exits(0);
        for path in [name, "out"] {
            assert_eq!(case.json(&["show", path]), case.calls());
        }
    }
}

/// A dump folder with five modules that do not compress below 25 kB. The first is the only small
/// one, the second is launched, the third fails to load, and the fourth is launched before a fault.
fn large_modules() -> Case {
    let (case, mut random, mut log) = (Case::empty(), Seeded(1), String::new());
    case.shell("mkdir app").exits(0);
    for number in 1..=5 {
        let lines = if number == 1 { 3200 } else { 4000 };
        let noise = (0..lines).map(|_| format!("//{:016x}\n", random.below(u64::MAX)));
        let text = images::ptx(&format!("k{number}")) + &noise.collect::<String>();
        case.write(&format!("app/module_000{number}_01.ptx"), text);
        let status = if number == 3 {
            "ERROR_INVALID_PTX"
        } else {
            "SUCCESS"
        };
        log += &format!("cuModuleLoadData(module: 0x{number}0, image: 0x1) -> CUDA_{status}\n");
        log += &format!("    Saved module to module_000{number}_01.ptx\n");
    }
    for (number, status) in [(2, "SUCCESS"), (4, "ERROR_ILLEGAL_ADDRESS")] {
        log += &format!(
            "cuModuleGetFunction(hfunc: 0x{number}00, hmod: 0x{number}0, name: \"k{number}\") -> CUDA_SUCCESS\n\
             cuLaunchKernel(f: 0x{number}00, gridDimX: 1, gridDimY: 1, gridDimZ: 1, blockDimX: 1, blockDimY: 1, blockDimZ: 1, \
             sharedMemBytes: 0, hStream: 0x0, kernelParams: NULL, extra: NULL) -> CUDA_SUCCESS\n\
             cuCtxSynchronize() -> CUDA_{status}\n"
        );
    }
    case.write("app/log.txt", log);
    case
}

#[test]
fn the_least_relevant_images_are_left_out_first_and_that_is_no_damage() {
    let case = large_modules();
    for name in ["bug.zip", "bug.tgz", "bug.tar.zst"] {
        for (limit, kept) in [(250, "12345"), (175, "1234"), (135, "234"), (95, "34")] {
            let words = [
                "bundle",
                "app",
                "--out",
                name,
                "--max-size",
                &format!("{limit}000"),
            ];
            let page = case.cutape(&words).exits(0).stdout;
            assert!(case.path(name).metadata().unwrap().len() <= limit * 1000);
            let inside = unpacked(&case, name);
            let has = |number: &char| inside.contains(&format!(".entry k{number}"));
            assert_eq!(
                "12345".chars().filter(has).collect::<String>(),
                kept,
                "{name} {limit}"
            );
            assert_eq!(page.contains("Left out"), kept.len() < 5);
        }
        for command in ["show", "summary", "check"] {
            let [whole, fitted] = ["app", name].map(|path| case.cutape(&[command, path]));
            assert_eq!(fitted.code, whole.code);
            assert_lacks!(fitted.stderr, "warning");
        }
        case.cutape(&["diff", "app", name]).exits(0);
        let checked = case.cutape(&["ptx", "check", name]).exits(2);
        assert_has!(checked.stderr, "module 5, was left out of the bundle");
        assert_lacks!(
            case.cutape(&["bundle", name, "--out", "again"])
                .exits(0)
                .stderr,
            "warning"
        );
    }
}

#[test]
fn a_bundle_that_cannot_fit_is_not_written() {
    let case = large_modules();
    for (limit, cause) in [
        ("50K", "failed or suspect modules"),
        ("1K", "the calls alone"),
    ] {
        let outcome = case.cutape(&["bundle", "app", "--out", "bug.zip", "--max-size", limit]);
        assert_has!(outcome.exits(2).stderr, cause);
        assert_eq!(names_in(&case.path(".")), ["app"]);
    }
}

#[test]
fn a_signal_removes_what_was_unpacked_unless_it_is_ignored() {
    let case = Case::new("variants", "copy").record();
    case.cutape(&["bundle", "trace", "--out", "bug.zip"])
        .exits(0);
    case.shell("mkdir t; mkfifo never").exits(0);
    // The command unpacks its first input, and then waits for its second.
    let start = |setting: &str| {
        let wait = "until ls t/*/SUMMARY.md 2>/dev/null; do sleep 0.01; done";
        let script = format!("({wait}) & {setting} TMPDIR=t exec $CUTAPE diff bug.zip never");
        let mut shell = case.tool("sh");
        let mut running =
            Running::start(shell.args(["-c", &script]).env("CUTAPE", &*build::CUTAPE));
        running.wait_for("SUMMARY.md");
        running
    };
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let running = start("");
        running.signal(signal);
        running.finish().exits(-signal);
        assert_eq!(names_in(&case.path("t")), [""; 0]);
    }
    let running = start("trap '' HUP;");
    running.signal(libc::SIGHUP);
    case.shell("timeout 60 sh -c 'cat bug.zip > never'")
        .exits(0);
    running.finish().exits(0);
}

#[test]
fn a_bundle_of_many_small_modules_is_judged_by_its_real_size() {
    let (case, mut log) = (Case::empty(), String::new());
    case.shell("mkdir app").exits(0);
    for number in 1..=200 {
        let file = format!("module_{number:04}_01.ptx");
        case.write(&format!("app/{file}"), images::ptx(&format!("k{number}")));
        log += &format!(
            "cuModuleLoadData(module: 0x{number}0, image: 0x1) -> CUDA_SUCCESS\n    Saved module to {file}\n"
        );
    }
    case.write("app/log.txt", log);
    for name in ["bug.zip", "bug.tgz", "bug.tar.zst"] {
        case.cutape(&["bundle", "app", "--out", name]).exits(0);
        let size = || case.path(name).metadata().unwrap().len();
        let whole = size();
        for limit in [whole + 2000, whole * 9 / 10] {
            let words = [
                "bundle",
                "app",
                "--out",
                name,
                "--max-size",
                &limit.to_string(),
            ];
            let page = case.cutape(&words).exits(0).stdout;
            assert!(size() <= limit, "{name} {limit}");
            assert_eq!(page.contains("Left out"), limit < whole, "{name} {limit}");
        }
    }
}

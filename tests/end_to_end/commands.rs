//! What all commands share, and `demo`, `lib-dir` and `show`.

use crate::harness::*;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

const COMMANDS: &str = "run demo lib-dir why top show summary check nan report timeline export diff bundle \
    extract ptx buffer replay capsule offload oracle fences completions";

#[test]
fn every_command_has_help_and_completions() {
    let case = Case::empty();
    let overview = case.cutape(&["--help"]).exits(0).stdout;
    let completions =
        ["bash", "zsh", "fish"].map(|shell| case.cutape(&["completions", shell]).exits(0).stdout);
    let listed: Vec<_> = (overview.lines())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| name.starts_with(char::is_alphabetic) && *name != "help")
        .collect();
    assert_eq!(listed.join(" "), COMMANDS);
    for command in listed {
        assert_has!(
            case.cutape(&[command, "--help"]).exits(0).stdout,
            &format!("cutape {command}")
        );
        completions
            .iter()
            .for_each(|script| assert_has!(script, command));
    }
}

#[test]
fn help_says_cutape_whatever_the_file_is_called() {
    let script = "ln -s \"$CUTAPE\" renamed && ./renamed why --help";
    assert_has!(
        Case::empty().shell(script).exits(0).stdout,
        "Usage: cutape why"
    );
}

#[test]
fn wrong_use_and_unreadable_traces_exit_2() {
    let case = Case::new("calls", "axpy").record();
    for arguments in [
        &[][..],
        &["frobnicate"],
        &["show"],
        &["run"],
        &["show", "trace", "--only", "("],
    ] {
        case.cutape(arguments).exits(2);
    }
    std::fs::create_dir(case.path("empty")).unwrap();
    case.write("file", "text");
    for command in ["show", "summary", "check"] {
        for path in ["absent", "empty", "file"] {
            assert_has!(case.cutape(&[command, path]).exits(2).stderr, path);
        }
    }
}

#[test]
fn the_demo_shows_a_launch_a_failure_a_module_and_a_ptx_error() {
    let case = Case::empty();
    let output = case.cutape(&["demo", "--out", "trace"]).exits(0).all();
    assert_has!(
        output,
        "cuLaunchKernel",
        "CUDA_ERROR_INVALID_PTX",
        "module_0001_01.ptx",
        "mull"
    );
    assert_eq!(only(case.kernels())["name"], "axpy");
    let simulated = case.meta(&only(case.processes()))["devices"]
        .to_string()
        .contains("Simulated");
    assert_has!(output, if simulated { "simulated" } else { "real" });
    assert_eq!(output.contains("results are right"), !simulated);
}

#[test]
fn lib_dir_unpacks_into_a_private_cache_even_when_raced() {
    let case = Case::empty();
    let script = "unset XDG_CACHE_HOME; for i in 1 2 3 4 5 6; do HOME=$PWD \"$CUTAPE\" lib-dir >$i & done; wait; cat 1 2 3 4 5 6";
    let outcome = case.shell(script).exits(0);
    let folder = outcome.stdout.lines().next().unwrap();
    assert_eq!(outcome.all(), format!("{folder}\n").repeat(6));
    assert_has!(folder, "/.cache/cutape/");
    let recorder = std::fs::read(build::LIB_DIR.join("libcuda.so.1")).unwrap();
    for name in ["libcuda.so.1", "libcuda.so"] {
        assert!(std::fs::read(format!("{folder}/{name}")).unwrap() == recorder);
    }
    assert_eq!(
        case.path(".cache/cutape")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
}

#[test]
fn a_damaged_cache_is_mended() {
    let script = "export XDG_CACHE_HOME=$PWD; library=$(\"$CUTAPE\" lib-dir)/libcuda.so.1; cp \"$library\" whole; \
        rm \"$library\"; head -c 1000 whole >\"$library\"; cmp whole \"$(\"$CUTAPE\" lib-dir)/libcuda.so.1\"";
    Case::empty().shell(script).exits(0);
}

#[test]
fn show_picks_failed_calls_and_functions() {
    let case = Case::new("calls", "axpy").record();
    let picked = |flags: &[&str]| {
        column(
            &case.json(&[&["show", "trace"], flags].concat()),
            "function",
        )
    };
    assert_eq!(picked(&["--failed"]), ["cuMemAlloc_v2", "cuModuleLoadData"]);
    assert_eq!(
        picked(&["--only", "Init|Launch"]),
        ["cuInit", "cuLaunchKernel"]
    );
    assert_eq!(
        picked(&["--only", "Module", "--failed"]),
        ["cuModuleLoadData"]
    );
    assert_eq!(
        only(case.json(&["show", "trace", "--only", "Launch"]))["kernel"]["name"],
        "axpy"
    );
}

#[test]
fn show_ends_quietly_when_its_reader_does() {
    let case = Case::new("calls", "marks").arg("20000").record();
    for flag in ["", "--json"] {
        let outcome = case.shell(&format!(
            "(\"$CUTAPE\" show trace {flag}; echo $? >status) | head -n 1"
        ));
        assert_has!(outcome.stdout, "cuInit");
        assert_eq!(outcome.stderr, "");
        assert!(matches!(case.read("status").trim(), "0" | "141"));
    }
}

#[test]
fn a_failure_to_write_the_output_is_reported() {
    let case = Case::new("calls", "axpy").record();
    for command in ["show trace", "show trace --json", "summary trace"] {
        assert_has!(
            case.shell(&format!("\"$CUTAPE\" {command} >/dev/full"))
                .exits(2)
                .stderr,
            "No space"
        );
    }
}

#[test]
fn show_follows_a_live_program_to_its_end() {
    let case = Case::new("processes", "on_request");
    let mut program = case.start(Mode::DropInBinary);
    program.wait_for("made 1");
    let mut follower = Running::start(
        case.tool(&*build::CUTAPE)
            .args(["show", "trace", "--follow", "--json"]),
    );
    for number in 1..=3 {
        follower.wait_for(&format!(r#""ctx":"{number:#x}""#));
        program.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }
    program.finish().exits(0);
    assert_eq!(
        marks(&json_lines(&follower.finish().exits(0).stdout)),
        [1, 2, 3, 4]
    );
}

#[test]
fn colour_is_for_terminals_only() {
    let case = Case::new("calls", "axpy").record();
    assert_lacks!(case.show(), "\x1b");
    if case.shell("script -qec true /dev/null").code != 0 {
        return skip("`script` is missing, or cannot open a terminal");
    }
    let on_terminal = |variables| {
        case.shell(&format!(
            "TERM=xterm {variables} script -qec '\"$CUTAPE\" show trace' /dev/null"
        ))
        .exits(0)
        .stdout
    };
    assert_has!(on_terminal(""), "\x1b[", "cuLaunchKernel");
    assert_lacks!(on_terminal("NO_COLOR=1"), "\x1b[");
}

#[test]
fn a_folder_without_code_is_not_a_clean_check() {
    let case = Case::empty();
    std::fs::create_dir(case.path("empty")).unwrap();
    for command in ["check", "stats"] {
        assert_has!(
            case.cutape(&["ptx", command, "empty"]).exits(2).stderr,
            "found nothing in empty"
        );
    }
    let no_modules = Case::new("calls", "init").record();
    assert_has!(
        no_modules
            .cutape(&["ptx", "check", "trace"])
            .exits(0)
            .stderr,
        "holds no module"
    );
    let host_only = build::program("calls");
    assert_has!(
        case.cutape(&["ptx", "check", host_only.to_str().unwrap()])
            .exits(0)
            .stderr,
        "machine code"
    );
}

#[test]
fn stats_notes_errors_in_ptx_that_parses() {
    let case = Case::empty();
    let stats = |body| {
        case.write(
            "a.ptx",
            format!(".version 8.0\n.target sm_80\n.entry k() {{ .reg .f32 %f; {body} }}\n"),
        );
        case.cutape(&["ptx", "stats", "a.ptx"]).exits(0).stderr
    };
    assert_has!(stats("mull.f32 %f, %f, %f;"), "a.ptx has 1 error");
    assert_eq!(stats("mul.f32 %f, %f, %f;"), "");
}

#[test]
fn routine_failures_are_marked_and_counted() {
    let summary = |case: &Case| case.cutape(&["summary", "trace"]).exits(0).stdout;
    let routine = Case::new("calls", "probes").record();
    assert_has!(routine.show(), "CUDA_ERROR_NOT_INITIALIZED (routine)");
    assert_eq!(routine.show().matches("(routine)").count(), 2);
    assert_has!(summary(&routine), "3 failed (2 routine)\n");
    assert_has!(summary(&Case::new("calls", "axpy").record()), "2 failed\n");
}

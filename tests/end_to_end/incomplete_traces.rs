//! A reader that could not do its whole job says so in its verdict and its JSON, and gives no all-clear.

use crate::harness::*;
use std::fs;
use std::path::PathBuf;

const CHECK: &[&str] = &["check", "trace"];
const PTX_CHECK: &[&str] = &["ptx", "check", "trace"];
const PTX_STATS: &[&str] = &["ptx", "stats", "trace"];
const EXTRACT: &[&str] = &["extract", "trace", "--out", "out"];
const ALL: &[&[&str]] = &[CHECK, PTX_CHECK, PTX_STATS, EXTRACT];

/// A correct program that loads a module and launches from it.
fn correct() -> Case {
    Case::new("misuse", "reused_address").record()
}

fn image(case: &Case) -> PathBuf {
    only(files_under(&case.path("trace/misuse/images")))
}

/// The reasons in a command's JSON.
#[track_caller]
fn reasons(case: &Case, command: &[&str], code: i32) -> Vec<Value> {
    let outcome = case.cutape(&[command, &["--json"]].concat()).exits(code);
    let mut lines = json_lines(&outcome.stdout);
    lines.retain(|line| line["kind"] == "incomplete");
    column(&lines, "reason")
}

#[track_caller]
fn assert_incomplete(case: &Case, commands: &[&[&str]], reason: &str) {
    for &command in commands {
        let outcome = case.cutape(command).exits(2);
        assert_has!(outcome.stdout, "incomplete: ");
        assert_lacks!(outcome.all(), "no findings", "No errors", "holds no");
        if command != EXTRACT {
            let reasons = reasons(case, command, 2);
            assert!(reasons.contains(&json!(reason)), "{command:?}: {reasons:?}");
        }
    }
}

#[test]
fn a_whole_trace_is_clean() {
    let case = correct();
    for command in ALL {
        assert_lacks!(case.cutape(command).exits(0).all(), "incomplete");
    }
}

#[test]
fn lost_calls_give_no_all_clear() {
    let case = Case::new("calls", "marks").arg("400000");
    let command = case.command(Mode::Run);
    let mut limited = case.tool("sh");
    // Too little to drop old calls for new ones.
    limited.args(["-c", "ulimit -f 48; exec \"$@\"", "sh"]);
    limited.arg(command.get_program()).args(command.get_args());
    Running::start(&mut limited).finish().exits(0);
    assert_ne!(case.summary()["lost"], 0);
    assert_incomplete(&case, ALL, "lost-calls");
}

#[test]
fn damage_to_any_file_gives_no_all_clear() {
    for name in ["calls.bin", "meta.json", "catalog.jsonl"] {
        let (case, path) = (correct(), format!("trace/misuse/{name}"));
        let whole = fs::read(case.path(&path)).unwrap();
        let used = whole.iter().rposition(|&byte| byte != 0).unwrap();
        case.write(&path, &whole[..used - 10]);
        assert_incomplete(&case, ALL, "damage");
        case.cutape(&["show", "trace"]).exits(0);
        case.cutape(&["summary", "trace"]).exits(0);
    }
}

#[test]
fn a_redacted_copy_of_a_damaged_trace_gives_no_all_clear() {
    let case = correct();
    case.write("trace/misuse/meta.json", "{");
    case.cutape(&["bundle", "trace", "--redact", "--out", "bug"]);
    assert_incomplete(&case, &[&["check", "bug"]], "damage");
}

#[test]
fn a_process_whose_calls_are_ruined_or_gone_gives_no_all_clear() {
    let case = Case::new("processes", "fork").record();
    case.write("trace/processes_1/calls.bin", "ruined");
    assert_incomplete(&case, ALL, "unreadable-process");
    fs::remove_file(case.path("trace/processes_1/calls.bin")).unwrap();
    assert_incomplete(&case, ALL, "unreadable-process");
}

#[test]
fn a_catalog_that_lacks_any_whole_line_is_noticed() {
    let case = correct();
    let whole = case.read("trace/misuse/catalog.jsonl");
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for kept in [&[], &lines[..1], &lines[1..]] {
        case.write("trace/misuse/catalog.jsonl", kept.concat());
        assert_incomplete(&case, ALL, "short-catalog");
        assert_has!(
            case.cutape(&["show", "trace"]).exits(0).stderr,
            "catalog.jsonl"
        );
    }
}

#[test]
fn an_image_that_changed_or_is_gone_is_not_taken_for_the_programs() {
    let case = correct();
    let image = image(&case);
    let text = fs::read_to_string(&image).unwrap();
    fs::write(&image, text.replace("ret;", "rot;")).unwrap();
    assert_incomplete(&case, ALL, "changed-image");
    assert!(module_files(&case.path("out")).is_empty());
    fs::remove_file(&image).unwrap();
    assert_incomplete(&case, ALL, "missing-image");
}

#[test]
fn an_image_left_out_on_purpose_counts_only_for_readers_of_code() {
    let case = correct();
    let image = image(&case);
    let entry = json!({"entry": "image_left_out", "image": image.file_name().unwrap().to_str()});
    let catalog = case.read("trace/misuse/catalog.jsonl");
    case.write("trace/misuse/catalog.jsonl", format!("{catalog}{entry}\n"));
    fs::remove_file(image).unwrap();
    case.cutape(CHECK).exits(0);
    assert_has!(
        case.cutape(PTX_CHECK).exits(2).stderr,
        "left out of the bundle"
    );
}

#[test]
fn findings_stand_beside_a_shortfall() {
    let case = Case::new("misuse", "double_free").record();
    case.write("trace/misuse/catalog.jsonl", "");
    assert_has!(
        case.cutape(CHECK).exits(1).stdout,
        "double-free",
        "incomplete: "
    );
    assert_eq!(reasons(&case, CHECK, 1), ["short-catalog"]);
}

#[test]
fn an_unknown_function_gives_no_all_clear() {
    let case = Case::new("lookups", "future").driver("newer").record();
    assert_incomplete(&case, &[CHECK], "unknown-calls");
}

#[test]
fn a_librarys_call_in_a_text_log_is_no_shortfall() {
    let case = Case::empty();
    let log =
        |name| format!("cuInit(Flags: 0) -> CUDA_SUCCESS\n{name}(handle: 0x10) -> CUDA_SUCCESS\n");
    case.write("library.txt", log("cublasCreate_v2"));
    case.cutape(&["check", "library.txt"]).exits(0);
    case.write("driver.txt", log("cuFutureFunction"));
    assert_incomplete(&case, &[&["check", "driver.txt"]], "unknown-calls");
}

#[test]
fn a_running_program_gets_no_all_clear_until_it_ends() {
    let case = Case::new("processes", "stuck").arg("1").driver("faulty");
    let mut program = case.start(Mode::DropIn);
    program.wait_for("blocked in the driver");
    assert_incomplete(&case, ALL, "still-running");
    program.signal(libc::SIGKILL);
    program.finish();
    case.cutape(CHECK).exits(0);
}

#[test]
fn what_the_user_filtered_out_is_no_shortfall() {
    let case = Case::new("misuse", "double_free")
        .flags(&["--functions", "cuInit"])
        .record();
    assert_has!(
        case.cutape(CHECK).exits(0).stdout,
        "in what could be checked"
    );
}

/// Records one scenario after another into one folder.
fn runs(scenarios: [(&str, &str); 2]) -> Case {
    let case = Case::empty();
    for (program, scenario) in scenarios {
        let step = Case::new(program, scenario).command(Mode::DropIn);
        let mut command = case.tool(step.get_program());
        command.args(step.get_args());
        command.envs(
            step.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        Running::start(&mut command).finish().exits(0);
    }
    case
}

#[test]
fn findings_in_an_older_run_do_not_vanish() {
    let case = runs([("misuse", "double_free"), ("misuse", "all_freed")]);
    assert_incomplete(&case, &[CHECK], "older-run");
    case.cutape(&["check", "trace", "--all-runs"]).exits(1);
    case.cutape(&["check", "trace/misuse_1"]).exits(0);
    case.cutape(PTX_CHECK).exits(0);

    let case = runs([("misuse", "bad_ptx"), ("misuse", "all_freed")]);
    assert_incomplete(&case, &[PTX_CHECK], "older-run");
    case.cutape(&["ptx", "check", "trace/misuse"]).exits(1);
    case.cutape(CHECK).exits(0);
}

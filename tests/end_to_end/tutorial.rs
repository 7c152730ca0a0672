//! The commands of `docs/tutorial.md` work as typed, and lead to the bug.

use crate::harness::*;

/// The lines of the page's `sh` blocks, and those that follow a prompt.
fn commands(page: &str) -> Vec<&str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let lines = blocks.flat_map(|block| {
        let is_script = block.starts_with("sh\n");
        (block.lines().skip(1))
            .filter_map(move |line| line.strip_prefix("$ ").or(is_script.then_some(line)))
    });
    lines.collect()
}

#[test]
fn the_tutorial_leads_from_the_crash_to_the_fix() {
    let case = Case::empty();
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"),
        case.path("docs"),
    )
    .unwrap();
    let typed = commands(include_str!("../../docs/tutorial.md")).join("\n");
    let typed = typed.replace("/tmp/tutorial", "copy");
    let script = format!("exec 2>&1\ncutape() {{ \"$CUTAPE\" \"$@\"; }}\n{typed}");
    // The last command checks the fixed program.
    let output = case.shell(&script).exits(0).stdout;
    let (before, after) = output.split_once("step 3 done").expect(&output);
    assert_has!(
        before,
        "CUDA error 700",
        "1 x shift in module 1",
        "(#1+1024 freed)",
        "use-after-free: argument 1 (data) of kernel shift",
        "crash.c:80",
        "from grow at",
        "crash.c:78",
    );
    assert_has!(after, "no findings");
}

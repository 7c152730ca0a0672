//! Skips a test on a machine that lacks a tool, and fails it in CI.

use std::io::Write;

/// Says that the current test did not run, and why. With `CI=true` it fails the test instead.
#[track_caller]
pub fn skip(reason: &str) {
    let in_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
    assert!(!in_ci, "no test may be skipped in CI, but {reason}");
    let thread = std::thread::current();
    let line = format!("skipped {}: {reason}\n", thread.name().unwrap_or("a test"));
    // libtest would hide `eprintln!`.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// Runs itself again, as a test that lacks a tool.
    #[test]
    fn a_skip_is_reported_and_fails_only_in_ci() {
        if std::env::var_os("LACKS_A_TOOL").is_some() {
            return super::skip("a tool is missing");
        }
        for (ci, passes) in [(None, true), (Some("false"), true), (Some("true"), false)] {
            let output = Command::new(std::env::current_exe().unwrap())
                .args(["a_skip_is_reported", "--nocapture"])
                .env_remove("CI")
                .envs(ci.map(|value| ("CI", value)))
                .env("LACKS_A_TOOL", "1")
                .output()
                .unwrap();
            assert_eq!(output.status.success(), passes, "CI={ci:?}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("a tool is missing"));
        }
    }
}

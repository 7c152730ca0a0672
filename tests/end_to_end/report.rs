//! `cutape report` opens with the right verdict, says what it left out, and works in Chromium.

use crate::harness::*;

/// Ends the script, opens a comment, runs code, and clears a terminal.
const HOSTILE: &str = "</script><!--<script><img src=x onerror=\"document.title='run'\">\x1b[2J";

/// Writes the page, and gives the data in it.
fn report(case: &Case) -> Value {
    case.cutape(&["report", "trace", "--out", "new/report.html"])
        .exits(0);
    let page = case.read("new/report.html");
    let data = page.split_once("application/json\">").unwrap().1;
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

fn titles(data: &Value) -> Vec<Value> {
    column(list(&data["verdict"]), "title")
}

/// What an expression gives once Chromium has built the page and run `steps` in it.
fn in_chromium(case: &Case, steps: &str, expression: &str) -> Option<Value> {
    let installed = |name: &&str| {
        case.tool(name)
            .arg("--version")
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let Some(chromium) = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(installed)
    else {
        skip("Chromium is not installed");
        return None;
    };
    report(case);
    let script = format!(
        "<script>const all = (selector) => [...document.querySelectorAll(selector)];
         const texts = (selector) => all(selector).map((node) => node.textContent);
         addEventListener('load', () => {{ {steps};
           document.body.textContent = 'RESULT ' + encodeURIComponent(JSON.stringify({expression})) + ' '; }});</script>"
    );
    case.write("probed.html", case.read("new/report.html") + &script);
    let flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--user-data-dir=profile",
        "--dump-dom",
    ];
    let page = format!("file://{}", case.path("probed.html").display());
    let mut browser = case.tool(chromium);
    // SAFETY: it has no arguments, and cannot fail.
    if unsafe { libc::geteuid() } == 0 {
        // Chromium's sandbox does not start as root.
        browser.arg("--no-sandbox");
    }
    let document = Running::start(browser.args(flags).arg(page))
        .finish()
        .exits(0)
        .stdout;
    let (_, result) = document
        .split_once("<body>RESULT ")
        .expect("the page's script failed");
    let mut parts = result.split(' ').next().unwrap().split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    Some(serde_json::from_slice(&bytes).unwrap())
}

#[test]
fn routine_errors_do_not_bury_the_real_failure() {
    let data = report(&Case::new("around", "callers").record());
    assert_eq!(
        titles(&data)[0],
        "cuMemFree_v2 failed with CUDA_ERROR_INVALID_VALUE"
    );
    assert_eq!(data["totals"]["failed"], 1);

    let polling = Case::new("around", "times_at_reset_and_exit").driver("timing");
    let data = report(&polling.record());
    assert_eq!(titles(&data), ["Nothing went wrong"]);
    assert_has!(data["verdict"][0]["note"], "polling");
}

#[test]
fn a_fault_has_its_suspects_or_its_launch() {
    let fault = || Case::new("launches", "fault").driver("running");
    let data = report(&fault().record());
    assert_eq!(
        titles(&data),
        ["A kernel crashed with CUDA_ERROR_ILLEGAL_ADDRESS"]
    );
    assert_has!(data["verdict"][0]["suspects"], "faulting");
    let data = report(&fault().flags(&["--sync"]).record());
    assert_eq!(
        titles(&data),
        ["This launch crashed with CUDA_ERROR_ILLEGAL_ADDRESS"]
    );
    assert_has!(data["verdict"][0]["call"], "faulting");
}

#[test]
fn an_injected_fault_is_blamed_on_no_kernel() {
    let flags = ["--inject", "cuCtxGetDevice:ILLEGAL_ADDRESS@2"];
    let data = report(&Case::new("around", "queries").flags(&flags).record());
    assert_has!(only(list(&data["verdict"]))["note"], "injected");
}

#[test]
fn an_unfinished_call_and_misuse_are_in_the_verdict() {
    let case = Case::new("around", "killed_in_a_call");
    case.play(Mode::Run).exits(137);
    assert_has!(
        report(&case)["verdict"][0]["note"],
        "never returned from cuLaunchHostFunc"
    );
    let data = report(&Case::new("misuse", "launch_after_free").record());
    assert_eq!(titles(&data), ["1 finding of API misuse"]);
    assert_eq!(data["findings"][0]["kind"], "use-after-free");
}

#[test]
fn a_long_trace_keeps_its_ends_and_its_failure_and_counts_the_rest() {
    let case = Case::new("around", "long_with_a_failure")
        .arg("60000")
        .record();
    let data = report(&case);
    let (calls, text) = (list(&data["calls"]), data["calls"].to_string());
    assert_has!(
        text,
        "cuInit(",
        "(ctx: 0x7530,",
        "cuMemFree_v2(",
        "(ctx: 0x7531,",
        "(ctx: 0xea60,"
    );
    assert_lacks!(text, "(ctx: 0x3a98,");
    let left_out = case.summary()["calls"].as_u64().unwrap() - calls.len() as u64;
    assert_has!(data["notes"], &format!("no room for {left_out} calls"));
}

#[test]
fn the_plot_follows_memory_and_notes_say_what_the_trace_lacks() {
    let data = report(&Case::new("around", "allocations").record());
    let steps = list(&data["plots"][0]["steps"]);
    assert_eq!(steps.last().unwrap()[2], 5 << 20);
    let filtered = Case::new("around", "allocations").flags(&["--skip-functions", "GetInfo"]);
    assert_has!(
        report(&filtered.record())["notes"],
        "--skip-functions GetInfo"
    );
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let case = Case::new("around", "queries").record();
    for command in ["report", "timeline"] {
        let outcome = case.cutape(&[command, "trace", "--out", "/dev/full"]);
        assert_has!(outcome.exits(2).stderr, "cannot write /dev/full");
    }
}

#[test]
fn chromium_shows_the_ptx_error_and_searches_the_calls() {
    let case = Case::new("around", "wrong_ptx").record();
    let steps = "const before = all('.call').length, search = all('[type=search]')[0];
                 search.value = 'launchkernel SUCCESS'; search.dispatchEvent(new Event('input'))";
    let expression = "{before, found: texts('.call b'), titles: texts('#verdict h3'),
                       marks: texts('#verdict mark'), kernels: texts('#kernels .name'), curves: all('.curve').length}";
    let Some(seen) = in_chromium(&case, steps, expression) else {
        return;
    };
    let titles = [
        "cuModuleLoadData failed with CUDA_ERROR_INVALID_PTX",
        "Module 2 has 1 PTX error",
    ];
    assert_eq!(seen["titles"], json!(titles));
    assert_has!(seen["marks"][0], "mull");
    assert_eq!(seen["before"], case.summary()["calls"]);
    assert_eq!(
        (&seen["found"], &seen["kernels"]),
        (&json!(["cuLaunchKernel"]), &json!(["touch"]))
    );
    assert_eq!(seen["curves"], 1);
}

#[test]
fn markup_and_escapes_in_a_name_stay_text() {
    let case = Case::new("launches", "named")
        .arg(HOSTILE)
        .driver("renaming")
        .record();
    assert_has!(
        report(&case)["kernels"][0]["name"],
        "</script><!--<script><img"
    );
    assert_lacks!(case.read("new/report.html"), "\x1b", "<!--");
    let expression =
        "{images: all('img').length, title: document.title, names: texts('#kernels .name')}";
    let Some(seen) = in_chromium(&case, "", expression) else {
        return;
    };
    assert_eq!(seen["images"], 0);
    assert_lacks!(seen["names"][0].as_str().unwrap(), "\x1b");
    assert_has!(seen["title"], "cutape");
    assert_has!(seen["names"][0], "</script><!--<script><img src=x");
}

#[test]
fn a_probe_for_fabric_handles_is_routine() {
    let case = Case::new("around", "fabric_probe")
        .driver("without_fabric")
        .record();
    assert_has!(case.show(), "CUDA_ERROR_NOT_PERMITTED");
    assert_has!(titles(&report(&case))[0], "Nothing went wrong");
}

#[test]
fn a_death_outside_the_driver_is_shown_by_every_overview() {
    let case = Case::new("around", "dies_outside_a_call");
    case.play(Mode::Run).exits(137);
    assert_eq!(
        titles(&report(&case)),
        ["The program was ended by signal 9 (SIGKILL)"]
    );
    for words in [
        &["bundle", "trace", "--out", "bug", "--redact"][..],
        &["summary", "trace"],
        &["summary", "bug"],
    ] {
        assert_has!(case.cutape(words).exits(0).stdout, "signal 9 (SIGKILL)");
    }
}

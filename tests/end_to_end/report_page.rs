//! The report's page works in Chromium: its links, its address, its search and its narrow layout.

use crate::harness::*;
use crate::report::report;

/// Ends the script, opens a comment, runs code, and clears a terminal.
const HOSTILE: &str = "</script><!--<script><img src=x onerror=\"document.title='run'\">\x1b[2J";

/// What `steps` put in `seen`, in Chromium, with the page on a screen of 390 by 760 pixels.
fn in_chromium(case: &Case, steps: &str) -> Option<Value> {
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
        r#"<body><iframe src="new/report.html" width="390" height="760"></iframe><script>
        const frame = document.querySelector('iframe'), page = frame.contentWindow;
        const all = (selector) => [...page.document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((node) => node.textContent);
        const after = (target, event, action) => new Promise((done) => {{
          target.addEventListener(event, done, {{once: true}});
          action();
        }});
        const follow = (link) => after(page, 'hashchange', () => link.click());
        const type = (text) => Object.assign(all('[type=search]')[0], {{value: text}}).dispatchEvent(new Event('input'));
        const isOnScreen = (node) => {{
          const box = node.getBoundingClientRect();
          return box.top >= 0 && box.bottom <= page.innerHeight && box.right <= page.innerWidth;
        }};
        addEventListener('load', async () => {{
          const seen = {{}};
          try {{ {steps} }} catch (error) {{ seen.error = error.stack; }}
          document.body.textContent = 'RESULT ' + encodeURIComponent(JSON.stringify(seen)) + ' ';
        }});</script>"#
    );
    case.write("probed.html", script);
    let flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--user-data-dir=profile",
        "--allow-file-access-from-files",
        "--virtual-time-budget=60000",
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
    let seen: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(seen["error"], Value::Null);
    Some(seen)
}

#[test]
fn it_shows_the_ptx_error_and_searches_the_calls() {
    let case = Case::new("around", "wrong_ptx").record();
    let steps = "seen.before = all('.call').length;
        type('launchkernel SUCCESS');
        Object.assign(seen, {found: texts('.call b'), titles: texts('#verdict h3'), notice: texts('.notice'),
          marks: texts('#verdict mark'), kernels: texts('#kernels .name'), curves: all('.curve').length})";
    let Some(seen) = in_chromium(&case, steps) else {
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
    assert_eq!(
        (&seen["curves"], &seen["notice"]),
        (&json!(1), &json!([""]))
    );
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
    let steps = "await follow(all('#kernels .name a')[0]);
        Object.assign(seen, {images: all('img').length, title: page.document.title, names: texts('#kernels .name')})";
    let Some(seen) = in_chromium(&case, steps) else {
        return;
    };
    assert_eq!(seen["images"], 0);
    assert_lacks!(seen["names"][0].as_str().unwrap(), "\x1b");
    assert_has!(seen["title"], "cutape");
    assert_has!(seen["names"][0], "</script><!--<script><img src=x");
}

#[test]
fn suspects_and_kernels_lead_to_their_launches_however_long_the_trace() {
    let case = Case::new("launches", "fault_long_ago")
        .flags(&["--marks", "off"])
        .driver("running")
        .record();
    let steps = "const suspect = all('.suspects a')[0];
        seen.first_screen = [all('#verdict h3')[0], suspect].every(isOnScreen);
        seen.overflow = page.document.documentElement.scrollWidth - page.document.documentElement.clientWidth;
        await follow(suspect);
        seen.suspect = [page.location.hash, texts('.call.linked'), isOnScreen(all('.call.linked')[0])];
        await follow(all('#kernels a').find((link) => link.textContent === 'faulting'));
        seen.of_kernel = texts('.call');
        seen.notice = texts('.notice')";
    let Some(seen) = in_chromium(&case, steps) else {
        return;
    };
    assert_eq!(
        (&seen["first_screen"], &seen["overflow"]),
        (&json!(true), &json!(0))
    );
    let why = only(json_lines(&case.cutape(&["why", "trace", "--json"]).stdout));
    let first = why["suspects"][0]["call"].as_str().unwrap();
    assert_eq!(seen["suspect"][0], format!("#calls?call={first}"));
    assert_has!(
        only(list(&seen["suspect"][1])),
        "kernel number",
        "value = 9000"
    );
    assert_eq!(seen["suspect"][2], true);
    assert_has!(only(list(&seen["of_kernel"])), "kernel faulting");
    let calls = case.summary()["calls"].as_u64().unwrap();
    assert_has!(
        seen["notice"],
        "covers only",
        &format!("of 18,{:03} calls", calls - 18_000)
    );
}

#[test]
fn the_address_keeps_the_rank_and_the_search_through_reload_and_back() {
    let case = Case::empty().arg("sh").arg("-c");
    let script = "RANK=0 \"$0\" wrong_ptx; RANK=1 \"$0\" allocations";
    let case = case.arg(script).arg(build::program("around")).record();
    let steps =
        "const look = () => ({tiles: texts('.tiles b')[0], search: all('[type=search]')[0].value,
          calls: all('.call').length, rank: all('select')[0].selectedIndex});
        seen.processes = texts('#processes tbody tr');
        seen.all = look();
        await follow(all('#processes td:first-child a')[1]);
        seen.chosen = look();
        type('cuMem'); type('cuMemAlloc');
        seen.searched = look();
        await after(frame, 'load', () => page.location.reload());
        seen.reloaded = look();
        await after(page, 'hashchange', () => page.history.back());
        seen.back = look();
        await after(page, 'hashchange', () => page.history.back());
        seen.start = look()";
    let Some(seen) = in_chromium(&case, steps) else {
        return;
    };
    let summaries = case.json(&["summary", "trace"]);
    assert_has!(seen["processes"][0], "rank 0", "CUDA_ERROR_INVALID_PTX");
    assert_lacks!(seen["processes"][1], "CUDA_ERROR");
    assert_eq!(seen["chosen"]["tiles"], summaries[1]["calls"].to_string());
    assert_eq!(seen["chosen"]["rank"], 2);
    assert_eq!(
        seen["searched"]["calls"],
        count_in(&summaries[1], "cuMemAlloc_v2")
    );
    assert_eq!(seen["reloaded"], seen["searched"]);
    assert_eq!(seen["back"], seen["chosen"]);
    assert_eq!(seen["start"], seen["all"]);
}

#[test]
fn counts_agree_with_the_summary_and_headings_are_buttons_that_sort() {
    let case = Case::new("launches", "captured_graph").record();
    let steps = "seen.tiles = texts('.tiles .card');
        const heading = all('#kernels th button')[0];
        heading.focus();
        for (const turn of ['up', 'down']) {
          page.document.activeElement.click();
          seen[turn] = [heading.parentNode.getAttribute('aria-sort'), ...texts('#kernels .name')];
        }";
    let Some(seen) = in_chromium(&case, steps) else {
        return;
    };
    assert_eq!(
        seen["tiles"][1],
        format!("{}launches", case.summary()["launches"])
    );
    assert_eq!(seen["tiles"][2], "1graph launch");
    assert_eq!(seen["up"], json!(["ascending", "axpy", "nothing", "touch"]));
    assert_eq!(
        seen["down"],
        json!(["descending", "touch", "nothing", "axpy"])
    );
}

#[test]
fn checks_that_did_not_run_are_no_all_clear() {
    let steps = "seen.findings = texts('#findings')";
    let whole = Case::new("around", "allocations").record();
    let Some(seen) = in_chromium(&whole, steps) else {
        return;
    };
    assert_has!(seen["findings"], "No misuse");
    let filtered = Case::new("around", "allocations").flags(&["--skip-functions", "Free"]);
    let Some(seen) = in_chromium(&filtered.record(), steps) else {
        return;
    };
    assert_lacks!(seen["findings"], "No misuse");
    assert_has!(seen["findings"], "not checked", "use-after-free");
}

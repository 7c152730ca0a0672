//! Logs and dump folders in the forms in which people attach and paste them.

use crate::harness::*;

const LOG: &str = r#"cuInit(Flags: 0) -> CUDA_SUCCESS
cuLibraryLoadData(library: 0x9000, code: 0x6000, jitOptions: NULL, jitOptionsValues: NULL, numJitOptions: 0, libraryOptions: NULL, libraryOptionValues: NULL, numLibraryOptions: 0) -> CUDA_SUCCESS
    Saved module to module_0001_01.ptx
    Saved module to module_0001_02.ptx
cuMemAlloc_v2(dptr: 0x7f00aa200000, bytesize: 256) -> CUDA_SUCCESS
cuMemFree_v2(dptr: 0x7f00aa200000) -> CUDA_SUCCESS
cuModuleLoadData(module: 0x0, image: 0x7000) -> CUDA_ERROR_INVALID_PTX
    Saved module to module_0003.ptx
"#;

fn module_texts() -> [(&'static str, String); 3] {
    [
        ("module_0001_01.ptx", images::ptx("one")),
        ("module_0001_02.ptx", images::ptx("two")),
        ("module_0003.ptx", images::bad_ptx()),
    ]
}

fn dump_folder() -> Case {
    let case = Case::empty();
    case.shell("mkdir -p dump/app").exits(0);
    case.write("dump/app/log.txt", LOG);
    for (name, text) in module_texts() {
        case.write(&format!("dump/app/{name}"), text);
    }
    case
}

/// What `show` says of each call, whatever its process is called.
#[track_caller]
fn calls(case: &Case, path: &str) -> Vec<Value> {
    let parts =
        |call: Value| json!(["function", "args", "status", "remarks"].map(|key| &call[key]));
    case.json(&["show", path]).into_iter().map(parts).collect()
}

#[test]
fn every_reader_opens_a_dump_folder_however_it_is_packed() {
    let case = dump_folder();
    let script = r#"set -e
        tar -cf plain.tar.gz -C dump .
        mkdir -p deep/tmp && cp -r dump deep/tmp/zluda && echo hello > deep/README.txt && echo x > deep/tmp/zluda/app/._log.txt
        tar -czf deep.tgz deep
        python3 -m zipfile -c plain.zip dump
        python3 -m zipfile -c nested.zip deep.tgz
        python3 -m zipfile -c beside.zip deep.tgz deep/README.txt
        cp -r dump gz && gzip gz/app/log.txt && python3 -m zipfile -c gz.zip gz
        cp -r dump links && ln -s app links/latest && ln -s "$PWD/dump" links/other && tar -czf links.tgz links
        tar -Pczf absolute.tgz "$PWD/dump"
        tar --format=v7 -cf v7.tar dump
        python3 -c 'import os, zipfile
with zipfile.ZipFile("windows", "w", zipfile.ZIP_DEFLATED) as out:
    for name in os.listdir("dump/app"): out.write("dump/app/" + name, "app\\" + name)'"#;
    case.shell(script).exits(0);
    let (expected, texts) = (calls(&case, "dump"), module_texts());
    assert_eq!(expected.len(), 5);
    for path in [
        "dump",
        "plain.tar.gz",
        "deep.tgz",
        "plain.zip",
        "nested.zip",
        "windows",
        "beside.zip",
        "gz.zip",
        "links.tgz",
        "absolute.tgz",
        "v7.tar",
    ] {
        assert_eq!(calls(&case, path), expected, "{path}");
        case.cutape(&["diff", "dump", path]).exits(0);
        let checked = case.cutape(&["ptx", "check", path]).exits(1);
        assert_has!(
            checked.stdout,
            path,
            "module_0003.ptx:6:5",
            "1 error in 1 of 3"
        );
        let files = case
            .extract(path)
            .into_iter()
            .filter(|file| file.0.ends_with(".ptx"));
        let files: Vec<_> = files
            .map(|file| String::from_utf8(file.1).unwrap())
            .collect();
        assert_eq!(files, texts.clone().map(|(_, text)| text), "{path}");
    }
    case.shell(
        "gzip -c dump/app/log.txt > log.gz && gzip -c dump/app/module_0003.ptx > bad.ptx.gz",
    )
    .exits(0);
    assert_eq!(calls(&case, "log.gz"), expected);
    assert_has!(
        case.cutape(&["ptx", "check", "bad.ptx.gz"]).exits(1).stdout,
        ":6:5"
    );
    let piped = case
        .shell("cat plain.zip | $CUTAPE show /dev/stdin")
        .exits(0);
    assert_has!(piped.stdout, "CUDA_ERROR_INVALID_PTX");
}

#[test]
fn a_dump_folder_s_modules_belong_to_their_loads_and_go_into_its_bundle() {
    let case = dump_folder();
    case.write(
        "dump/app/module_0002_01.ptx",
        images::ptx("never_mentioned"),
    );
    case.write("private", "SECRET");
    case.shell("ln -s ../../private dump/app/module_0004_01.ptx")
        .exits(0);
    case.cutape(&["bundle", "dump", "--out", "bug.zip"])
        .exits(0);
    assert_lacks!(crate::bundles::unpacked(&case, "bug.zip"), "SECRET");
    let modules = &only(case.json(&["summary", "bug.zip"]))["modules"];
    assert_eq!(
        column(list(modules), "status"),
        [
            json!("CUDA_SUCCESS"),
            Value::Null,
            json!("CUDA_ERROR_INVALID_PTX")
        ]
    );
    let checked = case.cutape(&["ptx", "check", "bug.zip"]).exits(1);
    assert_has!(
        checked.stdout,
        "module_0003_01.ptx:6:5",
        "1 error in 1 of 4"
    );
}

#[test]
fn a_trace_that_tar_packed_opens_with_its_linked_images() {
    let case = Case::new("variants", "copy").record();
    case.shell("cp -rl trace/variants trace/again && tar -czf all.tgz trace")
        .exits(0);
    assert_eq!(calls(&case, "all.tgz"), calls(&case, "trace"));
    case.cutape(&["ptx", "check", "all.tgz"]).exits(0);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let case = dump_folder();
    case.write("xz", b"\xfd7zXZ\0 and so on");
    case.write("escaped", LOG.replace("->", "-&gt;"));
    let unmarked = LOG.encode_utf16().flat_map(u16::to_le_bytes);
    case.write("unmarked", unmarked.collect::<Vec<_>>());
    case.shell("python3 -m zipfile -c whole dump && head -c 300 whole > cut")
        .exits(0);
    for (path, cause) in [
        ("xz", "packed with xz"),
        ("escaped", "line 1 holds a part of a call"),
        ("unmarked", "byte order mark"),
        ("cut", "cut off"),
    ] {
        assert_has!(case.cutape(&["summary", path]).exits(2).stderr, path, cause);
    }
}

#[test]
fn a_log_among_other_output_reads_as_the_clean_one() {
    let case = dump_folder();
    let expected = calls(&case, "dump");
    let each = |dress: &dyn Fn(&str) -> String| LOG.lines().map(dress).collect::<String>();
    let between_words = |line: &str| {
        let mut pieces = vec![String::new()];
        for word in line.split_inclusive(' ') {
            if pieces.last().unwrap().len() + word.len() > 50 {
                pieces.push(String::new());
            }
            *pieces.last_mut().unwrap() += word;
        }
        pieces
            .iter()
            .map(|piece| format!("> {}\n", piece.trim_end()))
            .collect()
    };
    let noise = "Traceback:\n    def cuda(self, device: int) -> Self:\ncutape: first failed call: cuInit(Flags: 0) -> CUDA_ERROR_NO_DEVICE\n";
    for text in [
        each(&|line| format!("\r 10%|█  | 1/10 [00:01<00:09, loss=(0.3)]{line}\n")),
        each(&|line| format!("Loading{line}\n")),
        each(&|line| format!("{}\n", line.trim_start())),
        each(&|line| format!("{}\n", line.replace("    ", &"\u{a0}".repeat(4)))),
        each(&between_words),
        (LOG.lines().enumerate())
            .map(|(index, line)| format!("{index}: {line}\n"))
            .collect(),
        format!("```\n{LOG}{noise}```"),
    ] {
        case.write("pasted", &text);
        assert_eq!(calls(&case, "pasted"), expected, "{text}");
        case.cutape(&["check", "pasted"]).exits(0);
    }
}

#[test]
fn a_call_that_is_cut_off_forbids_an_all_clear() {
    let case = Case::empty();
    case.write("cut", LOG.replace(", bytesize: 256) -> CUDA_SUCCESS", ""));
    assert_has!(
        case.cutape(&["check", "cut"]).exits(2).stderr,
        "line 5",
        "cut off"
    );
}

#[test]
fn the_ranks_in_one_log_are_processes_of_their_own() {
    let case = Case::empty();
    for [first, second] in [["[rank0]: ", "[rank1]: "], ["0: ", "1: "]] {
        let both = LOG
            .lines()
            .map(|line| format!("{second}{line}\n{first}{line}\n"));
        case.write("job", both.collect::<String>());
        let summaries = case.json(&["summary", "job"]);
        assert_eq!(column(&summaries, "rank"), [0, 1]);
        assert_eq!(column(&summaries, "calls"), [5, 5]);
        // As one process, it would free its memory twice.
        case.cutape(&["check", "job"]).exits(0);
    }
}

#[test]
fn each_log_of_a_folder_is_a_run() {
    let case = Case::empty();
    case.shell("mkdir -p d/app d/app_2 d/app_10 d/app_11")
        .exits(0);
    for (name, calls) in [("app", 1), ("app_2", 2), ("app_10", 3), ("app_11", 0)] {
        let text = "cuInit(Flags: 0) -> CUDA_SUCCESS\n".repeat(calls);
        case.write(&format!("d/{name}/log.txt"), text);
    }
    case.shell("touch -d 2020-01-01 d/*/log.txt").exits(0);
    assert_eq!(
        column(&case.json(&["summary", "d", "--all-runs"]), "calls"),
        [1, 2, 3]
    );
    assert_eq!(only(case.json(&["summary", "d"]))["process"], "app_10");
    assert_has!(
        case.cutape(&["summary", "d"]).stderr,
        "3 runs",
        "app_11/log.txt holds no call"
    );
    case.shell("touch d/app/log.txt && tar -cf d.tar d && python3 -m zipfile -c d.zip d")
        .exits(0);
    for path in ["d", "d.tar", "d.zip"] {
        assert_eq!(only(case.json(&["summary", path]))["process"], "app");
    }
}

#[test]
fn a_failed_call_of_another_library_is_a_failure() {
    let case = Case::empty();
    let log = "{CONTEXT_LOCAL_STORAGE_INTERFACE_V0301}::get(key: 0x1) -> CUDA_ERROR_INVALID_HANDLE\n\
        cudnnGetVersion() -> 90100\n\
        cudnnCreate(handle: 0x10) -> CUDNN_STATUS_SUCCESS\n\
        cudnnBackendExecute(handle: 0x10) -> CUDNN_STATUS_BAD_PARAM\n\
        ncclGroupEnd() -> ncclSystemError\n\
        cudnnDestroy(handle: 0x10) -> CUDNN_STATUS_SUC";
    case.write("bad", log);
    let failed = case.json(&["show", "bad", "--failed"]);
    assert_eq!(
        column(&failed, "function")[1..],
        ["cudnnBackendExecute", "ncclGroupEnd"]
    );
    assert_eq!(
        column(&failed, "status")[1..],
        ["CUDNN_STATUS_BAD_PARAM", "ncclSystemError"]
    );
    assert_eq!(only(case.json(&["summary", "bad"]))["failed"], 3);
    let verdict = only(json_lines(
        &case.cutape(&["why", "bad", "--json"]).exits(1).stdout,
    ));
    assert_eq!(
        [&verdict["kind"], &verdict["function"]],
        ["failed-call", "cudnnBackendExecute"]
    );
    assert_eq!(verdict["status"], "CUDNN_STATUS_BAD_PARAM");
    case.write("good", log.replace("BAD_PARAM", "SUCCESS"));
    assert_has!(
        case.cutape(&["diff", "good", "bad"]).exits(1).stdout,
        "CUDNN_STATUS_BAD_PARAM"
    );
}

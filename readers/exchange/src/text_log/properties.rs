//! However a log is dressed up it gives the same calls, and no text makes the parser panic.

use super::entries::{Counted, Entries, Entry};
use super::{Log, frame, import, lines};
use fastrand::Rng;

fn entry(function: &str, arguments: &str, status: &str, remarks: &[&str]) -> Entry {
    Entry {
        function: function.into(),
        arguments: arguments.into(),
        status: status.into(),
        remarks: remarks.iter().map(|remark| remark.to_string()).collect(),
    }
}

fn random_call(random: &mut Rng) -> Entry {
    let address = format!("{:#x}", random.u64(..) >> random.u32(..60));
    let kernel = format!("_Z{}", "name".repeat(random.usize(1..60)));
    let status = ["CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY", "UNKNOWN"][random.usize(..3)];
    let library = ["CUBLAS_STATUS_SUCCESS", "CUBLAS_STATUS_NOT_SUPPORTED"][random.usize(..2)];
    match random.u8(..7) {
        0 => entry("cuCtxSynchronize", "", status, &[]),
        1 => {
            let arguments = format!("hfunc: {address}, hmod: {address}, name: \"{kernel}\"");
            entry("cuModuleGetFunction", &arguments, status, &[])
        }
        2 => {
            let arguments = format!(
                "f: {address}, gridDimX: 1, gridDimY: 1, gridDimZ: 1, hStream: {address}, kernelParams: {address}, extra: NULL"
            );
            let remarks = [
                &format!("kernel {kernel} in module 1"),
                "arguments: 0x1, <24 bytes>",
            ];
            entry("cuLaunchKernel", &arguments, status, &remarks)
        }
        3 => {
            let remarks = [
                "Saved module to module_0001_01.ptx",
                "a remark of a later tracer",
            ];
            entry(
                "cuModuleLoad",
                &format!("module: {address}, fname: \"a(1).ptx\""),
                status,
                &remarks,
            )
        }
        4 => entry(
            "cublasLtMatmul",
            &format!("handle: {address}, algo: {{ data: [0, 0] }}"),
            library,
            &[],
        ),
        5 => entry(
            "{CUDART_INTERFACE}::2",
            &format!("result: {address}"),
            status,
            &[],
        ),
        _ => entry("cuMemFree_v2", &format!("dptr: {address}"), status, &[]),
    }
}

/// A run whose first call is long enough to show at which width its lines are wrapped.
fn random_calls(random: &mut Rng) -> Vec<Entry> {
    let first = entry(
        "cuModuleLoad",
        &format!("fname: \"{}\"", "a".repeat(300)),
        "CUDA_SUCCESS",
        &[],
    );
    let rest = (0..20).map(|_| random_call(random));
    [first].into_iter().chain(rest).collect()
}

fn clean_lines(calls: &[Entry]) -> Vec<String> {
    let of_call = |call: &Entry| {
        let line = format!("{}({}) -> {}", call.function, call.arguments, call.status);
        let remarks = call.remarks.iter().map(|remark| format!("    {remark}"));
        [line].into_iter().chain(remarks).collect::<Vec<_>>()
    };
    calls.iter().flat_map(of_call).collect()
}

fn prefixed(lines: Vec<String>, random: &mut Rng) -> Vec<String> {
    let prefixes = [
        "",
        "> > ",
        "    ",
        "[ZLUDA_TRACE] ",
        "[rank3]: ",
        "[default0]:",
        "web-1  | ",
        "(Worker pid=77) ",
        "[12:00:#] main(a.py:1) ",
        "# ",
    ];
    let prefix = prefixes[random.usize(..prefixes.len())];
    let with_prefix = |(index, line)| {
        format!(
            "{}{line}",
            prefix.replace('#', &format!("{:03}", index % 1000))
        )
    };
    (0..).zip(lines).map(with_prefix).collect()
}

fn wrapped(lines: Vec<String>, width: usize) -> Vec<String> {
    let pieces = lines.iter().flat_map(|line| line.as_bytes().chunks(width));
    pieces
        .map(|piece| String::from_utf8_lossy(piece).into_owned())
        .collect()
}

fn saved(lines: &[String], random: &mut Rng) -> Vec<u8> {
    let (before, after) = [
        ("", ""),
        ("\x1b[1;31m", "\x1b[0m\x1b[K"),
        ("^[[32m", "^[[0m"),
    ][random.usize(..3)];
    let end = ["\n", "\r\n", "\r", "\n\n"][random.usize(..4)];
    let text: String = lines
        .iter()
        .map(|line| format!("{before}{line}{after}{end}"))
        .collect();
    let marked = format!("\u{feff}{text}");
    match random.u8(..4) {
        0 => text.into_bytes(),
        1 => marked.into_bytes(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

/// The calls, and the lines that hold a part of one.
fn read(file: &[u8]) -> (Vec<Entry>, Counted) {
    let mut entries = Entries::default();
    for line in lines::of(file).map(Result::unwrap) {
        entries.push(&line, frame::find(&line.text));
    }
    (entries.take_rest(), entries.broken)
}

#[test]
fn prefixes_colours_encodings_and_wrapping_change_no_call() {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let calls = random_calls(&mut random);
        let (lines, width) = (clean_lines(&calls), random.usize(60..160));
        let lines = match seed % 3 {
            0 => prefixed(lines, &mut random),
            1 => prefixed(wrapped(lines, width), &mut random),
            _ => wrapped(prefixed(lines, &mut random), width),
        };
        let (found, broken) = read(&saved(&lines, &mut random));
        for (found, call) in found.iter().zip(&calls) {
            assert_eq!(found, call, "seed {seed}:\n{}", lines.join("\n"));
        }
        assert_eq!((found.len(), broken.lines), (calls.len(), 0), "seed {seed}");
    }
}

#[test]
fn a_call_that_is_cut_off_is_counted_as_broken() {
    let text = "cuInit(Flags: 0) -> CUDA_SUCCESS\ncuMemAlloc_v2(dptr: 0x1\ncuInit(Flags: 0) -> CUDA_SUCCESS\n";
    let (calls, broken) = read(text.as_bytes());
    assert_eq!((calls.len(), broken), (2, Counted { lines: 1, first: 2 }));
}

#[test]
fn a_damaged_log_gives_a_trace_or_an_error() {
    let pieces = [
        "(",
        ")",
        "{",
        "}::",
        "[",
        "]",
        ", ",
        ": ",
        "\"",
        "\\",
        " -> ",
        "\x1b[",
        "é",
        "\n",
        "\r",
        "\0",
        "cu",
        "[rank1]: ",
        "99999999999",
    ];
    let mut traces = 0;
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let lines = clean_lines(&random_calls(&mut random));
        let mut text = prefixed(lines, &mut random).join("\n").into_bytes();
        for _ in 0..random.usize(..200) {
            let at = random.usize(..text.len());
            let end = text.len().min(at + random.usize(..4));
            text.splice(at..end, pieces[random.usize(..pieces.len())].bytes());
        }
        let folder = tempfile::tempdir().unwrap();
        let log = Log {
            file: folder.path().join("log"),
            owns_folder: false,
        };
        std::fs::write(&log.file, text).unwrap();
        if import(&log, 0, folder.path()).is_ok() {
            assert!(trace_format::read::is_trace(folder.path()), "seed {seed}");
            traces += 1;
        }
    }
    assert!(traces > 100, "only {traces}");
}

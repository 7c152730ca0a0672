//! Reads any bytes as a trace's `calls.bin`, with every reader.
//!
//! The input stands for the blocks. Those of the traces in `tests/samples`, from byte 4096 on, are good seeds.

#![no_main]

use analysis::listing::{self, Options};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use trace_format::block::PAGE;
use trace_format::read::Process;
use trace_format::{CALLS_FILE, CATALOG_FILE, META_FILE};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../samples/trace-v1/launches");

/// A process's folder, and the header of its file of calls.
static SCRATCH: LazyLock<(PathBuf, Vec<u8>)> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("cutape-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    for name in [META_FILE, CATALOG_FILE] {
        std::fs::copy(Path::new(SAMPLE).join(name), folder.join(name)).unwrap();
    }
    let mut header = std::fs::read(Path::new(SAMPLE).join(CALLS_FILE)).unwrap();
    header.truncate(PAGE);
    // With no stated length the file is never cut off, so the readers withhold nothing.
    header[8 * trace_format::block::FileHeader::LENGTH..][..8].fill(0);
    (folder, header)
});

libfuzzer_sys::fuzz_target!(|blocks: &[u8]| {
    let (folder, header) = &*SCRATCH;
    std::fs::write(folder.join(CALLS_FILE), [header, blocks].concat()).unwrap();
    let processes = [Process::open(folder).expect("the header is whole")];
    let calls = analysis::summary::summarise(&processes, |_| {})[0].calls;
    analysis::check::check(&processes, true, |_| {});
    for json in [false, true] {
        let options = Options {
            json,
            ..Options::default()
        };
        let mut out = Vec::new();
        listing::write(&processes, &options, &mut out).unwrap();
        let text = String::from_utf8(out).expect("a listing is text");
        assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
        let lines = text.lines().filter(|line| !line.starts_with("    "));
        assert_eq!(lines.count() as u64, calls, "each call is one line");
    }
});

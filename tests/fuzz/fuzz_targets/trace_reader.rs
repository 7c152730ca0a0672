//! Reads any bytes as the files of one process, with every reader.
//!
//! The input holds the [`FILES`] in their order, with [`SEPARATOR`] between them. The last is one
//! checkpoint, not compressed. Binary files may lack their last zeros.

#![no_main]

mod readers;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;
use trace_format::block::PAGE;
use trace_format::read::{Runs, Trace};
use trace_format::{CALLS_FILE, CATALOG_FILE, META_FILE};

const FILES: [&str; 6] = [
    META_FILE,
    CATALOG_FILE,
    CALLS_FILE,
    "marks.bin",
    "images.bin",
    "allocations.zst",
];
const SEPARATOR: &[u8] = b"\n====\n";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("cutape-fuzz-{}", std::process::id()));
    fs::create_dir_all(&folder).unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    for name in FILES {
        let end = memchr::memmem::find(rest, SEPARATOR).unwrap_or(rest.len());
        let (bytes, path) = (&rest[..end], FOLDER.join(name));
        rest = rest.get(end + SEPARATOR.len()..).unwrap_or_default();
        match name {
            "allocations.zst" => fs::write(&path, zstd::bulk::compress(bytes, 1).unwrap()),
            _ => fs::write(&path, bytes),
        }
        .unwrap();
        let length = match name {
            CALLS_FILE => 1 << 20,
            "marks.bin" => bytes.len().next_multiple_of(PAGE),
            _ => continue,
        };
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(length as u64).unwrap();
    }
    if let Ok(trace) = Trace::open(&FOLDER, Runs::Newest) {
        readers::read(&trace);
    }
});

//! Opens any bytes as a file that a user was sent: an archive or a text log.

#![no_main]

mod readers;

use exchange::packed;
use trace_format::read::Runs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("cutape-fuzz-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    if let Ok(trace) = packed::open(&path, Runs::Newest, &mut Vec::new()) {
        readers::read(&trace);
    }
    packed::remove_all();
});

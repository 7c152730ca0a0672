//! Reads any bytes as what `--replayable` attaches to a call.

#![no_main]

use trace_format::replayable::items;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(both) = items(bytes) {
        for item in both.iter().flatten() {
            let mut written = Vec::new();
            item.write(&mut written);
            assert!(items(&written).is_some(), "what was read can be read again");
        }
    }
});

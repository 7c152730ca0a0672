//! Feeds any bytes to the reader of core dumps.

#![no_main]

use analysis::core_dump::Dump;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(dump) = Dump::parse(bytes) {
        let arguments = dump.launch.and_then(|launch| launch.arguments);
        assert!(arguments.is_none_or(|arguments| arguments.len() <= bytes.len()));
        assert!(
            dump.frames
                .last()
                .is_none_or(|frame| frame.function.is_some() || frame.inlined)
        );
    }
});

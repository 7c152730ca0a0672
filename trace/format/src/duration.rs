//! Spans of time as people read them.

/// Appends a span with one decimal, such as `12.4 ms`, or in whole nanoseconds, such as `310 ns`.
pub fn write(out: &mut Vec<u8>, ns: u64) {
    let mut number = itoa::Buffer::new();
    let (tenths, unit) = match ns {
        ..1_000 => {
            out.extend_from_slice(number.format(ns).as_bytes());
            return out.extend_from_slice(b" ns");
        }
        1_000..1_000_000 => (ns / 100, " µs"),
        1_000_000..1_000_000_000 => (ns / 100_000, " ms"),
        _ => (ns / 100_000_000, " s"),
    };
    out.extend_from_slice(number.format(tenths / 10).as_bytes());
    out.extend([b'.', b'0' + (tenths % 10) as u8]);
    out.extend_from_slice(unit.as_bytes());
}

/// [`write()`] as a string.
pub fn format(ns: u64) -> String {
    let mut out = Vec::new();
    write(&mut out, ns);
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations() {
        let shown = [999, 1_000, 12_499_999, 61_500_000_000].map(super::format);
        assert_eq!(shown, ["999 ns", "1.0 µs", "12.4 ms", "61.5 s"]);
    }
}

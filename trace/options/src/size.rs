//! Byte counts as people type and read them.

/// A text that [`parse`] cannot read.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a size such as 512K, 64M or 2G")]
pub struct NotASize(String);

/// Reads `4096`, `64K`, `1.5GiB` or `10MB`. All units are powers of 1024.
pub fn parse(text: &str) -> Result<u64, NotASize> {
    let text = text.trim();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    shift
        .zip(digits.trim().parse::<f64>().ok())
        .map(|(shift, number)| number * (1u64 << shift) as f64)
        .filter(|bytes| (0.0..1e18).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| NotASize(text.to_owned()))
}

/// Writes a count in the largest unit that keeps it above 1.
pub fn format(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        assert_eq!(parse("4096"), Ok(4096));
        assert_eq!(parse(" 1.5 GiB"), Ok(3 << 29));
        assert_eq!(parse("64k"), Ok(65536));
        for wrong in ["", "M", "-1", "1X", "nan", "1e30", "1é"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
        assert_eq!(format(1023), "1023 B");
        assert_eq!(format(3 << 19), "1.5 MiB");
    }
}

//! The colours of a call's text.

/// The escape sequences that start each colour. All are empty when there is none.
#[derive(Default)]
pub struct Palette {
    pub(crate) name: String,
    pub(crate) faint: String,
    pub(crate) bad: String,
}

impl Palette {
    /// Colours for functions and kernels, for detail, and for failures.
    pub fn new(name: anstyle::Style, faint: anstyle::Style, bad: anstyle::Style) -> Self {
        Self {
            name: name.to_string(),
            faint: faint.to_string(),
            bad: bad.to_string(),
        }
    }
}

#[inline]
pub(crate) fn coloured(out: &mut Vec<u8>, colour: &str, write: impl FnOnce(&mut Vec<u8>)) {
    if colour.is_empty() {
        return write(out);
    }
    out.extend_from_slice(colour.as_bytes());
    write(out);
    out.extend_from_slice(b"\x1b[0m");
}

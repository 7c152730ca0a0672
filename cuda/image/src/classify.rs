//! Tells the kinds of image apart by their first bytes.

use crate::fatbin;

pub(crate) const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
pub(crate) const WINDOWS_MAGIC: [u8; 2] = *b"MZ";
/// `e_machine` of a cubin, little-endian, and its offset in the file.
const CUDA_MACHINE: [u8; 2] = [190, 0];
const MACHINE_AT: usize = 18;
/// How many bytes [`classify`] looks at.
pub(crate) const WINDOW: usize = 256;

/// What a whole image is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ImageKind {
    /// Text. The driver takes any text for PTX, so it need not be valid.
    Ptx,
    /// An ELF file for a GPU.
    Cubin,
    /// One fatbin, or several back to back.
    Fatbin,
    /// Any other ELF file, or a Windows executable or DLL.
    HostBinary,
    /// A static library.
    Archive,
    /// None of these.
    Unknown,
}

impl ImageKind {
    /// The file extension for an image of this kind, without a dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::HostBinary => "o",
            Self::Archive => "a",
            Self::Unknown => "bin",
        }
    }
}

/// Says what kind of image begins with `bytes`. Only the first 256 bytes count.
pub fn classify(bytes: &[u8]) -> ImageKind {
    let bytes = bytes.get(..WINDOW).unwrap_or(bytes);
    if bytes.starts_with(&fatbin::MAGIC) {
        ImageKind::Fatbin
    } else if bytes.starts_with(&ELF_MAGIC) {
        match bytes.get(MACHINE_AT..MACHINE_AT + 2) {
            Some(machine) if machine == CUDA_MACHINE => ImageKind::Cubin,
            _ => ImageKind::HostBinary,
        }
    } else if bytes.starts_with(&WINDOWS_MAGIC) && !is_text(bytes) {
        ImageKind::HostBinary
    } else if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") {
        ImageKind::Archive
    } else if opens_like_ptx(bytes) || is_text(bytes) {
        ImageKind::Ptx
    } else {
        ImageKind::Unknown
    }
}

/// A comment may hold any bytes, so these openings settle it.
fn opens_like_ptx(bytes: &[u8]) -> bool {
    let text = bytes.trim_ascii_start();
    text.starts_with(b"//") || text.starts_with(b"/*") || text.starts_with(b".version")
}

fn is_text(bytes: &[u8]) -> bool {
    let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else {
        return false;
    };
    let text = &bytes[..=last];
    let is_utf8 = match std::str::from_utf8(text) {
        Ok(_) => true,
        // The window may end inside a character.
        Err(error) => error.error_len().is_none() && text.len() == WINDOW,
    };
    is_utf8
        && text
            .iter()
            .all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

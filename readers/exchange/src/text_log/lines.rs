//! Cuts a file into lines of plain text, as a terminal would have shown them.

use crate::text_log::limits::LINE_BYTES;
use encoding_rs_io::DecodeReaderBytes;
use regex::Regex;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

/// A terminal's control sequences, and colours whose escape character was lost or spelled out.
static CONTROLS: LazyLock<Regex> = LazyLock::new(|| {
    let sequences = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)|\x1b\(B";
    let spelled = r"(\^\[|␛|←|\x{fffd}|#033|\\(033|x1b|u001b|e))?\[[0-9;]+m";
    Regex::new(&format!("{sequences}|{spelled}")).expect("the pattern is valid")
});

/// One line, without its end.
pub struct Line {
    /// Counts from 1.
    pub number: u64,
    /// At most its first [`LINE_BYTES`].
    pub text: String,
}

/// The lines that are not blank. A carriage return ends one too, since progress bars use it.
pub fn of(file: impl Read) -> impl Iterator<Item = io::Result<Line>> {
    let mut input = BufReader::new(DecodeReaderBytes::new(file));
    let (mut next_number, mut bytes) = (1, Vec::new());
    let mut next = move || loop {
        let number = next_number;
        let end = read_line(&mut input, &mut bytes)?;
        next_number += u64::from(end == Some(b'\n'));
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if text.contains(['\x1b', '[']) {
            text = CONTROLS.replace_all(&text, "").into_owned();
        }
        if !text.is_ascii() {
            // Web pages and mail keep indentation as spaces that do not break.
            text = text.replace('\u{a0}', " ").replace('\u{feff}', "");
        }
        if !text.trim().is_empty() {
            return Ok(Some(Line { number, text }));
        } else if end.is_none() {
            return Ok(None);
        }
    };
    std::iter::from_fn(move || next().transpose())
}

/// Gives the byte that ended the line, or nothing at the end of the input.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u8>> {
    line.clear();
    loop {
        let bytes = input.fill_buf()?;
        let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
        let end = bytes.get(length).copied();
        line.extend_from_slice(&bytes[..length.min(LINE_BYTES - line.len())]);
        input.consume(length + usize::from(end.is_some()));
        if end.is_some() || length == 0 {
            return Ok(end);
        }
    }
}

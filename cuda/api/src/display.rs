//! Formats the arguments of any call, as text or as JSON.

use crate::schema::{Names, Shape};
use crate::text::{decimal, hex, hex_bytes, quoted};
use crate::{Call, Status, Value};

/// Appends what is known about an address, after it.
pub type Describe<'a> = &'a dyn Fn(&mut Vec<u8>, u64);

/// How to write values.
#[derive(Clone, Copy, Default)]
pub struct Style<'a> {
    /// JSON instead of text.
    pub json: bool,
    /// Called after each host or device address in text.
    pub describe_address: Option<Describe<'a>>,
}

impl Style<'_> {
    /// Plain text, as in `log.txt`.
    pub const TEXT: Self = Self {
        json: false,
        describe_address: None,
    };
    /// JSON.
    pub const JSON: Self = Self {
        json: true,
        describe_address: None,
    };

    /// Writes something that is a bare word in text and a string in JSON.
    #[inline]
    fn word(self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        if self.json {
            out.push(b'"');
        }
        write(out);
        if self.json {
            out.push(b'"');
        }
    }

    #[inline]
    fn either(self, out: &mut Vec<u8>, text: &str, json: &str) {
        match self.json {
            true => out.extend_from_slice(json.as_bytes()),
            false => out.extend_from_slice(text.as_bytes()),
        }
    }

    fn missing(self, out: &mut Vec<u8>) {
        self.either(out, "?", "null");
    }

    #[inline]
    fn fields<'v>(
        self,
        out: &mut Vec<u8>,
        fields: impl Iterator<Item = (&'static str, Value<'v>)>,
    ) {
        for (index, (name, value)) in fields.enumerate() {
            if index > 0 {
                self.either(out, ", ", ",");
            }
            self.word(out, |out| out.extend_from_slice(name.as_bytes()));
            self.either(out, ": ", ":");
            value.write(out, self);
        }
    }
}

/// Something recorded that can be written for people or programs. It never fails or panics.
pub trait CudaDisplay {
    /// Appends it to a line.
    fn write(&self, out: &mut Vec<u8>, style: Style);

    /// It as plain text.
    fn text(&self) -> String {
        let mut out = Vec::new();
        self.write(&mut out, Style::TEXT);
        String::from_utf8_lossy(&out).into_owned()
    }
}

/// The arguments alone: in text between brackets, in JSON as an object.
impl CudaDisplay for Call<'_> {
    fn write(&self, out: &mut Vec<u8>, style: Style) {
        style.either(out, "(", "{");
        style.fields(
            out,
            self.arguments()
                .filter(|(_, value)| !matches!(value.shape, Shape::Nothing)),
        );
        style.either(out, ")", "}");
    }
}

impl CudaDisplay for Status {
    #[inline]
    fn write(&self, out: &mut Vec<u8>, style: Style) {
        style.word(out, |out| match self.name() {
            Some(name) => out.extend_from_slice(name.as_bytes()),
            None => decimal(out, self.0),
        });
    }
}

impl CudaDisplay for Value<'_> {
    fn write(&self, out: &mut Vec<u8>, style: Style) {
        if self.is_list() {
            out.push(b'[');
            for (index, item) in self.items().enumerate() {
                if index > 0 {
                    style.either(out, ", ", ",");
                }
                item.write(out, style);
            }
            return out.push(b']');
        }
        match self.shape {
            Shape::Text => quoted(out, self.bytes()),
            Shape::Bytes(_) => style.word(out, |out| hex_bytes(out, self.bytes())),
            Shape::Uuid => style.word(out, |out| uuid(out, self.bytes())),
            Shape::Struct(_) | Shape::Choice(_) => match self.selected() {
                Some(("", value)) if !matches!(value.shape, Shape::Nothing) => {
                    value.write(out, style)
                }
                _ => {
                    out.push(b'{');
                    style.fields(out, self.fields());
                    out.push(b'}');
                }
            },
            Shape::Pointer(pointer) => match (self.resolved(), self.number()) {
                (Some(value), _) => value.write(out, style),
                (None, Some(0)) => style.either(out, "NULL", "\"0x0\""),
                (None, Some(address)) if pointer.before => style.word(out, |out| hex(out, address)),
                (None, _) => style.missing(out),
            },
            shape => match self.number() {
                Some(bits) => scalar(out, style, shape, bits),
                None => style.missing(out),
            },
        }
    }
}

#[inline]
fn scalar(out: &mut Vec<u8>, style: Style, shape: &Shape, bits: u64) {
    match *shape {
        Shape::Unsigned(_) => decimal(out, bits),
        Shape::Signed(size) => decimal(out, sign_extended(bits, size)),
        Shape::Float(size) => {
            let text = match size {
                4 => format!("{:?}", f32::from_bits(bits as u32)),
                _ => format!("{:?}", f64::from_bits(bits)),
            };
            let write = |out: &mut Vec<u8>| out.extend_from_slice(text.as_bytes());
            match text.ends_with(|last: char| last.is_ascii_digit()) {
                true => write(out),
                false => style.word(out, write),
            }
        }
        Shape::Named(size, names) => match names
            .of(bits as i64)
            .or_else(|| names.of(sign_extended(bits, size)))
        {
            Some(name) => style.word(out, |out| out.extend_from_slice(name.as_bytes())),
            None => decimal(out, bits),
        },
        Shape::Flags(_, names) => flags(out, style, names, bits),
        _ => {
            style.word(out, |out| hex(out, bits));
            if let (Shape::Address | Shape::Device(_), Some(describe)) =
                (shape, style.describe_address)
            {
                describe(out, bits);
            }
        }
    }
}

fn sign_extended(bits: u64, size: u8) -> i64 {
    let unused = 64 - 8 * u32::from(size);
    (bits << unused) as i64 >> unused
}

/// Some sets mix bits with small numbers, such as a comparison. So larger values are taken first.
fn flags(out: &mut Vec<u8>, style: Style, names: &Names, bits: u64) {
    let mut rest = bits;
    let mut found = [""; 64];
    let mut count = 0;
    for &(value, name) in names.0.iter().rev() {
        let value = value as u64;
        if rest & value == value && (value != 0 || bits == 0) {
            found[count] = name;
            count += 1;
            rest &= !value;
        }
    }
    if count == 0 {
        return decimal(out, bits);
    }
    style.word(out, |out| {
        for (index, name) in found[..count].iter().rev().enumerate() {
            out.extend_from_slice(if index > 0 { b" | " } else { b"" });
            out.extend_from_slice(name.as_bytes());
        }
        if rest != 0 {
            out.extend_from_slice(b" | ");
            hex(out, rest);
        }
    });
}

fn uuid(out: &mut Vec<u8>, bytes: &[u8]) {
    for (index, &byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        hex_bytes(out, &[byte]);
    }
}

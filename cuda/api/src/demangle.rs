//! Turns a kernel's symbol into the name that its author wrote.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use std::fmt::{self, Write};

/// Above the nesting of real template kernels.
const MAX_DEPTH: u32 = 256;
/// A short symbol can stand for an enormous name. One longer than this stays mangled.
const MAX_BYTES: usize = 64 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// The demangled name, or the symbol itself if it is not a C++ one.
pub fn demangle(symbol: &str) -> String {
    let demangled = || {
        let options = ParseOptions::default().recursion_limit(MAX_DEPTH);
        let parsed = Symbol::new_with_options(symbol, &options).ok()?;
        let mut name = Bounded(String::new());
        parsed
            .structured_demangle(
                &mut name,
                &DemangleOptions::new().recursion_limit(MAX_DEPTH),
            )
            .ok()?;
        Some(name.0)
    };
    symbol
        .starts_with("_Z")
        .then(demangled)
        .flatten()
        .unwrap_or_else(|| symbol.to_owned())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn agrees_with_cxxfilt() {
        assert_eq!(
            demangle("_Z4axpyPfPKffi"),
            "axpy(float*, float const*, float, int)"
        );
        // A C kernel's name can look like a mangled type.
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Z99short"), "_Z99short");
    }
}

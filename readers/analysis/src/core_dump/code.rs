//! A module as the dump holds it: a cubin in which the driver has filled in the GPU's addresses.

use super::{Error, limits, lines};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use serde::Serialize;

/// The bit of a symbol's `st_other` that marks a kernel.
const KERNEL: u8 = 0x10;

/// A place in GPU code. Its strings are not escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Frame {
    /// The function's symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The instruction's offset in the function, unless that was inlined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The source file, if the code has line information.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
}

impl Frame {
    /// Its file and line, such as `kernel.cu:9`.
    pub fn source(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }
}

pub struct Code<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, FileHeader64<LE>>,
    symbols: SymbolTable<'a, FileHeader64<LE>>,
}

/// A function's symbol and address.
pub struct Function {
    pub name: String,
    pub address: u64,
}

fn text_at(strings: &[u8], offset: u64) -> Option<String> {
    let rest = strings.get(usize::try_from(offset).ok()?..)?;
    let text = std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(limits::NAME_BYTES)]);
    Some(text.ok()?.to_string_lossy().into_owned())
}

impl<'a> Code<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let parse = || {
            // `FileHeader::parse` would insist on ELF's own version number, which cubins may replace.
            let (header, _) = object::from_bytes::<FileHeader64<LE>>(bytes).ok()?;
            let sections = header.sections(LE, bytes).ok()?;
            let symbols = sections.symbols(LE, bytes, SHT_SYMTAB).ok()?;
            Some(Self {
                bytes,
                sections,
                symbols,
            })
        };
        parse().ok_or(Error::Damaged("a module's code is no cubin"))
    }

    fn section(&self, name: &str) -> &'a [u8] {
        let section = self.sections.section_by_name(LE, name.as_bytes());
        (section.and_then(|(_, header)| header.data(LE, self.bytes).ok())).unwrap_or_default()
    }

    /// The smallest function that holds an address. A kernel's range takes in the functions that it calls.
    pub fn function_at(&self, address: u64) -> Option<Function> {
        self.function(
            self.holders(address)
                .min_by_key(|symbol| symbol.st_size(LE))?,
        )
    }

    pub fn kernel_at(&self, address: u64) -> Option<Function> {
        self.function(
            self.holders(address)
                .find(|symbol| symbol.st_other.0 & KERNEL != 0)?,
        )
    }

    /// A function that lazy loading has not put on the GPU has the address 0.
    fn holders(&self, address: u64) -> impl Iterator<Item = &'a Sym64<LE>> {
        self.symbols.iter().filter(move |symbol| {
            let start = symbol.st_value(LE);
            let holds = (start..start.saturating_add(symbol.st_size(LE))).contains(&address);
            symbol.st_type() == STT_FUNC && start != 0 && holds
        })
    }

    fn function(&self, symbol: &Sym64<LE>) -> Option<Function> {
        Some(Function {
            name: text_at(self.strings(), symbol.st_name(LE).into())?,
            address: symbol.st_value(LE),
        })
    }

    fn strings(&self) -> &'a [u8] {
        let header = self.sections.section(self.symbols.string_section());
        (header.and_then(|header| header.data(LE, self.bytes))).unwrap_or_default()
    }

    /// The frames at these addresses, innermost first. An address outside the module gives none.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Frame> {
        let names = self.section(".debug_str");
        let all_lines = lines::find(self.section(".debug_line"), addresses);
        let mut frames = Vec::new();
        for (address, lines) in addresses.iter().zip(all_lines) {
            let Some(function) = self.function_at(*address) else {
                continue;
            };
            // ptxas calls a kernel's own copy of a function `$kernel$function`.
            let own = function
                .name
                .strip_prefix('$')
                .and_then(|rest| rest.split_once('$'));
            let mut outermost = Frame {
                function: Some(own.map_or(&*function.name, |(_, name)| name).to_owned()),
                offset: Some(address - function.address),
                file: None,
                line: None,
                inlined: false,
            };
            for line in lines {
                let (file, number) = (Some(line.file), Some(line.line));
                match line.is_inlined {
                    false => (outermost.file, outermost.line) = (file, number),
                    true => frames.push(Frame {
                        function: line.name_at.and_then(|at| text_at(names, at)),
                        offset: None,
                        file,
                        line: number,
                        inlined: true,
                    }),
                }
            }
            frames.push(outermost);
        }
        frames.truncate(limits::FRAMES);
        frames
    }
}

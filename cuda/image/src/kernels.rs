//! Reads what a cubin defines: kernels with their parameters and register counts, and variables.

use crate::cubin::{Cubin, invalid};
use crate::memory::{array, field, tail};
use crate::{Error, nv_info};
use crate::{Member, MemberKind};
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym};
use ptx_parser::Parameter;
use std::collections::HashMap;
use trace_format::catalog::Param;

/// The bit of `st_other` that tells a kernel from a device function.
const SYMBOL_IS_ENTRY: u8 = 0x10;
const SECTION_INFO: u32 = 0x7000_0000;
const PARAM: u8 = 0x17;
/// Replaces [`PARAM`] once a kernel's parameters pass about 4 KiB.
const WIDE_PARAM: u8 = 0x45;
const REGISTER_COUNT: u8 = 0x2f;
/// The other constant banks hold parameters and the compiler's own tables.
const VARIABLE_SECTIONS: [&[u8]; 3] = [b".nv.global\0", b".nv.global.init\0", b".nv.constant3\0"];

/// A kernel's signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The symbol, still mangled. It may hold any characters.
    pub name: String,
    /// In the order of declaration.
    pub params: Vec<Param>,
    /// Registers a thread, if the cubin says.
    pub registers: Option<u32>,
}

impl Member<'_> {
    /// The symbol and the parameters of each kernel in a cubin or in PTX. A damaged member has none.
    pub fn kernel_params(&self) -> Vec<(String, Vec<Param>)> {
        match (self.kind, self.contents()) {
            (MemberKind::Elf, Ok(cubin)) => {
                let all = kernels(&cubin).into_iter().flatten();
                all.map(|kernel| (kernel.name, kernel.params)).collect()
            }
            (MemberKind::Ptx, Ok(text)) => {
                let place = |&Parameter { offset, size, .. }: &Parameter| Param { offset, size };
                let all = ptx_parser::kernel_signatures(&text).into_iter();
                all.map(|kernel| (kernel.name, kernel.params.iter().map(place).collect()))
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Lists the kernels that a cubin defines, in the order of its symbol table.
pub fn kernels(cubin: &[u8]) -> Result<Vec<Kernel>, Error> {
    let mut budget = Budget(cubin.len().saturating_mul(4));
    let cubin = Cubin::parse(cubin)?;
    let (symbols, names) = symbol_table(&cubin)?;
    let registers = register_counts(cubin.data_by_name(".nv.info")?)?;

    let mut infos = HashMap::new();
    for section in cubin
        .sections
        .iter()
        .filter(|s| s.sh_type(LE).0 == SECTION_INFO)
    {
        let name = budget.string(cubin.section_names, section.sh_name(LE))?;
        if let Some(function) = name.strip_prefix(b".nv.info.") {
            infos.insert(function, section);
        }
    }

    let mut kernels = Vec::new();
    for (index, symbol) in (0_u32..)
        .zip(symbols)
        .filter(|(_, symbol)| is_kernel(symbol))
    {
        let name = budget.string(names, symbol.st_name(LE))?;
        let info = infos
            .get(name)
            .map_or(Ok(&[][..]), |section| cubin.data(section))?;
        budget.spend(info.len())?;
        kernels.push(Kernel {
            name: String::from_utf8_lossy(name).into_owned(),
            params: params(info)?,
            registers: registers.get(&index).copied(),
        });
    }
    Ok(kernels)
}

/// Lists the names of a cubin's `__device__`, `__constant__` and `__managed__` variables.
pub fn variables(cubin: &[u8]) -> Result<Vec<String>, Error> {
    let mut budget = Budget(cubin.len().saturating_mul(4));
    let cubin = Cubin::parse(cubin)?;
    let (symbols, names) = symbol_table(&cubin)?;
    let is_variable = |symbol: &&Sym64<LE>| {
        let section = cubin.sections.get(usize::from(symbol.st_shndx(LE).0));
        let section = section.map(|section| tail(cubin.section_names, section.sh_name(LE).into()));
        symbol.st_size(LE) > 0
            && VARIABLE_SECTIONS
                .iter()
                .any(|name| section.is_some_and(|s| s.starts_with(name)))
    };
    let name = |symbol: &Sym64<LE>| {
        Ok(String::from_utf8_lossy(budget.string(names, symbol.st_name(LE))?).into_owned())
    };
    symbols.iter().filter(is_variable).map(name).collect()
}

/// The symbols, and the strings that hold their names.
fn symbol_table<'a>(cubin: &Cubin<'a>) -> Result<(&'a [Sym64<LE>], &'a [u8]), Error> {
    let Some(table) = cubin
        .sections
        .iter()
        .find(|s| s.sh_type(LE) == elf::SHT_SYMTAB)
    else {
        return Ok((&[], &[]));
    };
    let symbols = object::slice_from_all_bytes::<Sym64<LE>>(cubin.data(table)?)
        .map_err(|()| invalid("its symbol table ends inside a symbol"))?;
    let names = cubin.sections.get(table.sh_link(LE) as usize);
    let names = cubin.data(names.ok_or_else(|| invalid("its symbol names are missing"))?)?;
    Ok((symbols, names))
}

fn is_kernel(symbol: &Sym64<LE>) -> bool {
    symbol.st_type() == elf::STT_FUNC
        && symbol.st_other().0 & SYMBOL_IS_ENTRY != 0
        && !symbol.is_undefined(LE)
}

/// Register counts by symbol index.
fn register_counts(info: &[u8]) -> Result<HashMap<u32, u32>, Error> {
    let mut counts = HashMap::new();
    for record in nv_info::records(info) {
        let record = record?;
        if record.attribute == REGISTER_COUNT {
            let word = |at| array(record.value, at, "a register count").map(u32::from_le_bytes);
            counts.insert(word(0)?, word(4)?);
        }
    }
    Ok(counts)
}

fn params(info: &[u8]) -> Result<Vec<Param>, Error> {
    let mut params = Vec::new();
    for record in nv_info::records(info) {
        let record = record?;
        if !matches!(record.attribute, PARAM | WIDE_PARAM) {
            continue;
        }
        let value = array(record.value, 0, "a parameter record")?;
        let ordinal = u16::from_le_bytes(field::<4, 2, 12>(&value));
        let offset = u16::from_le_bytes(field::<6, 2, 12>(&value)).into();
        let word = u32::from_le_bytes(field::<8, 4, 12>(&value));
        let size = if record.attribute == PARAM {
            word >> 18
        } else {
            word & 0xffff
        };
        params.push((usize::from(ordinal), Param { offset, size }));
    }
    params.sort_by_key(|&(ordinal, _)| ordinal);
    // Callers index a launch's argument array with these, so a gap must not shift the rest.
    if params
        .iter()
        .enumerate()
        .any(|(index, &(ordinal, _))| index != ordinal)
    {
        return Err(invalid(
            "a kernel's parameters are not numbered 0, 1, 2 and so on",
        ));
    }
    Ok(params.into_iter().map(|(_, param)| param).collect())
}

/// Bytes left to look at. Symbols that share one long name or section would otherwise cost
/// quadratic time and memory.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.ok_or_else(|| invalid("its names or sections overlap"))?;
        Ok(())
    }

    fn string<'a>(&mut self, table: &'a [u8], offset: u32) -> Result<&'a [u8], Error> {
        let rest = tail(table, offset.into());
        let size = memchr::memchr(0, rest).ok_or_else(|| invalid("a name has no end"))?;
        self.spend(size)?;
        Ok(&rest[..size])
    }
}

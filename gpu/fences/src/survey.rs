//! What a kernel's PTX holds: its fences, its accesses, and what to do about each instruction.

use crate::calls::Calls;
use crate::names::declarations;
use crate::reader::Reader;
use crate::sites::{Access, Fence, Hook, Uses};
use crate::{Error, limits};
use ptx_parser::Severity;
use ptx_parser::ast::{Declaration, FunctionKind, Linkage, Module, Space, StatementKind};
use std::collections::{HashMap, HashSet};

/// A kernel in its module.
pub struct Survey<'a> {
    /// In the order of the PTX.
    pub fences: Vec<Fence>,
    pub(crate) accesses: Vec<Access>,
    pub(crate) module: Module<'a>,
    pub(crate) kernel: String,
    /// By the start of the statement.
    pub(crate) hooks: HashMap<u32, Hook>,
    pub(crate) kept: HashSet<String>,
    /// The functions that have no body here, and so keep their parameters.
    pub(crate) imported: HashSet<String>,
    pub(crate) uses: Uses,
    pub(crate) has_unbounded_calls: bool,
    pub(crate) globals: Vec<String>,
    pub(crate) constant_bytes: u64,
    pub(crate) version: (u32, u32),
    pub(crate) target: u32,
    has_wide_addresses: bool,
}

impl<'a> Survey<'a> {
    /// Reads the kernel of this name, and the functions that it can call.
    pub fn new(ptx: &'a str, kernel: &str) -> Result<Self, Error> {
        let (module, diagnostics) = ptx_parser::parse(ptx);
        if let Some(first) = diagnostics.iter().find(|d| d.severity == Severity::Error) {
            return Err(Error::Syntax(first.line, first.message.clone()));
        }
        let (mut version, mut target, mut is_wide) = ((0, 0), 0, false);
        let number = |text: &str| {
            text.trim_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .ok()
        };
        for statement in &module.statements {
            match &statement.kind {
                StatementKind::Version(text) => {
                    let (major, minor) = text.split_once('.').unwrap_or_default();
                    version = number(major).zip(number(minor)).unwrap_or_default();
                }
                StatementKind::Target(names) => {
                    target = names.iter().find_map(|name| number(name)).unwrap_or(0);
                }
                StatementKind::AddressSize(size) => is_wide = *size == *"64",
                _ => {}
            }
        }
        let calls = Calls::new(&module, kernel);
        if calls
            .defined
            .get(kernel)
            .is_none_or(|f| f.kind != FunctionKind::Kernel)
        {
            return Err(Error::NoKernel);
        }
        let mut reader = Reader::new(&module, &calls);
        reader.module(&module);
        let Reader {
            fences,
            accesses,
            hooks,
            uses,
            ..
        } = reader;
        let in_space = |space| declarations(&module.statements).filter(move |d| d.space == space);
        let globals = in_space(Space::Global)
            .filter(|d| d.linkage != Some(Linkage::Extern) && !d.ty.is_opaque())
            .flat_map(|d| d.variables.iter().map(|variable| variable.name.to_string()));
        let imported = calls
            .declared
            .iter()
            .filter(|name| !calls.defined.contains_key(*name));
        Ok(Self {
            fences,
            accesses,
            hooks,
            uses,
            kernel: kernel.into(),
            kept: calls.kept.iter().map(ToString::to_string).collect(),
            imported: imported.map(ToString::to_string).collect(),
            has_unbounded_calls: calls.is_unbounded,
            globals: globals.collect(),
            constant_bytes: in_space(Space::Const)
                .map(bytes)
                .fold(0, u64::saturating_add),
            version,
            target,
            has_wide_addresses: is_wide,
            module,
        })
    }

    /// Whether the kernel can be instrumented.
    pub fn check_limits(&self) -> Result<(), Error> {
        match self.accesses.len() {
            _ if !self.has_wide_addresses || self.target < 32 => Err(Error::TooOld),
            count if count > limits::ACCESSES => Err(Error::TooManyAccesses(count)),
            _ => Ok(()),
        }
    }

    /// The access with this number. They count from 1.
    pub fn access(&self, number: u32) -> Option<&Access> {
        self.accesses.get((number as usize).checked_sub(1)?)
    }
}

/// An array of unstated length counts as huge.
fn bytes(declaration: &Declaration) -> u64 {
    let element = u64::from(declaration.ty.bits() / 8 * u32::from(declaration.vector.unwrap_or(1)));
    let each = declaration.variables.iter().map(|variable| {
        let lengths = variable
            .dimensions
            .iter()
            .map(|length| length.unwrap_or(u64::MAX));
        lengths
            .fold(element, u64::saturating_mul)
            .saturating_add(16)
    });
    each.fold(0, u64::saturating_add)
}

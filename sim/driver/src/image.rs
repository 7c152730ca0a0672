//! Reads the kernels and globals of an image. Globals are known only from PTX.

use crate::arguments::In;
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_IMAGE, INVALID_PTX, INVALID_VALUE};
use crate::jit_log::JitLog;
use cuda_image::{MemberKind, Memory};
use ptx_parser::Severity;
use ptx_parser::ast::{Space, StatementKind};
use std::collections::BTreeMap;
use std::ffi::CString;

pub const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
pub const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub const FATBIN_HEADER: usize = 16;

#[derive(Default)]
pub struct Contents {
    /// The offset and size of each kernel's parameters.
    pub kernels: BTreeMap<CString, Vec<(usize, usize)>>,
    /// The size of each global.
    pub globals: BTreeMap<CString, usize>,
}

/// Like a real driver, this one trusts the sizes that an image states.
struct Trusted;

impl Memory for Trusted {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: only `at` uses this, on an image that the Driver API requires to be whole, and
        // `locate` stays within its pages.
        unsafe {
            into.as_mut_ptr()
                .copy_from(address as *const u8, into.len())
        };
        true
    }
}

/// The image at a bare pointer. Of a wrapper, that is its linked fatbin.
pub fn at(data: &In<u8>) -> Status<&[u8]> {
    require(!data.as_ptr().is_null(), INVALID_VALUE)?;
    let located = cuda_image::locate(&Trusted, data.as_ptr() as u64);
    require(located.problem.is_none(), INVALID_IMAGE)?;
    let range = located.ranges.first().ok_or(INVALID_IMAGE)?;
    // SAFETY: the range is the caller's image, which outlives the call.
    Ok(unsafe {
        std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
    })
}

/// What all the members of `image` define, whatever their architecture.
pub fn contents(image: &[u8], log: &JitLog) -> Status<Contents> {
    let found = cuda_image::members(image);
    require(
        found.problems.is_empty() && !found.members.is_empty(),
        INVALID_IMAGE,
    )?;
    let mut contents = Contents::default();
    for member in found.members {
        let bytes = member.contents().map_err(|_| INVALID_IMAGE)?;
        match member.kind {
            MemberKind::Ptx => contents.add_ptx(&bytes, log)?,
            MemberKind::Elf => contents.add_cubin(&bytes)?,
            MemberKind::LtoIr | MemberKind::Unknown(_) => {}
        }
    }
    Ok(contents)
}

fn symbol(name: &str) -> Status<CString> {
    CString::new(name).map_err(|_| INVALID_IMAGE)
}

impl Contents {
    fn add_cubin(&mut self, cubin: &[u8]) -> Status {
        for kernel in cuda_image::kernels(cubin).map_err(|_| INVALID_IMAGE)? {
            let params = kernel
                .params
                .iter()
                .map(|p| (p.offset as usize, p.size as usize));
            self.kernels.insert(symbol(&kernel.name)?, params.collect());
        }
        Ok(())
    }

    fn add_ptx(&mut self, text: &[u8], log: &JitLog) -> Status {
        let findings = ptx_parser::check(text);
        if let Some(error) = findings
            .iter()
            .find(|finding| finding.severity == Severity::Error)
        {
            log.write(&format!(
                "simulated JIT, line {}: {}",
                error.line, error.message
            ));
            return Err(INVALID_PTX);
        }
        for kernel in ptx_parser::kernel_signatures(text) {
            let params = kernel
                .params
                .iter()
                .map(|p| (p.offset as usize, p.size as usize));
            self.kernels.insert(symbol(&kernel.name)?, params.collect());
        }
        let source = ptx_parser::decode(text);
        for statement in ptx_parser::parse(&source).0.statements {
            if let StatementKind::Declaration(declaration) = statement.kind
                && matches!(declaration.space, Space::Global | Space::Const)
            {
                for variable in &declaration.variables {
                    let lengths = variable.dimensions.iter().map(|length| length.unwrap_or(0));
                    let size = lengths.fold(declaration.element_size(), u64::saturating_mul);
                    self.globals.insert(symbol(&variable.name)?, size as usize);
                }
            }
        }
        Ok(())
    }
}

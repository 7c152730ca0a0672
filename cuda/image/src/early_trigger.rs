//! Finds the instruction by which a kernel lets its programmatic dependents start before it ends.

use crate::cubin::Cubin;
use crate::{Member, MemberKind};
use object::LittleEndian as LE;
use object::elf::SHF_EXECINSTR;

const IN_PTX: &[u8] = b"griddepcontrol.launch_dependents";
/// What `ptxas` makes of it from sm_90 on: the low 12 bits of an instruction of 16 bytes.
const OPCODE: u16 = 0x82d;

impl Member<'_> {
    /// Whether any of its code has that instruction. Nothing if the code cannot be read.
    pub fn triggers_dependents(&self) -> Option<bool> {
        let contents = self.contents().ok()?;
        match self.kind {
            MemberKind::Ptx => Some(memchr::memmem::find(&contents, IN_PTX).is_some()),
            MemberKind::Elf => in_cubin(&Cubin::parse(&contents).ok()?),
            MemberKind::LtoIr | MemberKind::Unknown(_) => None,
        }
    }
}

fn in_cubin(cubin: &Cubin) -> Option<bool> {
    let is_trigger = |code: &[u8; 16]| u16::from_le_bytes([code[0], code[1]]) & 0xfff == OPCODE;
    for section in cubin.sections {
        if section.sh_flags.get(LE).0 & SHF_EXECINSTR.0 != 0 {
            let (instructions, _) = cubin.data(section).ok()?.as_chunks();
            if instructions.iter().any(is_trigger) {
                return Some(true);
            }
        }
    }
    Some(false)
}

//! Walks the native stack by the unwind tables, so that it needs no frame pointers.

use crate::os::loader::{each, segments};
use crate::os::{lock, processor};
use foldhash::HashMap;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule};
use gimli::{UnwindContext, UnwindSection};
use libc::dl_phdr_info;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

/// With more return addresses than this, the rules are learned again.
const RULES: usize = 1 << 16;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

/// Innermost first. The system's unwinder follows any frame, but reads the tables anew for each.
pub fn return_addresses(most: usize) -> Vec<usize> {
    const GO_ON: c_int = 0;
    const END_OF_STACK: c_int = 5;
    unsafe extern "C" fn step(context: *mut c_void, data: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its own context, and the vector that it was given below.
        let (address, found) = unsafe { (_Unwind_GetIP(context), &mut *data.cast::<Vec<usize>>()) };
        if address == 0 || found.len() == found.capacity() {
            return END_OF_STACK;
        }
        found.push(address);
        GO_ON
    }
    let mut found = Vec::<usize>::with_capacity(most);
    // SAFETY: the vector outlives the walk.
    unsafe { _Unwind_Backtrace(step, (&raw mut found).cast()) };
    found
}

/// How to get from a frame to its caller's. The offsets of saved words count from that one's stack pointer.
#[derive(Clone, Copy)]
struct Rule {
    /// The caller's stack pointer is this far from the frame pointer, or else from the stack pointer.
    distance: isize,
    is_from_frame_pointer: bool,
    /// The outermost frame has none.
    return_address: Option<isize>,
    /// Without one, it is still in its register.
    frame_pointer: Option<isize>,
}

/// Gives what [`return_addresses`] gives, and keeps the rule of each address that it has met.
#[derive(Default)]
pub struct Walker(Mutex<HashMap<usize, Option<Rule>>>);

impl Walker {
    /// For when a library has been unloaded.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    pub fn return_addresses(&self, most: usize) -> Vec<usize> {
        self.walk(most).unwrap_or_else(|| return_addresses(most))
    }

    /// Gives nothing if a frame has no plain rule, as that of a signal or of generated code.
    #[inline(never)]
    fn walk(&self, most: usize) -> Option<Vec<usize>> {
        let mut found = Vec::with_capacity(most);
        let mut rules = lock(&self.0);
        let [mut address, mut stack, mut frame] = processor::frame();
        while address != 0 && found.len() < most {
            found.push(address);
            let rule = match rules.get(&address) {
                Some(&rule) => rule,
                None => {
                    // A thread that has the loader's lock may be waiting for ours.
                    drop(rules);
                    // A call may be the last instruction of its function.
                    let rule = rule_at(address - 1);
                    rules = lock(&self.0);
                    if rules.len() >= RULES {
                        rules.clear();
                    }
                    *rules.entry(address).or_insert(rule)
                }
            }?;
            let Some(return_address) = rule.return_address else {
                break;
            };
            let base = if rule.is_from_frame_pointer {
                frame
            } else {
                stack
            };
            stack = base.wrapping_add_signed(rule.distance);
            // SAFETY: the tables say that a live frame has saved a word there, as an exception would find it.
            let saved = |offset| unsafe {
                (stack.wrapping_add_signed(offset) as *const usize).read_volatile()
            };
            (address, frame) = (
                saved(return_address),
                rule.frame_pointer.map_or(frame, saved),
            );
        }
        Some(found)
    }
}

#[cold]
fn rule_at(address: usize) -> Option<Rule> {
    let mut rule = None;
    each(&mut |info| {
        let holds = segments(info, libc::PT_LOAD).any(|segment| segment.contains(&address));
        if holds {
            rule = rule_in(info, address as u64);
        }
        !holds
    });
    rule
}

fn rule_in(info: &dl_phdr_info, address: u64) -> Option<Rule> {
    let rest_of_segment = |start: usize| {
        let segment = segments(info, libc::PT_LOAD).find(|segment| segment.contains(&start))?;
        // SAFETY: the segment stays mapped while the loader's list is being walked.
        Some(unsafe { std::slice::from_raw_parts(start as *const u8, segment.end - start) })
    };
    let index = segments(info, libc::PT_GNU_EH_FRAME).next()?.start;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index as u64);
    let index = EhFrameHdr::new(rest_of_segment(index)?, NativeEndian);
    let index = index.parse(&bases, size_of::<usize>() as u8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut tables = EhFrame::new(rest_of_segment(start as usize)?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        tables.set_vendor(gimli::Vendor::AArch64);
    }
    let function =
        (index.table()?).fde_for_address(&tables, &bases, address, EhFrame::cie_from_offset);
    let function = function.ok().filter(|one| !one.is_signal_trampoline())?;
    let mut context = UnwindContext::new();
    let row = function
        .unwind_info_for_address(&tables, &bases, &mut context, address)
        .ok()?;
    let [return_address, stack, frame] = processor::FRAME_REGISTERS.map(Register);
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return None;
    };
    ([stack, frame].contains(&register) && row.register(stack).is_none()).then_some(())?;
    Some(Rule {
        distance: offset as isize,
        is_from_frame_pointer: register == frame,
        return_address: match row.register(return_address)? {
            RegisterRule::Offset(offset) => Some(offset as isize),
            RegisterRule::Undefined => None,
            _ => return None,
        },
        frame_pointer: match row.register(frame) {
            Some(RegisterRule::Offset(offset)) => Some(offset as isize),
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => None,
            _ => return None,
        },
    })
}

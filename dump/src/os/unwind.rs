//! Walks the native stack by the unwind tables, so that it needs no frame pointers.

use crate::os::loader::{each, segments};
use crate::os::trails::{Trail, Trails};
use crate::os::{lock, processor, stack::on_own_stack};
use foldhash::HashMap;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule};
use gimli::{Operation, UnwindContext, UnwindExpression, UnwindSection};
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

/// Where the caller's stack pointer is, by a distance.
#[derive(Clone, Copy)]
enum Base {
    StackPointer,
    FramePointer,
    /// The frame has realigned its stack. The pointer lies at that distance from the frame pointer,
    /// and so does the saved frame pointer at its own.
    Saved,
}

/// How to get from a frame to its caller's. The offsets of saved words count from that one's stack pointer.
#[derive(Clone, Copy)]
struct Rule {
    base: Base,
    distance: i32,
    /// The outermost frame has none.
    return_address: Option<i16>,
    /// Without one, it is still in its register.
    frame_pointer: Option<i16>,
}

/// A return address that has been met.
#[derive(Clone, Copy)]
struct Site {
    address: usize,
    rule: Option<Rule>,
    /// The site that came next, last time. Trying that first saves most look-ups.
    caller: u32,
}

#[derive(Default)]
struct Sites {
    /// In the order in which they were met, so that a stack's lie together.
    all: Vec<Site>,
    by_address: HashMap<usize, u32>,
    trails: Trails,
    /// The loader's counts, for which all this holds.
    changes: [u64; 2],
}

/// Finds what [`return_addresses`] gives. It keeps the rule of each address that it has met, and the
/// trail of each stack.
#[derive(Default)]
pub struct Walker(Mutex<Sites>);

impl Walker {
    /// The id of the caller's stack, which `name` gives for up to `most` return addresses.
    ///
    /// `changes` are the loader's counts. Calls with the same `hint` should often have the same stack.
    #[inline(never)]
    #[unsafe(link_section = "cutape_glances")]
    pub fn id(
        &self,
        (changes, hint): ([u64; 2], u64),
        most: usize,
        name: &dyn Fn(Vec<usize>) -> Option<u32>,
    ) -> Option<u32> {
        let start @ [_, stack, frame] = processor::frame();
        let mut sites = lock(&self.0);
        if sites.changes != changes {
            *sites = Sites::default();
            sites.changes = changes;
        }
        // SAFETY: each trail began at this place, and no library has gone since.
        if let Some(id) = unsafe { sites.trails.find((stack, hint), frame) } {
            return Some(id);
        }
        drop(sites);
        let mut trail = Trail::default();
        let Some(addresses) = self.walk(start, most, &mut trail) else {
            return name(on_own_stack(|| return_addresses(most)));
        };
        let id = name(addresses)?;
        lock(&self.0).trails.add((stack, hint), trail, id);
        Some(id)
    }

    /// Gives nothing if a frame has no plain rule, as that of a signal or of generated code.
    #[inline(never)]
    fn walk(&self, start: [usize; 3], most: usize, trail: &mut Trail) -> Option<Vec<usize>> {
        let mut found = Vec::with_capacity(most);
        let mut sites = lock(&self.0);
        let [mut address, mut stack, mut frame] = start;
        // Where the frame pointer was saved. Most functions keep other things in its register.
        let mut frame_at = None;
        let mut last = 0;
        while address != 0 && found.len() < most {
            found.push(address);
            let mut index = sites.all.get(last).map_or(0, |site| site.caller as usize);
            if sites
                .all
                .get(index)
                .is_none_or(|site| site.address != address)
            {
                if !sites.by_address.contains_key(&address) {
                    // A thread that has the loader's lock may be waiting for ours.
                    drop(sites);
                    // A call may be the last instruction of its function.
                    let rule = on_own_stack(|| rule_at(address - 1));
                    sites = lock(&self.0);
                    sites.add(address, rule);
                }
                index = sites.by_address[&address] as usize;
                if let Some(site) = sites.all.get_mut(last) {
                    site.caller = index as u32;
                }
            }
            last = index;
            let rule = sites.all[index].rule?;
            let Some(return_address) = rule.return_address else {
                break;
            };
            // SAFETY: the tables say that a live frame has saved a word there, as an exception would find it.
            let saved = |at: usize| unsafe { (at as *const usize).read_volatile() };
            let from = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
            if !matches!(rule.base, Base::StackPointer) {
                trail.depend_on_frame(frame_at, frame);
            }
            let base;
            (stack, base) = match rule.base {
                Base::StackPointer => [from(stack, rule.distance); 2].into(),
                Base::FramePointer => [from(frame, rule.distance); 2].into(),
                Base::Saved => (trail.read(from(frame, rule.distance), saved), frame),
            };
            address = trail.read(from(stack, return_address.into()), saved);
            if let Some(offset) = rule.frame_pointer {
                frame = saved(*frame_at.insert(from(base, offset.into())));
            }
        }
        Some(found)
    }
}

impl Sites {
    #[cold]
    fn add(&mut self, address: usize, rule: Option<Rule>) {
        if self.all.len() >= RULES {
            self.all.clear();
            self.by_address.clear();
        }
        self.by_address.insert(address, self.all.len() as u32);
        let caller = 0;
        self.all.push(Site {
            address,
            rule,
            caller,
        });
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
    // The distance from the frame pointer that an expression starts with, if the rest is as given.
    let from_frame = |expression: &UnwindExpression<usize>, is_read: bool| {
        let mut steps = (expression.get(&tables).ok()?).operations(function.cie().encoding());
        let Operation::RegisterOffset {
            register, offset, ..
        } = steps.next().ok()??
        else {
            return None;
        };
        let reads = is_read && matches!(steps.next().ok()?, Some(Operation::Deref { size: 8, .. }));
        (register == frame && reads == is_read && steps.next().ok()?.is_none()).then_some(offset)
    };
    let (base, distance) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } if register == stack => {
            (Base::StackPointer, offset)
        }
        CfaRule::RegisterAndOffset { register, offset } if register == frame => {
            (Base::FramePointer, offset)
        }
        CfaRule::Expression(expression) => (Base::Saved, from_frame(&expression, true)?),
        CfaRule::RegisterAndOffset { .. } => return None,
    };
    row.register(stack).is_none().then_some(())?;
    Some(Rule {
        base,
        distance: distance.try_into().ok()?,
        return_address: match row.register(return_address)? {
            RegisterRule::Offset(offset) => Some(offset.try_into().ok()?),
            RegisterRule::Undefined => None,
            _ => return None,
        },
        frame_pointer: match (row.register(frame), base) {
            (Some(RegisterRule::Expression(place)), Base::Saved) => {
                Some(from_frame(&place, false)?.try_into().ok()?)
            }
            (_, Base::Saved) => return None,
            (Some(RegisterRule::Offset(offset)), _) => Some(offset.try_into().ok()?),
            (None | Some(RegisterRule::SameValue | RegisterRule::Undefined), _) => None,
            _ => return None,
        },
    })
}

//! Decides whether a scan can read some memory without a fault.
//!
//! A struct can hold an old pointer, to another device's memory or to memory that is being freed.

use crate::track::driver::Real;
use cuda_driver::{DriverApi, output};
use cuda_types::{CUmemLocationType, CUpointer_attribute};
use std::collections::HashMap;
use std::ops::Range;
use trace_model::{Allocation, MemoryKind, Model};

/// With more answers than this, all are forgotten.
const MOST_ANSWERS: usize = 1 << 16;

#[derive(Default)]
pub struct Reach {
    /// Whether a context can read an allocation, by the context and the allocation's id.
    answers: HashMap<(u64, u64), bool>,
    /// The id and address of each allocation whose end or change of access has begun.
    closing: Vec<(u64, u64)>,
}

/// The allocations that follow each other from the start of a range, until its end or a gap.
fn under(model: &Model, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
    let find = |address| {
        Some(model.find(address)?.0).filter(|one| (one.address..one.end()).contains(&address))
    };
    std::iter::successors(find(range.start), move |one| {
        (one.end() < range.end).then(|| find(one.end()))?
    })
}

/// Asks the driver whether the current context, which is on this device, can read an allocation.
pub fn ask(allocation: &Allocation, device: i32) -> bool {
    use MemoryKind::*;
    let address = allocation.address;
    let attribute = |which| {
        // SAFETY: the only pointer is the output, and these attributes take at most 8 bytes.
        output(|value: *mut u64| unsafe {
            Real.cuPointerGetAttribute(value.cast(), which, address)
        })
    };
    let is_mapped_here =
        || attribute(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER) == Ok(address);
    let is_own = || {
        let ordinal = attribute(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        ordinal.is_ok_and(|ordinal| ordinal as i32 == device)
    };
    match allocation.kind {
        Pinned | Registered | Managed => is_mapped_here(),
        Plain | Pitched | Async | Pooled => is_own() && is_mapped_here(),
        Mapped => {
            let location = [
                CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE.0,
                device as u32,
            ];
            // SAFETY: a `CUmemLocation` is its type and an ordinal, and the other pointer is the output.
            let access = output(|flags| unsafe {
                Real.cuMemGetAccess(flags, location.as_ptr().cast(), address)
            });
            allocation.is_owned() && access.is_ok_and(|flags| flags != 0)
        }
        // These can end without a call that names them.
        Ipc | External | Graphics | Graph | Global | Array => false,
    }
}

impl Reach {
    /// Whether a context can read a range. Allocations that it must be [asked](ask) about go to `unknown`.
    pub fn allows(
        &self,
        model: &Model,
        context: u64,
        range: Range<u64>,
        unknown: &mut Vec<Allocation>,
    ) -> bool {
        let (mut end, mut is_allowed) = (range.start, true);
        for allocation in under(model, range.clone()) {
            let answer = self.answers.get(&(context, allocation.id));
            if answer.is_none() && unknown.last().is_none_or(|last| last.id != allocation.id) {
                unknown.push(allocation.clone());
            }
            is_allowed &=
                answer == Some(&true) && !self.closing.iter().any(|one| one.0 == allocation.id);
            end = allocation.end();
        }
        is_allowed && end >= range.end
    }

    pub fn learn(&mut self, context: u64, answers: impl Iterator<Item = (u64, bool)>) {
        if self.answers.len() > MOST_ANSWERS {
            self.answers.clear();
        }
        self.answers
            .extend(answers.map(|(id, answer)| ((context, id), answer)));
    }

    /// Keeps new scans out of the allocations under a range, and gives the addresses of those.
    pub fn close(&mut self, model: &Model, range: Range<u64>) -> Range<u64> {
        let is_live =
            |&(id, address): &(u64, u64)| model.find(address).is_some_and(|found| found.0.id == id);
        self.closing.retain(is_live);
        let mut whole = range.clone();
        for allocation in under(model, range) {
            self.closing.push((allocation.id, allocation.address));
            whole = whole.start.min(allocation.address)..whole.end.max(allocation.end());
        }
        whole
    }

    /// Undoes [`Self::close`] for allocations that live on, perhaps with other access.
    pub fn reopen(&mut self, range: &Range<u64>) {
        self.closing.retain(|(_, address)| !range.contains(address));
        self.answers.clear();
    }
}

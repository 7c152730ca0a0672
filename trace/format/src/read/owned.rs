//! A call that outlives the reader's buffers.

use super::{RawCall, What};

/// A copy of a [`RawCall`], without its attachment.
pub struct OwnedCall {
    /// The same call, with all that it borrowed made empty.
    shell: RawCall<'static>,
    /// The call's body or name, and the return's body.
    bytes: [Vec<u8>; 2],
    remarks: Vec<String>,
}

#[inline(always)]
fn shell(raw: &RawCall) -> RawCall<'static> {
    let what = match raw.what {
        What::Known { outcome, .. } => What::Known {
            call: &[],
            outcome: outcome.map(|_| &[][..]),
        },
        What::NameOnly { .. } => What::NameOnly { name: &[] },
    };
    RawCall {
        what,
        remarks: &[],
        attachment: &[],
        ..*raw
    }
}

impl OwnedCall {
    /// Copies a call.
    pub fn new(raw: &RawCall) -> Self {
        let mut copy = Self {
            shell: shell(raw),
            bytes: Default::default(),
            remarks: Vec::new(),
        };
        copy.set(raw);
        copy
    }

    /// Copies another call into the same buffers.
    #[inline]
    pub fn set(&mut self, raw: &RawCall) {
        let parts = match raw.what {
            What::Known { call, outcome } => [call, outcome.unwrap_or_default()],
            What::NameOnly { name } => [name, &[]],
        };
        for (buffer, part) in self.bytes.iter_mut().zip(parts) {
            buffer.clear();
            buffer.extend_from_slice(part);
        }
        self.shell = shell(raw);
        if !(raw.remarks.is_empty() && self.remarks.is_empty()) {
            raw.remarks.clone_into(&mut self.remarks);
        }
    }

    /// The call as it was read.
    #[inline]
    pub fn raw(&self) -> RawCall<'_> {
        let [first, second] = &self.bytes;
        let what = match self.shell.what {
            What::Known { outcome, .. } => What::Known {
                call: first,
                outcome: outcome.map(|_| &second[..]),
            },
            What::NameOnly { .. } => What::NameOnly { name: first },
        };
        RawCall {
            what,
            remarks: &self.remarks,
            ..self.shell
        }
    }
}

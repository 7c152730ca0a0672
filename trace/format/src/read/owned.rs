//! A call that outlives the reader's buffers.

use super::{RawCall, What};

/// A copy of a [`RawCall`].
pub struct OwnedCall {
    /// The same call, with all that it borrowed made empty.
    shell: RawCall<'static>,
    /// The call's body or name, and the return's body.
    bytes: [Vec<u8>; 2],
    remarks: Vec<String>,
}

impl OwnedCall {
    /// Copies a call, into the buffers of an `old` one if that is given.
    #[inline]
    pub fn new(raw: &RawCall, old: Option<Self>) -> Self {
        let (what, parts) = match raw.what {
            What::Known { call, outcome } => {
                let empty = What::Known {
                    call: &[],
                    outcome: outcome.map(|_| &[][..]),
                };
                (empty, [call, outcome.unwrap_or_default()])
            }
            What::Blind { name } => (What::Blind { name: &[] }, [name, &[]]),
        };
        let mut bytes = old.map(|old| old.bytes).unwrap_or_default();
        for (buffer, part) in bytes.iter_mut().zip(parts) {
            part.clone_into(buffer);
        }
        Self {
            shell: RawCall {
                what,
                remarks: &[],
                ..*raw
            },
            bytes,
            remarks: raw.remarks.to_vec(),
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
            What::Blind { .. } => What::Blind { name: first },
        };
        RawCall {
            what,
            remarks: &self.remarks,
            ..self.shell
        }
    }
}

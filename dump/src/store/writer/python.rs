//! Writes the record that gives the open call its Python stack.

use crate::store::writer::{RESERVE, Writer};
use trace_format::python::StackId;
use trace_format::record::PYTHON;
use trace_format::varint::encoded;

const ID_BYTES: usize = 3;
/// With its tag, its time and its length.
const RECORD_BYTES: usize = 3 + ID_BYTES;
/// What is stored after the tag, in one piece.
const STORED_BYTES: usize = 8;

const _: () = assert!(StackId::BITS as usize <= 7 * ID_BYTES);

impl Writer {
    /// It never starts a block, which a fast path may not do: a full one gives of its reserve.
    #[inline(always)]
    pub fn python_stack(&mut self, id: StackId) {
        if self.room <= STORED_BYTES && self.reserve_left > RESERVE / 2 {
            self.reserve_left -= STORED_BYTES;
            self.room += STORED_BYTES;
        }
        let head = encoded(0, 1) | encoded(ID_BYTES as u64, 1) << 8;
        let rest = head | encoded(id.0.into(), ID_BYTES) << 16;
        if let Some(out) = self.free_bytes().get_mut(1..=STORED_BYTES) {
            out.copy_from_slice(&rest.to_le_bytes());
            // SAFETY: the record lies inside `room`, and so does the zero after it, which is an `END`.
            unsafe { self.commit(PYTHON, RECORD_BYTES) };
        }
    }
}

//! The private export table through which runtime 11 loads its modules.

use crate::arguments::{In, Out};
use crate::entry_point::{code, require};
use crate::errors::{INVALID_VALUE, NOT_SUPPORTED};
use crate::handles::Handle;
use crate::jit_log::JitLog;
use crate::{context, image, module};
use cuda_types::CUresult;

const RUNTIME_TABLE_ID: u128 = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9;

type LoadWrapper = extern "C" fn(Out<Handle>, In<u8>) -> CUresult;
type Unsupported = extern "C" fn() -> CUresult;

/// The comments give each slot's number.
#[repr(C)]
struct RuntimeTable {
    size: usize,                                                  // 0
    load_wrapper: LoadWrapper,                                    // 1
    primary_context: extern "C" fn(Out<Handle>, i32) -> CUresult, // 2
    unknown: [Unsupported; 3],                                    // 3 to 5
    load_wrapper_with_options: LoadWrapper,                       // 6
    also_unknown: Unsupported,                                    // 7
    load_fatbin: extern "C" fn(In<u8>, Out<Handle>) -> CUresult,  // 8
}

static RUNTIME_TABLE: RuntimeTable = RuntimeTable {
    size: size_of::<RuntimeTable>(),
    load_wrapper,
    primary_context,
    unknown: [unsupported; 3],
    load_wrapper_with_options: load_wrapper,
    also_unknown: unsupported,
    load_fatbin,
};

extern "C" fn load_wrapper(handle: Out<Handle>, data: In<u8>) -> CUresult {
    code(image::at(&data).and_then(|image| module::load_module(handle, image, JitLog::default())))
}

extern "C" fn load_fatbin(data: In<u8>, handle: Out<Handle>) -> CUresult {
    load_wrapper(handle, data)
}

extern "C" fn primary_context(handle: Out<Handle>, device: i32) -> CUresult {
    code(context::retain_primary(handle, device))
}

extern "C" fn unsupported() -> CUresult {
    NOT_SUPPORTED
}

entry_points! {
    fn [cuGetExportTable @ 3000] (table: Out<*const u8>, id: In<[u8; 16]>) {
        require(u128::from_be_bytes(id.get()?) == RUNTIME_TABLE_ID, INVALID_VALUE)?;
        table.set((&raw const RUNTIME_TABLE).cast())
    }
}

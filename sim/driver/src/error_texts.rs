//! The names and descriptions of errors.

use crate::arguments::Out;
use crate::entry_point::Status;
use crate::errors::INVALID_VALUE;
use cuda_types::CUresult;
use std::ffi::c_char;

macro_rules! descriptions {
    ($($name:ident: $text:literal,)*) => {
        &[$((CUresult::$name, [concat!(stringify!($name), "\0"), concat!($text, "\0")])),*]
    };
}

const DESCRIPTIONS: &[(CUresult, [&str; 2])] = descriptions! {
    CUDA_SUCCESS: "no error",
    CUDA_ERROR_INVALID_VALUE: "an argument is out of range",
    CUDA_ERROR_OUT_OF_MEMORY: "the device has no memory left",
    CUDA_ERROR_NOT_INITIALIZED: "cuInit has not been called",
    CUDA_ERROR_INVALID_DEVICE: "there is no such device",
    CUDA_ERROR_INVALID_IMAGE: "the image cannot be read",
    CUDA_ERROR_INVALID_CONTEXT: "there is no such context, or none is current",
    CUDA_ERROR_INVALID_PTX: "the PTX has errors",
    CUDA_ERROR_FILE_NOT_FOUND: "the file cannot be read",
    CUDA_ERROR_INVALID_HANDLE: "there is no such handle",
    CUDA_ERROR_ILLEGAL_STATE: "the object is in the wrong state for this call",
    CUDA_ERROR_NOT_FOUND: "there is no such name",
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: "the host memory is already registered",
    CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED: "the host memory is not registered",
    CUDA_ERROR_NOT_SUPPORTED: "the simulated driver cannot do this",
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: "this call cannot be made during a capture",
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: "an earlier call spoiled the capture",
    CUDA_ERROR_DEINITIALIZED: "the driver is shutting down",
    CUDA_ERROR_NO_DEVICE: "there is no device",
    CUDA_ERROR_NOT_READY: "the work is not finished",
    CUDA_ERROR_ILLEGAL_ADDRESS: "a kernel used a bad address",
    CUDA_ERROR_UNKNOWN: "the cause is unknown",
};

fn describe(error: CUresult, column: usize, text: Out<*const c_char>) -> Status {
    text.set(std::ptr::null())?;
    let row = DESCRIPTIONS.iter().find(|row| row.0 == error);
    text.set(row.ok_or(INVALID_VALUE)?.1[column].as_ptr().cast())
}

entry_points! {
    fn [cuGetErrorName @ 6000] (error: CUresult, text: Out<*const c_char>) {
        describe(error, 0, text)
    }
    fn [cuGetErrorString @ 6000] (error: CUresult, text: Out<*const c_char>) {
        describe(error, 1, text)
    }
}

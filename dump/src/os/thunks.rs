//! Machine code that stands in for functions whose signatures are unknown.
//!
//! A thunk calls a handler and then jumps to the real function, whose return goes straight to the
//! caller and is not seen.

pub const COUNT: usize = 4096;
/// The length of each.
pub const BYTES: usize = cuda_audit::THUNK_BYTES;

/// Defines `thunks`, the address of the first thunk, and `EXPORTS`, the names under which the first
/// few are exported. The handler takes a thunk's index and returns the address to go on to.
macro_rules! define {
    (handler: $handler:ident; $($index:literal $name:ident)*) => {
        const EXPORTS: &[&str] = &[$(stringify!($name)),*];
        const _: extern "C" fn(usize) -> usize = $handler;
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                $crate::os::processor::jump!(thunks + $index * $crate::os::thunks::BYTES)
            }
        )*

        #[unsafe(naked)]
        unsafe extern "C" fn thunks() {
            cuda_audit::row_of_thunks!($crate::os::thunks::COUNT, $handler)
        }
    };
}

pub(crate) use define;

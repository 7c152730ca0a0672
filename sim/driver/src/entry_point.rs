//! Declares exported functions, and lists them for `cuGetProcAddress`.

use cuda_types::CUresult;

/// What a driver function comes to.
pub type Status<T = ()> = Result<T, CUresult>;

/// One exported function.
pub struct EntryPoint {
    pub name: &'static str,
    /// The first CUDA version for which `cuGetProcAddress` gives this variant.
    pub since: i32,
    pub address: *const (),
}

/// Exports each body under every name in its list, and defines `ENTRY_POINTS`.
macro_rules! entry_points {
    ($(fn [$($name:ident @ $since:literal),+] $arguments:tt $body:block)*) => {
        $($(entry_points!(@export $name $arguments $body);)+)*

        pub const ENTRY_POINTS: &[$crate::entry_point::EntryPoint] = &[$($(
            $crate::entry_point::EntryPoint {
                name: stringify!($name),
                since: $since,
                address: $name as *const (),
            },
        )+)*];
    };
    (@export $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> cuda_types::CUresult {
            // The optimiser merges equal functions, but each name needs its own address.
            std::hint::black_box(stringify!($name).as_ptr());
            let body = move || -> $crate::entry_point::Status { $body };
            $crate::entry_point::code(body())
        }
    };
}

/// The status as C sees it.
pub fn code(status: Status) -> CUresult {
    status.err().unwrap_or(CUresult::CUDA_SUCCESS)
}

/// Fails with `error` unless `condition` holds.
pub fn require(condition: bool, error: CUresult) -> Status {
    if condition { Ok(()) } else { Err(error) }
}

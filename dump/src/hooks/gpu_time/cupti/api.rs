//! Finds CUPTI 12 or 13, and declares the little of it that we use. Both have these layouts.

use crate::os::imports::{self, Library};
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use trace_format::gpu_time::Timed;

/// How the names of its files start.
pub const LIBRARY: &str = "libcupti.so";
const VERSIONS: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

pub const DRIVER_DOMAIN: u32 = 1;
pub const FORCED: u32 = 1;

/// Takes the subscriber's own pointer, a domain, a function's id and the call.
pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, &CallbackData);
/// Gives an empty buffer, its size, and the most records that it may take.
pub type Requested = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
/// Takes two unused arguments, a buffer, its size, and how much of it is filled.
pub type Completed = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

#[repr(C)]
pub struct CallbackData {
    /// 0 as the call begins.
    pub site: u32,
    others: [usize; 7],
    pub correlation: u32,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Each gives 0 for success.
        #[expect(non_snake_case, reason = "they are CUPTI's names")]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl Api {
            pub fn of(library: &Library) -> Option<Self> {
                Some(Self {
                    $($name: {
                        let address = library.function(&CString::new(stringify!($name)).ok()?)?;
                        // SAFETY: the function of this name has that type.
                        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> u32>(address) }
                    },)*
                })
            }
        }
    };
}

functions! {
    cuptiSubscribe(*mut usize, Callback, *mut c_void);
    cuptiUnsubscribe(usize);
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiEnableCallback(u32, usize, u32, u32);
    cuptiActivityRegisterCallbacks(Requested, Completed);
    cuptiActivityEnable(u32);
    cuptiActivityDisable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8);
    cuptiGetTimestamp(*mut u64);
}

/// A kind of activity, and the offsets in its records of the device, the correlation and the node.
pub struct Kind(pub u32, Timed, [usize; 3]);

/// Kernels that may overlap, copies, memsets, and copies between devices.
pub const KINDS: [Kind; 4] = [
    Kind(10, Timed::Kernel, [40, 92, 144]),
    Kind(1, Timed::Transfer, [32, 44, 64]),
    Kind(2, Timed::Transfer, [32, 44, 64]),
    Kind(22, Timed::Transfer, [32, 60, 72]),
];
const START: usize = 16;
const END: usize = 24;
const KERNEL_NAME: usize = 104;

/// A piece of work that has ended.
pub struct Activity {
    pub timed: Timed,
    /// The number that its call was given.
    pub correlation: u32,
    pub device: u32,
    /// As [`trace_format::gpu_time::GpuTime`] has it.
    pub node: u32,
    /// On CUPTI's clock.
    pub start_ns: u64,
    pub duration_ns: u64,
    name: Option<NonNull<c_char>>,
}

impl Activity {
    /// # Safety
    /// It must be a record of CUPTI's, which lasts as long as the result.
    pub unsafe fn read(record: *const u8) -> Option<Self> {
        // SAFETY: each offset is that of a field of this type, in a record of its kind.
        unsafe {
            let half = |at| record.add(at).cast::<u32>().read_unaligned();
            let word = |at| record.add(at).cast::<u64>().read_unaligned();
            let &Kind(_, timed, [device, correlation, node]) =
                KINDS.iter().find(|kind| kind.0 == half(0))?;
            Some(Self {
                timed,
                correlation: half(correlation),
                device: half(device),
                // The upper half is the graph's number.
                node: half(node).wrapping_add((word(node) != 0).into()),
                // Work that had not ended at a forced flush has no times.
                start_ns: Some(word(START)).filter(|start| *start != 0)?,
                duration_ns: word(END).checked_sub(word(START))?,
                name: (timed == Timed::Kernel)
                    .then(|| NonNull::new(word(KERNEL_NAME) as *mut c_char))
                    .flatten(),
            })
        }
    }

    /// A kernel's symbol.
    pub fn name(&self) -> Option<&[u8]> {
        // SAFETY: CUPTI keeps it as a C string.
        Some(unsafe { CStr::from_ptr(self.name?.as_ptr()) }.to_bytes())
    }
}

/// The one that the program has loaded, else the one that is named, else the one that it would load.
pub fn load(named: Option<&Path>) -> Option<Library> {
    let load = |path: PathBuf| Library::load(&CString::new(path.into_os_string().into_vec()).ok()?);
    // Triton's profiler loads a copy of its own, and only the first copy to start can ever work.
    imports::path_of("libproton").is_none().then_some(())?;
    if imports::path_of(LIBRARY).is_some() {
        return VERSIONS.into_iter().find_map(Library::find);
    }
    if let Some(named) = named {
        return load(named.into());
    }
    let neighbours = ["libcudart.so", "libnvrtc.so", "libcublas.so"].map(imports::path_of);
    let folders = (neighbours.iter().flatten())
        .filter_map(|path| Path::new(OsStr::from_bytes(path.to_bytes())).parent())
        // Where CUDA 13, the wheels of CUDA 12 and its toolkit have it.
        .flat_map(|folder| {
            [".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"].map(|way| folder.join(way))
        });
    (folders.chain([PathBuf::new()]))
        .flat_map(|folder| VERSIONS.map(|file| folder.join(file)))
        .find_map(load)
}

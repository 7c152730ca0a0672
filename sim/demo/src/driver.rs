//! Opens `libcuda.so.1` at run time, so that building the demo needs no driver.

use cuda_types::*;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

macro_rules! driver {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The functions that the demo calls.
        #[allow(non_snake_case)]
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> CUresult,)*
        }

        impl Driver {
            pub fn open() -> Result<Self, String> {
                // SAFETY: the name is terminated.
                let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
                if library.is_null() {
                    // SAFETY: `dlerror` gives a string after a failed `dlopen`.
                    let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
                    return Err(cause.to_string_lossy().into_owned());
                }
                Ok(Self {$(
                    // SAFETY: the name is terminated, the signature is the header's, and a null
                    // address becomes `None`.
                    $name: unsafe {
                        let name = concat!(stringify!($name), "\0");
                        std::mem::transmute::<
                            *mut c_void,
                            Option<unsafe extern "C" fn($($argument),*) -> CUresult>,
                        >(libc::dlsym(library, name.as_ptr().cast()))
                    }
                    .ok_or(concat!("libcuda.so.1 has no ", stringify!($name)))?,
                )*})
            }
        }
    };
}

driver! {
    cuInit(u32);
    cuGetErrorName(CUresult, *mut *const c_char);
    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetName(*mut c_char, i32, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuCtxSynchronize();
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemcpyHtoD_v2(CUdeviceptr, *const c_void, usize);
    cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize);
    cuLaunchKernel(
        CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void
    );
}

impl Driver {
    pub fn error_name(&self, status: CUresult) -> String {
        let mut name = null();
        // SAFETY: the driver writes null or the address of a string that it keeps.
        unsafe {
            (self.cuGetErrorName)(status, &mut name);
            if name.is_null() {
                return format!("error {}", status.0);
            }
            CStr::from_ptr(name).to_string_lossy().into_owned()
        }
    }
}

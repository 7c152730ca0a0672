//! The program that `cutape demo` records: one good kernel, then PTX with a mistake in it.

mod driver;

use cuda_types::{CUdevice, CUresult};
use driver::Driver;
use std::ffi::{CStr, c_void};
use std::process::ExitCode;
use std::ptr::null_mut;

const AXPY: &str = concat!(include_str!("axpy.ptx"), "\0");
const MISSPELLED: &str = concat!(include_str!("misspelled.ptx"), "\0");
const LENGTH: usize = 1024;
const BLOCK: u32 = 256;
const FACTOR: f32 = 2.0;

/// Calls the driver, and returns early with a message if the call fails.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),*)) => {{
        // SAFETY: every pointer passed is null or to a live local of the size given beside it.
        let status = unsafe { ($driver.$name)($($argument),*) };
        if status != CUresult::CUDA_SUCCESS {
            return Err(format!("{} gave {}", stringify!($name), $driver.error_name(status)));
        }
    }};
}

fn device_name(cuda: &Driver, device: CUdevice) -> Result<String, String> {
    let mut name = [0u8; 128];
    call!(cuda.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device));
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    Ok(name.to_string_lossy().into_owned())
}

/// Gives `y` after launching `y += FACTOR * x`.
fn axpy(cuda: &Driver, x: &[f32; LENGTH], mut y: [f32; LENGTH]) -> Result<[f32; LENGTH], String> {
    let (mut module, mut kernel) = (null_mut(), null_mut());
    call!(cuda.cuModuleLoadData(&mut module, AXPY.as_ptr().cast()));
    call!(cuda.cuModuleGetFunction(&mut kernel, module, c"axpy".as_ptr()));

    let bytes = size_of_val(x);
    let (mut device_x, mut device_y) = (0, 0);
    call!(cuda.cuMemAlloc_v2(&mut device_x, bytes));
    call!(cuda.cuMemAlloc_v2(&mut device_y, bytes));
    call!(cuda.cuMemcpyHtoD_v2(device_x, x.as_ptr().cast(), bytes));
    call!(cuda.cuMemcpyHtoD_v2(device_y, y.as_ptr().cast(), bytes));

    let (mut n, mut a) = (LENGTH as u32, FACTOR);
    let mut arguments: [*mut c_void; 4] = [
        (&raw mut n).cast(),
        (&raw mut a).cast(),
        (&raw mut device_x).cast(),
        (&raw mut device_y).cast(),
    ];
    let (grid, stream, params) = (n.div_ceil(BLOCK), null_mut(), arguments.as_mut_ptr());
    call!(cuda.cuLaunchKernel(
        kernel,
        grid,
        1,
        1,
        BLOCK,
        1,
        1,
        0,
        stream,
        params,
        null_mut()
    ));
    call!(cuda.cuCtxSynchronize());
    call!(cuda.cuMemcpyDtoH_v2(y.as_mut_ptr().cast(), device_y, bytes));

    call!(cuda.cuMemFree_v2(device_x));
    call!(cuda.cuMemFree_v2(device_y));
    call!(cuda.cuModuleUnload(module));
    Ok(y)
}

fn load_misspelled(cuda: &Driver) -> Result<(), String> {
    let mut module = null_mut();
    call!(cuda.cuModuleLoadData(&mut module, MISSPELLED.as_ptr().cast()));
    call!(cuda.cuModuleUnload(module));
    Ok(())
}

fn run() -> Result<(), String> {
    let cuda = &Driver::open()?;
    let (mut device, mut context) = (0, null_mut());
    call!(cuda.cuInit(0));
    call!(cuda.cuDeviceGet(&mut device, 0));
    println!("Device: {}", device_name(cuda, device)?);
    call!(cuda.cuDevicePrimaryCtxRetain(&mut context, device));
    call!(cuda.cuCtxSetCurrent(context));

    let (x, before) = (std::array::from_fn(|i| i as f32), [1.0; LENGTH]);
    let after = axpy(cuda, &x, before)?;
    if after == x.map(|x| FACTOR * x + 1.0) {
        println!("Launched axpy: all {LENGTH} results are right.");
    } else if after == before {
        println!("Launched axpy: the driver took the launch but did not run the kernel.");
    } else {
        return Err("axpy gave wrong results".into());
    }

    match load_misspelled(cuda) {
        Err(failure) => println!("Loaded PTX with a misspelled instruction: {failure}."),
        Ok(()) => println!("Loaded PTX with a misspelled instruction: the driver accepted it."),
    }
    call!(cuda.cuDevicePrimaryCtxRelease_v2(device));
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("demo: {message}");
            ExitCode::FAILURE
        }
    }
}

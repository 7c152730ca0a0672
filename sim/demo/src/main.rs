//! The program that `cutape demo` records: one good kernel, then PTX with a mistake in it.

use cuda_driver::{CallError, Driver, DriverApi, output};
use cuda_types::{CUdevice, CUresult};
use std::error::Error;
use std::ffi::{CStr, c_void};
use std::process::ExitCode;
use std::ptr::null_mut;

const AXPY: &str = concat!(include_str!("axpy.ptx"), "\0");
const MISSPELLED: &str = concat!(include_str!("misspelled.ptx"), "\0");
const LENGTH: usize = 1024;
const BLOCK: u32 = 256;
const FACTOR: f32 = 2.0;

fn device_name(cuda: &Driver, device: CUdevice) -> Result<String, CallError> {
    let mut name = [0u8; 128];
    // SAFETY: the length is the array's.
    unsafe { cuda.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device) }?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    Ok(name.to_string_lossy().into_owned())
}

/// Asks the driver for the name of an error, as programs do.
fn describe(cuda: &Driver, failure: CallError) -> String {
    let status = failure.status().0;
    // SAFETY: the driver writes null or the address of a string that it keeps.
    let name = unsafe {
        let name = output(|name| cuda.cuGetErrorName(CUresult(status), name)).ok();
        name.filter(|name| !name.is_null())
            .map(|name| CStr::from_ptr(name).to_string_lossy())
    };
    let name = name.unwrap_or_else(|| format!("error {status}").into());
    format!("{} gave {name}", failure.function())
}

/// Gives `y` after launching `y += FACTOR * x`.
fn axpy(
    cuda: &Driver,
    x: &[f32; LENGTH],
    mut y: [f32; LENGTH],
) -> Result<[f32; LENGTH], CallError> {
    let bytes = size_of_val(x);
    // SAFETY: the texts end in a NUL, both arrays hold `bytes`, and the arguments are the kernel's four.
    unsafe {
        let module = output(|module| cuda.cuModuleLoadData(module, AXPY.as_ptr().cast()))?;
        let f = output(|kernel| cuda.cuModuleGetFunction(kernel, module, c"axpy".as_ptr()))?;

        let mut device_x = output(|address| cuda.cuMemAlloc_v2(address, bytes))?;
        let mut device_y = output(|address| cuda.cuMemAlloc_v2(address, bytes))?;
        cuda.cuMemcpyHtoD_v2(device_x, x.as_ptr().cast(), bytes)?;
        cuda.cuMemcpyHtoD_v2(device_y, y.as_ptr().cast(), bytes)?;

        let (mut n, mut a) = (LENGTH as u32, FACTOR);
        let mut arguments: [*mut c_void; 4] = [
            (&raw mut n).cast(),
            (&raw mut a).cast(),
            (&raw mut device_x).cast(),
            (&raw mut device_y).cast(),
        ];
        let (grid, stream, params) = (n.div_ceil(BLOCK), null_mut(), arguments.as_mut_ptr());
        cuda.cuLaunchKernel(f, grid, 1, 1, BLOCK, 1, 1, 0, stream, params, null_mut())?;
        cuda.cuCtxSynchronize()?;
        cuda.cuMemcpyDtoH_v2(y.as_mut_ptr().cast(), device_y, bytes)?;

        cuda.cuMemFree_v2(device_x)?;
        cuda.cuMemFree_v2(device_y)?;
        cuda.cuModuleUnload(module)?;
    }
    Ok(y)
}

fn load_misspelled(cuda: &Driver) -> Result<(), CallError> {
    // SAFETY: the text ends in a NUL.
    unsafe {
        let module = output(|module| cuda.cuModuleLoadData(module, MISSPELLED.as_ptr().cast()))?;
        cuda.cuModuleUnload(module)
    }
}

fn run(cuda: &Driver) -> Result<(), Box<dyn Error>> {
    // SAFETY: the only pointers are outputs, and the context is the driver's.
    let device = unsafe {
        cuda.cuInit(0)?;
        let device = output(|device| cuda.cuDeviceGet(device, 0))?;
        println!("Device: {}", device_name(cuda, device)?);
        let context = output(|context| cuda.cuDevicePrimaryCtxRetain(context, device))?;
        cuda.cuCtxSetCurrent(context)?;
        device
    };

    let (x, before) = (std::array::from_fn(|i| i as f32), [1.0; LENGTH]);
    let after = axpy(cuda, &x, before)?;
    if after == x.map(|x| FACTOR * x + 1.0) {
        println!("Launched axpy: all {LENGTH} results are right.");
    } else if after == before {
        println!("Launched axpy: the driver took the launch but did not run the kernel.");
    } else {
        return Err("axpy gave wrong results".into());
    }

    let outcome = match load_misspelled(cuda) {
        Err(failure) => describe(cuda, failure),
        Ok(()) => "the driver accepted it".into(),
    };
    println!("Loaded PTX with a misspelled instruction: {outcome}.");
    // SAFETY: the context was retained above.
    Ok(unsafe { cuda.cuDevicePrimaryCtxRelease_v2(device) }?)
}

fn main() -> ExitCode {
    let cuda = Driver::load_as_program().map_err(Into::into);
    match cuda.and_then(|cuda| run(&cuda)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("demo: {error}");
            ExitCode::FAILURE
        }
    }
}

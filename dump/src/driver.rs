//! The real driver's functions, by id.

use crate::hot::HOT;
use crate::shelter::Racy;
use cuda_api::{FUNCTIONS, Status};
use cuda_driver::{Driver, Error};
use cuda_types::CUresult;
use std::ffi::CString;
use std::sync::atomic::Ordering;

static DRIVER: Racy<Result<Driver, Error>> = Racy::new();

/// The driver, loaded on first use.
pub fn get() -> &'static Result<Driver, Error> {
    DRIVER.get_or_make(|| {
        let driver = Driver::load(crate::settings::get().driver.as_deref())?;
        let names = FUNCTIONS
            .iter()
            .map(|function| CString::new(function.name).unwrap_or_default());
        for (id, address) in (0..).zip(driver.symbols(names)) {
            address
                .into_iter()
                .for_each(|address| set_real(id, address));
        }
        Ok(driver)
    })
}

/// The driver, if it is loaded already.
pub fn loaded() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok()
}

/// The address of a real function, or 0 if the driver lacks it.
#[inline(always)]
pub fn real(id: u16) -> usize {
    HOT.real[usize::from(id)].load(Ordering::Relaxed)
}

pub fn set_real(id: u16, address: usize) {
    HOT.real[usize::from(id)].store(address, Ordering::Relaxed);
}

/// What a function returns that there is nothing to forward to.
#[cold]
#[inline(never)]
pub extern "C" fn missing() -> u32 {
    match loaded() {
        Some(_) => CUresult::CUDA_ERROR_NOT_SUPPORTED.0,
        _ => CUresult::CUDA_ERROR_NO_DEVICE.0,
    }
}

/// Makes a call of our own, which is not recorded.
///
/// # Safety
/// The function must take just these integers and pointers, and they must be valid for it.
pub unsafe fn ask<const N: usize>(id: u16, arguments: [u64; N]) -> Status {
    const { assert!(N <= 6) };
    let [a, b, c, d, e, f] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let asking = &crate::thread::local().asking;
    let was_asking = asking.replace(true);
    let status = Status(match real(id) {
        0 => missing(),
        // SAFETY: the first six such arguments travel in registers, and spare ones are ignored.
        address => unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u32>(
                address,
            )(a, b, c, d, e, f)
        },
    });
    asking.set(was_asking);
    status
}

/// Calls a function whose first argument is its one output.
///
/// # Safety
/// As for [`ask`], and the output must be a `T`.
pub unsafe fn ask_for<T: Default>(id: u16, inputs: [u64; 3]) -> Option<T> {
    let mut output = T::default();
    let [a, b, c] = inputs;
    // SAFETY: the caller vouches for the signature.
    (unsafe { ask(id, [&raw mut output as u64, a, b, c]) } == Status::SUCCESS).then_some(output)
}

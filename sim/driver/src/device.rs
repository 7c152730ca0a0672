//! Initialisation, and what the one device says about itself.

use crate::arguments::{Out, terminated};
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_DEVICE, INVALID_VALUE, NOT_INITIALIZED};
use cuda_types::CUdevice_attribute as Attribute;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const VERSION: i32 = 13000;
const NAME: &str = "Simulated GPU (runs no kernels)";
pub const TOTAL_MEMORY: usize = 16 << 30;
pub const COMPUTE_CAPABILITY: (i32, i32) = (9, 0);
pub const MAX_THREADS_PER_BLOCK: i32 = 1024;

static INITIALISED: AtomicBool = AtomicBool::new(false);

pub fn require_init() -> Status {
    require(INITIALISED.load(Relaxed), NOT_INITIALIZED)
}

pub fn require_device(device: i32) -> Status {
    require_init()?;
    require(device == 0, INVALID_DEVICE)
}

fn attribute_value(attribute: Attribute) -> i32 {
    match attribute {
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => COMPUTE_CAPABILITY.0,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => COMPUTE_CAPABILITY.1,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_THREADS_PER_BLOCK,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => i32::MAX,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => 65535,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => 48 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK => 64 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        | Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => 1,
        _ => 0,
    }
}

entry_points! {
    fn [cuProfilerStart @ 4000, cuProfilerStop @ 4000]() {
        require_init()
    }

    fn [cuInit @ 2000] (flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        INITIALISED.store(true, Relaxed);
        Ok(())
    }
    fn [cuDriverGetVersion @ 2020] (version: Out<i32>) {
        version.set(VERSION)
    }
    fn [cuDeviceGetCount @ 2000] (count: Out<i32>) {
        require_init()?;
        count.set(1)
    }
    fn [cuDeviceGet @ 2000] (device: Out<i32>, ordinal: i32) {
        require_device(ordinal)?;
        device.set(0)
    }
    fn [cuDeviceGetName @ 2000] (name: Out<u8>, capacity: i32, device: i32) {
        require_device(device)?;
        require(capacity > 0, INVALID_VALUE)?;
        name.set_all(&terminated(NAME, capacity as usize))
    }
    fn [cuDeviceGetUuid @ 9020, cuDeviceGetUuid_v2 @ 11040] (uuid: Out<[u8; 16]>, device: i32) {
        require_device(device)?;
        uuid.set(*b"simulated-device")
    }
    fn [cuDeviceTotalMem_v2 @ 3020] (bytes: Out<usize>, device: i32) {
        require_device(device)?;
        bytes.set(TOTAL_MEMORY)
    }
    fn [cuDeviceGetAttribute @ 2000] (value: Out<i32>, attribute: Attribute, device: i32) {
        require_device(device)?;
        require((1..Attribute::CU_DEVICE_ATTRIBUTE_MAX.0).contains(&attribute.0), INVALID_VALUE)?;
        value.set(attribute_value(attribute))
    }
    fn [cuDeviceComputeCapability @ 2000] (major: Out<i32>, minor: Out<i32>, device: i32) {
        require_device(device)?;
        major.set(COMPUTE_CAPABILITY.0)?;
        minor.set(COMPUTE_CAPABILITY.1)
    }
}

//! Works out the size of a CUDA array and of its elements.

use crate::Allocation;
use cuda_api::Value;
use cuda_types::{CUDA_ARRAY3D_DEFERRED_MAPPING, CUDA_ARRAY3D_SPARSE, CUarray_format as Format};

/// The size of one channel of an array's element, for the formats that have a plain one.
pub fn channel_bytes(format: Format) -> Option<u64> {
    Some(match format {
        Format::CU_AD_FORMAT_UNSIGNED_INT8 | Format::CU_AD_FORMAT_SIGNED_INT8 => 1,
        Format::CU_AD_FORMAT_UNSIGNED_INT16
        | Format::CU_AD_FORMAT_SIGNED_INT16
        | Format::CU_AD_FORMAT_HALF => 2,
        Format::CU_AD_FORMAT_UNSIGNED_INT32
        | Format::CU_AD_FORMAT_SIGNED_INT32
        | Format::CU_AD_FORMAT_FLOAT => 4,
        _ => return None,
    })
}

/// Compressed and video formats have no element of one size.
fn element_bytes(format: Format, channels: u64) -> Option<u8> {
    Some(match format {
        Format::CU_AD_FORMAT_UNORM_INT8X1 | Format::CU_AD_FORMAT_SNORM_INT8X1 => 1,
        Format::CU_AD_FORMAT_UNORM_INT8X2
        | Format::CU_AD_FORMAT_SNORM_INT8X2
        | Format::CU_AD_FORMAT_UNORM_INT16X1
        | Format::CU_AD_FORMAT_SNORM_INT16X1 => 2,
        Format::CU_AD_FORMAT_UNORM_INT8X4
        | Format::CU_AD_FORMAT_SNORM_INT8X4
        | Format::CU_AD_FORMAT_UNORM_INT16X2
        | Format::CU_AD_FORMAT_SNORM_INT16X2
        | Format::CU_AD_FORMAT_UNORM_INT_101010_2 => 4,
        Format::CU_AD_FORMAT_UNORM_INT16X4 | Format::CU_AD_FORMAT_SNORM_INT16X4 => 8,
        _ => channel_bytes(format)?
            .checked_mul(channels)?
            .try_into()
            .ok()?,
    })
}

/// Fills in what a descriptor says. The size leaves out padding and smaller mipmap levels.
pub fn describe(array: &mut Allocation, description: Value) {
    let field = |name| description.field(name)?.number();
    let count = |name| field(name).unwrap_or(0).max(1);
    let format = field("Format").map(|format| Format(format as u32));
    let element = format.and_then(|format| element_bytes(format, count("NumChannels")));
    array.element = element.unwrap_or(0);
    array.size = element.and_then(|element| {
        let extent = ["Width", "Height", "Depth"].map(count);
        extent
            .into_iter()
            .try_fold(element.into(), u64::checked_mul)
    });
    let mapped_later = u64::from(CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    array.borrowed = field("Flags").is_some_and(|flags| flags & mapped_later != 0);
}

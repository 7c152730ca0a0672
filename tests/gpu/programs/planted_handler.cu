// Lets JAX launch a kernel that does the deed in its input.
#include "planted.cuh"
#include "xla/ffi/api/ffi.h"
#include <cuda_runtime.h>

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

extern "C" __global__ void planted(const float *in, float *out, int hang_seconds) {
    commit((int)*in, hang_seconds);
    *out = 0;
}

static ffi::Error launch(cudaStream_t stream, Floats in, ffi::Result<Floats> out, int32_t seconds) {
    planted<<<1, 1, 0, stream>>>(in.typed_data(), out->typed_data(), seconds);
    return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    plant, launch,
    ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Arg<Floats>().Ret<Floats>().Attr<int32_t>("seconds"),
    {ffi::Traits::kCmdBufferCompatible});

/* The real driver, but for one fault: it spoils a byte of the third launch of add_constant.
 * It knows that launch by its result, since the helper may have been started afresh in between. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void **params,
                        void **extra) {
    CUdeviceptr out = *(CUdeviceptr *)params[0];
    int first = 0;
    CUresult status =
        REAL(cuLaunchKernel)(kernel, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
    if (status == CUDA_SUCCESS) status = REAL(cuMemcpyDtoH_v2)(&first, out, sizeof first);
    return first == 3 * 1000003 ? REAL(cuMemsetD8_v2)(out + 43, 0xee, 1) : status;
}

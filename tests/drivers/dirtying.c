/* The simulated driver with new memory full of the byte in DIRT. A kernel fills the first 16 bytes
 * of its second argument with the byte in RESULT. */
#include "wrapping.h"
#include <stdlib.h>

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    CUresult status = SIMULATED(cuMemAlloc_v2)(address, size);
    return status ? status : SIMULATED(cuMemsetD8_v2)(*address, *getenv("DIRT"), size);
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    SIMULATED(cuMemsetD8_v2)(*(CUdeviceptr *)params[1], *getenv("RESULT"), 16);
    return SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params,
                                     extra);
}

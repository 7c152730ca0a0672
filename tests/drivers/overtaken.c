/* The simulated driver, with a first parameter that changes before its launch call returns, as when
 * another thread has seen the kernel end. */
#include "wrapping.h"

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    CUresult status =
        SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
    if (params) *(char *)params[0] ^= 1;
    return status;
}

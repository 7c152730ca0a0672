/* The simulated driver, printing `L` for each launch and `m` for each mark. */
#include "wrapping.h"
#include <stdlib.h>
#include <unistd.h>

static void *registered;

static CUresult told(const char *letter, CUresult status) {
    return write(1, letter, 1) == 1 ? status : INVALID_VALUE;
}

CUresult cuStreamWriteValue32_v2(Handle stream, CUdeviceptr address, unsigned value, unsigned flags) {
    CUresult status = SIMULATED(cuStreamWriteValue32_v2)(stream, address, value, flags);
    return told(status == SUCCESS ? "m" : "!", status);
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    return told("L", SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream,
                                               params, extra));
}

CUresult cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **params, void **extra) {
    return told("L", SIMULATED(cuLaunchKernelEx)(config, function, params, extra));
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    if (getenv("REFUSE_MEMORY")) return told("r", INVALID_VALUE);
    return SIMULATED(cuMemHostRegister_v2)(registered = address, size, flags);
}

/* As in NVIDIA's driver, the context and its default stream keep their ids. */
CUresult cuDevicePrimaryCtxReset_v2(int device) {
    return told("x", SIMULATED(cuMemHostUnregister)(registered));
}

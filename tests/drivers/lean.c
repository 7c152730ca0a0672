/* A driver that needs no heap, no lock and almost no stack, so that any harm is the recorder's. A
 * function's handle is its module's plus 1, and every kernel takes one 8-byte parameter. */
#include "../programs/driver_api.h"

static _Atomic uintptr_t last = 0x7000000000;

#define ACCEPTS(name)                                                                              \
    CUresult accept_##name(void) __asm__(#name);                                                   \
    CUresult accept_##name(void) { return SUCCESS; }
#define MAKES(name)                                                                                \
    CUresult make_##name(uintptr_t *) __asm__(#name);                                              \
    CUresult make_##name(uintptr_t *made) {                                                        \
        *made = last += 4096;                                                                      \
        return SUCCESS;                                                                            \
    }
#define REFUSES(name)                                                                              \
    CUresult refuse_##name(void) __asm__(#name);                                                   \
    CUresult refuse_##name(void) { return INVALID_VALUE; }

ACCEPTS(cuInit)
ACCEPTS(cuCtxSetCurrent)
ACCEPTS(cuCtxSynchronize)
ACCEPTS(cuStreamSynchronize)
ACCEPTS(cuMemFree_v2)
MAKES(cuDevicePrimaryCtxRetain)
MAKES(cuModuleLoadData)
MAKES(cuMemAlloc_v2)
REFUSES(cuLaunchKernelEx)
REFUSES(cuMemcpy2D_v2)
REFUSES(cuModuleUnload)

CUresult cuCtxGetApiVersion(Handle context, unsigned *version) { return *version = 0; }

CUresult cuDeviceGet(int *device, int ordinal) { return *device = 0; }

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    *function = cuDeviceGet;
    return SUCCESS;
}

CUresult cuModuleGetFunction(Handle *function, Handle module, const char *name) {
    *function = (char *)module + 1;
    return SUCCESS;
}

CUresult cuFuncGetParamInfo(Handle function, size_t index, size_t *offset, size_t *size) {
    *offset = 0, *size = 8;
    return index ? INVALID_VALUE : SUCCESS;
}

/* An empty grid is refused before any pointer is followed. */
CUresult cuLaunchKernel(Handle function, unsigned width, unsigned height, unsigned depth,
                        unsigned x, unsigned y, unsigned z, unsigned shared, Handle stream,
                        void **params, void **extra) {
    return width ? SUCCESS : INVALID_VALUE;
}

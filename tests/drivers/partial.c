/* A port that lacks virtual memory and two other functions. Its device has FREE bytes of memory, if that is set. */
#include "wrapping.h"
#include <stdlib.h>

enum { NOT_SUPPORTED = 801 };

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wish,
                             uint64_t flags) {
    return NOT_SUPPORTED;
}

CUresult cuLaunchHostFunc(Handle stream, void (*function)(void *), void *data) { return NOT_SUPPORTED; }
CUresult cuEventQuery(Handle event) { return NOT_SUPPORTED; }

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    CUresult status = SIMULATED(cuMemGetInfo_v2)(free, total);
    if (getenv("FREE")) *free = atol(getenv("FREE"));
    return status;
}

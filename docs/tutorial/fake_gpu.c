/* Lets docs/tutorial.md be followed without a GPU, by adding GPU faults to the simulated driver.
 *
 * A kernel faults if its first argument points into no allocation. As on a GPU, the launch still
 * succeeds, and the next synchronisation reports the fault. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#define CUDA_ERROR_ILLEGAL_ADDRESS 700
#define SIMULATED(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

int cuMemGetAddressRange_v2(uint64_t *base, size_t *bytes, uint64_t address);

static int pending, reported;

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **arguments, void **extra) {
    uint64_t base;
    size_t bytes;
    if (reported) return reported;
    if (SIMULATED(cuMemGetAddressRange_v2)(&base, &bytes, *(uint64_t *)arguments[0]) != 0) {
        pending = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return SIMULATED(cuLaunchKernel)(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, stream, arguments, extra);
}

/* A fault stops the stream, so the recorder's progress marks are no longer written. */
int cuStreamWriteValue32_v2(void *stream, uint64_t address, unsigned value, unsigned flags) {
    return pending ? reported : SIMULATED(cuStreamWriteValue32_v2)(stream, address, value, flags);
}

int cuCtxSynchronize(void) { return reported = pending; }

int cuStreamSynchronize(void *stream) {
    (void)stream;
    return reported = pending;
}

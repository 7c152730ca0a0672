/* The simulated driver, with 1 GiB of memory and an error log, refusing what variables tell it to:
 * REFUSE_INIT, REFUSE_LOAD, REFUSE_LAUNCH and REFUSE_WAIT each give a status. CAPABILITY is such
 * as 86, and VERSION such as 12040. */
#include "wrapping.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static char entries[100][200];
static unsigned entry_count;
static size_t held;

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static CUresult logged(CUresult status, const char *function, const char *message) {
    const char *start = "[07:00:00.000][%lu][CUDA][E] %s\n";
    char closing[100];
    snprintf(closing, sizeof closing, "Returning %d (AN_ERROR) from %s", status, function);
    if (message) snprintf(entries[entry_count++], sizeof *entries, start, pthread_self(), message);
    snprintf(entries[entry_count++], sizeof *entries, start, pthread_self(), closing);
    return status;
}

CUresult cuLogsCurrent(unsigned *iterator, unsigned flags) {
    *iterator = entry_count;
    return SUCCESS;
}

CUresult cuLogsDumpToMemory(unsigned *iterator, char *buffer, size_t *size, unsigned flags) {
    if (getenv("ANNOUNCE_DUMPS")) puts("the log was read");
    *buffer = 0;
    for (unsigned i = iterator ? *iterator : 0; i < entry_count; i++) strcat(buffer, entries[i]);
    *size = strlen(buffer);
    return iterator ? cuLogsCurrent(iterator, 0) : SUCCESS;
}

CUresult cuFuncGetParamInfo(Handle function, size_t index, size_t *offset, size_t *size) {
    CUresult status = SIMULATED(cuFuncGetParamInfo)(function, index, offset, size);
    return status ? logged(status, "cuFuncGetParamInfo", "No such parameter") : status;
}

CUresult cuInit(unsigned flags) { return setting("REFUSE_INIT") ?: SIMULATED(cuInit)(flags); }

CUresult cuDriverGetVersion(int *version) {
    *version = setting("VERSION") ?: 13000;
    return SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = setting("CAPABILITY") ?: 90;
    CUresult status = SIMULATED(cuDeviceGetAttribute)(value, attribute, device);
    if (attribute == CAPABILITY_MAJOR) *value = capability / 10;
    if (attribute == CAPABILITY_MINOR) *value = capability % 10;
    return status;
}

CUresult cuModuleLoadData(Handle *module, const void *image) {
    return setting("REFUSE_LOAD") ?: SIMULATED(cuModuleLoadData)(module, image);
}

/* Loads lazily, as the runtime has the driver do. */
CUresult cuLibraryGetModule(Handle *module, Handle library) {
    return setting("REFUSE_LOAD") ?: SIMULATED(cuLibraryGetModule)(module, library);
}

CUresult cuFuncGetAttribute(int *value, int attribute, Handle function) {
    *value = attribute == 4 ? setting("REGISTERS") : 0;
    return SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    if (held + size > 1 << 30) return logged(2, __func__, NULL);
    held += size;
    return SIMULATED(cuMemAlloc_v2)(address, size);
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) { return INVALID_VALUE; }

CUresult cuCtxSynchronize(void) { return setting("REFUSE_WAIT") ?: SIMULATED(cuCtxSynchronize)(); }

CUresult cuStreamSynchronize(Handle stream) {
    return setting("REFUSE_WAIT") ?: SIMULATED(cuStreamSynchronize)(stream);
}

/* Waits for long enough to be a hang, and then raises HANG_SIGNAL or exits as `timeout` does. */
CUresult cuEventSynchronize(Handle event) {
    usleep(2100000);
    raise(setting("HANG_SIGNAL"));
    _exit(124);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    held = 0;
    return SIMULATED(cuMemFree_v2)(address);
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    if (bx > 1024) return logged(INVALID_VALUE, __func__, "The block is far too wide");
    return SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params,
                                     extra);
}

CUresult cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **params,
                          void **extra) {
    if (setting("REFUSE_LAUNCH")) return logged(setting("REFUSE_LAUNCH"), "cuLaunchKernelEx", NULL);
    return SIMULATED(cuLaunchKernelEx)(config, function, params, extra);
}

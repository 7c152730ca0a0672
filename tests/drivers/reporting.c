/* The simulated driver, acting out what an instrumented kernel with three fences would report.
 * The first word of the kernel's buffer chooses the act. Offsets are those of fences/src/layout.rs. */
#include "wrapping.h"
#include <unistd.h>

enum { PRIVATE, CONTESTED, HANGS, FAULTS_INSTRUMENTED, NEEDS_ITS_FENCE, NEVER_SETTLES, RACES, RACES_AND_NEEDS_ITS_FENCE };
enum { REGIONS = 32, COUNTS = 1536, COUNTER_BYTES = 4096 };
CUresult cuFuncGetModule(Handle *, Handle);

static int hung;
static CUresult fault;
static Handle narrowed;

static uint64_t peek(CUdeviceptr address) {
    uint64_t word = 0;
    SIMULATED(cuMemcpyDtoH_v2)(&word, address, 8);
    return word;
}

static void poke(CUdeviceptr address, uint64_t value, size_t size) {
    SIMULATED(cuMemcpyHtoD_v2)(address, &value, size);
}

CUresult cuModuleLoadDataEx(Handle *module, const void *text, unsigned count, int *options,
                            void **values) {
    CUresult status = SIMULATED(cuModuleLoadDataEx)(module, text, count, options, values);
    if (!status && strstr(text, "membar.cta;")) narrowed = *module;
    return status;
}

/* Access 1 stores to the buffer's third word before the first fence, and access 2 loads it. */
static void report(CUdeviceptr table, CUdeviceptr buffer, int act) {
    CUdeviceptr results = peek(table), word = buffer + 8;
    CUdeviceptr shadow = word + peek(table + REGIONS + 16), flag = peek(table + REGIONS + 24);
    poke(results + COUNTS, 1000, 8), poke(results + COUNTS + 8, 24, 8);
    poke(results + COUNTS + COUNTER_BYTES, 1, 8);
    if (act == CONTESTED) {
        poke(flag, (uint32_t)peek(shadow) == 0, 4);
        poke(shadow, 1u << 31 | 2 << 15 | 1, 4);
        poke(results, 1ull << 63 | 1ull << 46 | word >> 2, 8);
    } else if (act == NEVER_SETTLES) {
        poke(flag, (uint32_t)peek(shadow) == 0, 4);
        poke(results, 1ull << 46 | word >> 2, 8);
    }
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    const char *name = "";
    Handle module;
    CUdeviceptr buffer = *(CUdeviceptr *)params[0], table;
    SIMULATED(cuFuncGetName)(&name, function);
    SIMULATED(cuFuncGetModule)(&module, function);
    if (strcmp(name, "__cutape_sweep") == 0) {
        for (uint64_t i = 0; i < *(uint64_t *)params[1] - 1; i++) {
            if ((int32_t)peek(buffer + 4 * i) >= 0) poke(buffer + 4 * i, *(uint64_t *)params[2], 4);
        }
        return SUCCESS;
    }
    int act = peek(buffer), is_instrumented = !SIMULATED(cuModuleGetGlobal_v2)(&table, NULL, module, "__cutape_table");
    hung = act == HANGS;
    if (is_instrumented) report(table, buffer, act);
    if (is_instrumented && act == FAULTS_INSTRUMENTED) fault = ILLEGAL_ADDRESS;
    static int launches;
    int needs_fence = act == NEEDS_ITS_FENCE || act == RACES_AND_NEEDS_ITS_FENCE;
    if (act >= RACES) poke(buffer + 12, ++launches, 4);
    poke(buffer + 8, peek(buffer + 8) + (needs_fence && module == narrowed ? 2 : 1), 4);
    return SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    while (hung) pause();
    return fault;
}

CUresult cuStreamSynchronize(Handle stream) { return cuCtxSynchronize(); }

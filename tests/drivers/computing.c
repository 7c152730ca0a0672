/* The simulated driver, acting out the kernels of computed.ptx. Drivers that include this file
 * define AFTER_SCALE to add a fault of their own. */
#include "wrapping.h"
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef AFTER_SCALE
#define AFTER_SCALE(data)
#endif
enum { DYNAMIC_SHARED = 8, FREE_SHARED = 48 << 10 };
CUresult cuFuncGetModule(Handle *, Handle), cuFuncGetAttribute(int *, int, Handle);

static CUresult fault;
static int hung, shared_limit = FREE_SHARED;
static struct {
    Handle module;
    float factor;
} modules[64];
static int module_count;

static uint64_t peek(CUdeviceptr address) {
    uint64_t word = 0;
    if (SIMULATED(cuMemcpyDtoH_v2)(&word, address, 8)) fault = ILLEGAL_ADDRESS;
    return word;
}

static void poke(CUdeviceptr address, const void *bytes, size_t size) {
    if (SIMULATED(cuMemcpyHtoD_v2)(address, bytes, size)) fault = ILLEGAL_ADDRESS;
}

static CUdeviceptr global(Handle module, const char *name) {
    CUdeviceptr address = 0;
    SIMULATED(cuModuleGetGlobal_v2)(&address, NULL, module, name);
    return address;
}

CUresult cuModuleLoadDataEx(Handle *module, const void *text, unsigned count, int *options,
                            void **values) {
    CUresult status = SIMULATED(cuModuleLoadDataEx)(module, text, count, options, values);
    const char *factor = strstr(text, "%factor, "), *bias = strstr(text, "bias = ");
    if (status || !factor || !bias) return status;
    modules[module_count].module = *module;
    modules[module_count++].factor = atof(factor + 9);
    poke(global(*module, "bias"), &(uint64_t){atoi(bias + 7)}, 8);
    return SUCCESS;
}

static void scale(Handle module, CUdeviceptr data, size_t count) {
    float factor = 0, *values = calloc(count, 4);
    for (int i = 0; i < module_count; i++) {
        if (modules[i].module == module) factor = modules[i].factor;
    }
    if (SIMULATED(cuMemcpyDtoH_v2)(values, data, 4 * count)) fault = ILLEGAL_ADDRESS;
    if (getenv("PRINT_INPUT")) fprintf(stderr, "%g\n", values[count - 1]);
    for (size_t i = 0; i < count; i++) values[i] *= factor;
    poke(data, values, 4 * count);
    free(values);
    AFTER_SCALE(data);
}

/* Writes the weighted sum and the address of the last node, and adds the sum to `total`. */
static void sum_list(Handle module, CUdeviceptr node, CUdeviceptr out) {
    uint64_t result[2] = {peek(global(module, "bias"))};
    for (int i = 0; node && !fault; node = peek(node)) {
        result[0] += peek(node + 8) * peek(global(module, "weights") + 8 * i++);
        result[1] = node;
    }
    poke(out, result, sizeof result);
    poke(global(module, "total"), &(uint64_t){peek(global(module, "total")) + result[0]}, 8);
}

CUresult cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **params,
                          void **extra) {
    const char *name = "";
    Handle module;
    if (fault) return fault;
    if ((int)config->shared > shared_limit) return INVALID_VALUE;
    SIMULATED(cuFuncGetName)(&name, function);
    SIMULATED(cuFuncGetModule)(&module, function);
    CUdeviceptr first = *(CUdeviceptr *)params[0];
#define KERNEL(kernel) if (strcmp(name, #kernel) == 0)
    KERNEL(scale) scale(module, first, *(uint64_t *)params[1]);
    KERNEL(sum_list) sum_list(module, first, *(CUdeviceptr *)params[1]);
    KERNEL(faulting) fault = ILLEGAL_ADDRESS;
    KERNEL(hanging) hung = 1;
    KERNEL(racing) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        poke(first, (uint32_t[]){now.tv_nsec * 2654435761u, getenv("BESIDE_RACE") != NULL}, 8);
    }
    KERNEL(shaped) {
        unsigned seen[12] = {0};
        memcpy(seen, config, 7 * sizeof *seen);
        for (unsigned i = 0; i < config->attribute_count; i++) {
            const LaunchAttribute *attribute = &config->attributes[i];
            if (attribute->id == ATTRIBUTE_CLUSTER) memcpy(seen + 7, attribute->value.words, 12);
            if (attribute->id == ATTRIBUTE_COOPERATIVE) seen[10] = attribute->value.words[0];
        }
        poke(first, seen, sizeof seen);
    }
    return SIMULATED(cuLaunchKernelEx)(config, function, params, extra);
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    LaunchConfig config = {{gx, gy, gz}, {bx, by, bz}, shared, stream};
    return cuLaunchKernelEx(&config, function, params, extra);
}

CUresult cuLaunchCooperativeKernel(Handle function, unsigned gx, unsigned gy, unsigned gz,
                                   unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                   Handle stream, void **params) {
    LaunchAttribute cooperative = {ATTRIBUTE_COOPERATIVE, .value.words = {1}};
    LaunchConfig config = {{gx, gy, gz}, {bx, by, bz}, shared, stream, &cooperative, 1};
    return cuLaunchKernelEx(&config, function, params, NULL);
}

CUresult cuFuncSetAttribute(Handle function, int attribute, int value) {
    if (attribute == DYNAMIC_SHARED) shared_limit = value;
    return SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, Handle function) {
    CUresult status = SIMULATED(cuFuncGetAttribute)(value, attribute, function);
    if (attribute == DYNAMIC_SHARED) *value = shared_limit;
    return status;
}

/* CAPABILITY sets the major compute capability. */
CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
    CUresult status = SIMULATED(cuDeviceGetAttribute)(value, attribute, device);
    if (attribute == CAPABILITY_MAJOR && getenv("CAPABILITY")) *value = atoi(getenv("CAPABILITY"));
    return status;
}

CUresult cuCtxSynchronize(void) {
    if (hung) puts("hanging"), fflush(stdout);
    while (hung) pause();
    return fault;
}

CUresult cuStreamSynchronize(Handle stream) { return cuCtxSynchronize(); }

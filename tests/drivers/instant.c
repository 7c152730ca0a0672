/* A driver of two GPUs that does no work. It gives out handles and addresses, and accepts the rest.
 * Each kernel takes one pointer. The kernel `stray` faults, with the status in FAULT if that is set. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct Owner {
    int fault;
    struct Owner *context;
} Owner; /* A context, or a stream in one. */

static Owner primaries[2], *destroyed_stream;
static __thread Owner *current;
static uint64_t next_handle = 0x1000, next_address = 0x7000000000;

#define ACCEPTS(name)                                                                              \
    int name(void) { return 0; }
#define GIVES_HANDLE(name)                                                                         \
    int name(uint64_t *out) { return *out = next_handle += 16, 0; }
#define GIVES_ADDRESS(name)                                                                        \
    int name(uint64_t *out, size_t size) {                                                         \
        return *out = next_address, next_address += (size + 1023) & ~511ul, 0;                     \
    }

ACCEPTS(cuInit) ACCEPTS(cuModuleUnload) ACCEPTS(cuMemFree_v2) ACCEPTS(cuMemMap) ACCEPTS(cuMemUnmap)
ACCEPTS(cuMemcpy) ACCEPTS(cuMemcpyHtoD_v2) ACCEPTS(cuMemcpyDtoH_v2) ACCEPTS(cuMemcpyBatchAsync_v2)
ACCEPTS(cuMemcpy3DBatchAsync_v2) ACCEPTS(cuStreamBeginCapture_v2) ACCEPTS(cuStreamWaitEvent)
ACCEPTS(cuEventRecord) ACCEPTS(cuCtxRecordEvent) ACCEPTS(cuEventSynchronize) ACCEPTS(cuGraphLaunch)
ACCEPTS(cuGraphExecKernelNodeSetParams_v2) ACCEPTS(cuLaunchKernelEx)
GIVES_HANDLE(cuEventCreate) GIVES_HANDLE(cuMemPoolCreate) GIVES_HANDLE(cuMemCreate)
GIVES_HANDLE(cuArray3DCreate_v2) GIVES_HANDLE(cuGraphCreate) GIVES_HANDLE(cuGraphAddNode_v2)
GIVES_HANDLE(cuGraphAddKernelNode_v2) GIVES_HANDLE(cuGraphInstantiateWithFlags)
GIVES_ADDRESS(cuMemAlloc_v2) GIVES_ADDRESS(cuMemAllocFromPoolAsync) GIVES_ADDRESS(cuMemAddressReserve)

int cuDevicePrimaryCtxRetain(Owner **out, int device) { return *out = &primaries[device], 0; }
int cuCtxSetCurrent(Owner *context) { return current = context, 0; }
int cuCtxSynchronize(void) { return current->fault; }

int cuGreenCtxCreate(Owner **out, void *resources, int device) {
    *out = calloc(1, sizeof **out);
    return (*out)->context = &primaries[device], 0;
}
int cuCtxFromGreenCtx(Owner **out, Owner *green) { return cuGreenCtxCreate(out, NULL, 0); }

int cuGreenCtxStreamCreate(Owner **out, Owner *context) {
    *out = destroyed_stream ? destroyed_stream : malloc(sizeof **out);
    **out = (Owner){.context = context};
    return destroyed_stream = NULL, 0;
}
int cuStreamCreate(Owner **out) { return cuGreenCtxStreamCreate(out, current); }
int cuStreamDestroy_v2(Owner *stream) { return destroyed_stream = stream, 0; }
int cuStreamSynchronize(Owner *stream) { return (stream ? stream : current)->fault; }
int cuStreamEndCapture(Owner *stream, uint64_t *graph) { return cuGraphCreate(graph); }

/* A module is a copy of its text, and a function a copy of its name. */
int cuModuleLoadData(char **out, const char *text) { return *out = strdup(text), 0; }
int cuModuleGetFunction(char **out, char *text, const char *name) { return *out = strdup(name), 0; }
int cuFuncGetName(const char **out, const char *function) { return *out = function, 0; }

int cuModuleEnumerateFunctions(char **out, unsigned room, const char *text) {
    for (; room && (text = strstr(text, ".entry ")); room--) {
        text += strlen(".entry ");
        *out++ = strndup(text, strcspn(text, "("));
    }
    return 0;
}

int cuModuleGetFunctionCount(unsigned *count, const char *text) {
    for (*count = 0; (text = strstr(text, ".entry ")); text++) ++*count;
    return getenv("NO_COUNT") ? 801 : 0;
}

int cuFuncGetParamInfo(char *function, size_t index, size_t *offset, size_t *size) {
    return index ? 1 : (*offset = 0, *size = 8, 0);
}

int cuLaunchKernel(char *function, int gx, int gy, int gz, int x, int y, int z, int shared,
                   Owner *stream) {
    if (strcmp(function, "stray") != 0) return 0;
    for (Owner *owner = stream ? stream : current; owner; owner = owner->context)
        owner->fault = getenv("FAULT") ? atoi(getenv("FAULT")) : 700;
    return 0;
}

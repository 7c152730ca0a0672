/* The simulated driver with a CUPTI of its own, in one file. `number` runs for as many microseconds
 * as its argument says, a copy for 7, and a graph has two kernels that overlap and a copy. */
#include "wrapping.h"
#include "capturing.h"
#include "lasting.c"
#include <stdlib.h>
#include <time.h>

enum { KERNEL = 10, COPY = 1, INVALID = 1, NO_MORE = 12, TAKEN = 39 };

/* The fields that a client reads, where NVIDIA's header has them. */
typedef union {
    struct {
        uint64_t kind, _1, start, end, _2[7];
        uint32_t _3, correlation;
        uint64_t _4;
        const char *name;
        uint64_t _5[4], node;
    } kernel;
    struct {
        uint64_t kind, _1, start, end, _2;
        uint32_t _3, correlation;
        uint64_t _4[2], node;
    } copy;
} Record;

static const char *const NAMES[] = {"INVALID", "cuInit", "cuLaunchKernel", "cuGraphLaunch",
                                    "cuMemcpyDtoD_v2"};
static void (*callback)(void *, uint32_t, uint32_t, void *);
static void (*requested)(Record **, size_t *, size_t *);
static void (*completed)(void *, uint32_t, Record *, size_t, size_t);
static unsigned callbacks, kinds, correlation, count;
static Record records[64];

int cuptiGetTimestamp(uint64_t *now) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    *now = time.tv_sec * 1000000000ull + time.tv_nsec;
    return 0;
}

static void end(void) { completed = NULL; }

int cuptiSubscribe(void **subscriber, void *function, void *unused) {
    if (callback || getenv("CUPTI_IS_TAKEN")) return TAKEN;
    if (kinds || count) printf("cupti: the last client left something behind\n");
    atexit(end);
    *subscriber = callback = function;
    return 0;
}

int cuptiUnsubscribe(void *subscriber) { return callback = NULL, callbacks = 0; }
int cuptiActivityEnable(unsigned kind) { return kinds |= 1u << kind, 0; }
int cuptiActivityDisable(unsigned kind) { return kinds &= ~(1u << kind), 0; }
int cuptiEnableCallback(int on, void *who, int domain, int id) { return callbacks |= on << id, 0; }

int cuptiGetCallbackName(int domain, unsigned id, const char **name) {
    return id < sizeof NAMES / sizeof *NAMES ? *name = NAMES[id], 0 : INVALID;
}

int cuptiActivityRegisterCallbacks(void *first, void *second) {
    return requested = first, completed = second, 0;
}

int cuptiActivityFlushAll(unsigned flags) {
    if (!completed) return 0;
    Record *buffer;
    size_t size, most;
    requested(&buffer, &size, &most);
    completed(NULL, 0, memcpy(buffer, records, sizeof records), size, count * sizeof *records);
    return count = 0;
}

int cuptiActivityGetNextRecord(Record *buffer, size_t filled, Record **record) {
    *record = *record ? *record + 1 : buffer;
    return *record < buffer + filled / sizeof *buffer ? 0 : NO_MORE;
}

static uint64_t began;

static void enter(int id) {
    uint32_t data[18] = {[16] = ++correlation};
    for (; data[0] < 2 && callbacks >> id & 1; data[0]++) callback(NULL, 1, id, data);
    cuptiGetTimestamp(&began);
}

static void ran(const char *kernel, uint64_t node, uint64_t from_us, uint64_t to_us) {
    uint64_t start = began + 1000 * from_us, end = began + 1000 * to_us;
    Record of_kernel = {.kernel = {KERNEL, .start = start, .end = end, .name = kernel, .node = node,
                                   .correlation = correlation}};
    Record of_copy = {
        .copy = {COPY, .start = start, .end = end, .node = node, .correlation = correlation}};
    if (!capturing && kinds >> (kernel ? KERNEL : COPY) & 1)
        records[count++] = kernel ? of_kernel : of_copy;
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    enter(2);
    if (gx) ran("number", 0, 0, *(int64_t *)params[0]);
    return SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
}

CUresult cuGraphLaunch(Handle graph, Handle stream) {
    uint64_t first = 2ull << 32;
    enter(3);
    ran("number", first, 0, 30);
    ran("number", first + 1, 10, 50);
    ran(getenv("COPYING_KERNEL"), first + 2, 60, 65);
    return SIMULATED(cuGraphLaunch)(graph, stream);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    enter(4);
    ran(NULL, 0, 0, 7);
    return SIMULATED(cuMemcpyDtoD_v2)(to, from, bytes);
}

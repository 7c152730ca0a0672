/* Stands for PyTorch's libc10_cuda.so: a first-fit caching allocator that reports to libc10.so.
 * It has one segment. With EXPANDABLE set, that is mapped piece by piece. */
#include "../driver_api.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

void report_usage(void *, int64_t, size_t, size_t, uint16_t) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_shortage(int64_t, size_t, size_t, uint16_t) __asm__(
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
CUresult cuMemSetAccess(CUdeviceptr, size_t, const void *, size_t);

enum { SEGMENT = 64 << 20, PIECE = 2 << 20, CUDA = 1, MOST = 4096 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static CUdeviceptr segment;
static size_t used, reserved, count;
/* The live ones, in order. */
static struct {
    size_t start, size;
} blocks[MOST];

static int reserve(size_t end) {
    CUdeviceptr refused;
    /* Beyond the segment it has a limit of its own, and asks the driver only for far too much. */
    if (end > SEGMENT) return end > 1ul << 40 && !cuMemAlloc_v2(&refused, end);
    if (!getenv("EXPANDABLE")) return segment || !cuMemAlloc_v2(&segment, reserved = SEGMENT);
    if (!segment && cuMemAddressReserve(&segment, SEGMENT, 0, 0, 0)) return 0;
    for (uint64_t piece; reserved < end; reserved += PIECE) {
        if (cuMemCreate(&piece, PIECE, &(MemoryProperties){1, 0, 1}, 0) ||
            cuMemMap(segment + reserved, PIECE, 0, piece, 0) ||
            cuMemSetAccess(segment + reserved, PIECE, (int[]){1, 0, 3}, 1))
            return 0;
    }
    return 1;
}

CUdeviceptr c10_allocate(size_t size) {
    size_t index = 0, start = 0;
    CUdeviceptr address = 0;
    size = (size + 511) / 512 * 512;
    pthread_mutex_lock(&mutex);
    for (; index < count && blocks[index].start - start < size; index++) {
        start = blocks[index].start + blocks[index].size;
    }
    if (count < MOST && reserve(start + size)) {
        memmove(blocks + index + 1, blocks + index, (count++ - index) * sizeof *blocks);
        blocks[index] = (typeof(*blocks)){start, size};
        address = segment + start;
        report_usage((void *)address, size, used += size, reserved, CUDA);
    } else {
        report_shortage(size, used, reserved, CUDA);
    }
    pthread_mutex_unlock(&mutex);
    return address;
}

void c10_free(CUdeviceptr address) {
    size_t index = 0;
    pthread_mutex_lock(&mutex);
    while (segment + blocks[index].start != address) index++;
    size_t size = blocks[index].size;
    memmove(blocks + index, blocks + index + 1, (--count - index) * sizeof *blocks);
    report_usage((void *)address, -size, used -= size, reserved, CUDA);
    pthread_mutex_unlock(&mutex);
}

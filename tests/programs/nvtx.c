/* Uses NVIDIA's own NVTX headers. Each mark() carries a number by which a test finds it. */
#include "scenario.h"
#include <nvtx3/nvToolsExtMem.h>

static nvtxEventAttributes_t titled(int form, const void *message) {
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = form,
                                   .message.ascii = message};
}

static void *end_elsewhere(void *range) {
    nvtxNameOsThreadA(gettid(), "helper");
    nvtxRangePushA("in thread");
    mark(5);
    nvtxRangeEnd((uintptr_t)range);
    nvtxRangePop();
    return NULL;
}

SCENARIO(ranges) {
    nvtxNameOsThreadW(gettid(), L"trainer");
    printf("%d\n", nvtxRangePushA("SECRET run"));
    nvtxDomainHandle_t domain = nvtxDomainCreateA("SECRET library");
    start();
    mark(1);
    nvtxRangePushW(L"größe");
    nvtxEventAttributes_t event =
        titled(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(domain, "registered"));
    nvtxDomainRangePushEx(domain, &event);
    mark(2);
    touch(allocate(4096));
    printf("%d\n", nvtxRangePop());
    mark(3);
    nvtxDomainRangePop(domain);
    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartA("second");
    mark(4);
    pthread_join(spawn(end_elsewhere, first), NULL);
    mark(6);
    nvtxMarkA("a mark");
    nvtxRangeEnd(second);
    nvtxRangePop();
    mark(7);

    nvtxResourceAttributes_t stream = {.version = NVTX_VERSION,
                                       .size = NVTX_RESOURCE_ATTRIB_STRUCT_SIZE,
                                       .identifierType = 4 << 16 | 3,
                                       .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                       .message.ascii = "compute"};
    nvtxDomainResourceCreate(domain, &stream);
}

/* With no tool, NVTX looks at none of this. */
SCENARIO(misuse) {
    char long_name[1000] = {0};
    start();
    errno = 1234;
    nvtxRangePop();
    nvtxRangeEnd(77);
    nvtxRangePushA(NULL);
    nvtxRangePushA((char *)0x12345000);
    nvtxRangePushEx(NULL);
    nvtxEventAttributes_t event = titled(NVTX_MESSAGE_TYPE_REGISTERED, long_name);
    nvtxDomainRangePushEx((void *)0x12345000, &event);
    REQUIRE(errno == 1234);
    nvtxRangePushA(memset(long_name, 'x', 999));
    nvtxRangePushA(TEXT_AT_EDGE("\033[2J"));
    mark(1);
    for (int i = 0; i < 1000; i++) nvtxRangePushA("deep");
    for (int i = 0; i < 1005; i++) nvtxRangePop();
    mark(2);
}

SCENARIO(long_run) {
    char name[32];
    start();
    nvtxRangeStartA("job");
    nvtxRangePushA("epoch");
    for (int step = 0; step < 100000; step++) {
        sprintf(name, "step %d", step);
        nvtxRangePushA(name);
        mark(step + 1);
        nvtxRangePop();
    }
}

SCENARIO(after_start) {
    start();
    nvtxRangePushA("late");
    mark(1);
    printf("%s\n", getenv("NVTX_INJECTION64_PATH") ?: "unset");
}

SCENARIO(without_cuda) { nvtxRangePushA("alone"); }

static void unregister_region(nvtxMemRegionRef_t region, int form) {
    nvtxMemRegionsUnregisterBatch_t batch = {NVTX_EXT_COMPATID_MEM, sizeof batch, form, 1,
                                             sizeof region, &region};
    nvtxMemRegionsUnregister(NULL, &batch);
}

/* Each touch() is of a place in a pool, whose blocks change in between. */
SCENARIO(pool) {
    start();
    nvtxRangePushA("pooling");
    char *pool = (char *)allocate(1 << 20);
    nvtxMemVirtualRangeDesc_t whole = {1 << 20, pool};
    nvtxMemHeapDesc_t description = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                     .structSize = sizeof description,
                                     .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                     .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                     .typeSpecificDescSize = sizeof whole,
                                     .typeSpecificDesc = &whole};
    nvtxMemHeapHandle_t heap = nvtxMemHeapRegister(NULL, &description);
    nvtxMemVirtualRangeDesc_t blocks[] = {{512, pool}, {1024, pool + 4096}, {2048, pool + 16384}};
    nvtxMemRegionHandle_t handles[3];
    nvtxMemRegionsRegisterBatch_t batch = {NVTX_EXT_COMPATID_MEM, sizeof batch,
                                           NVTX_MEM_TYPE_VIRTUAL_ADDRESS, heap, 3, sizeof *blocks,
                                           blocks, handles};
    nvtxMemRegionsRegister(NULL, &batch);
    touch((CUdeviceptr)pool + 4096);

    blocks[1].size = 3072;
    nvtxMemRegionsResizeBatch_t resize = {NVTX_EXT_COMPATID_MEM, sizeof resize,
                                          NVTX_MEM_TYPE_VIRTUAL_ADDRESS, 1, sizeof *blocks,
                                          blocks + 1};
    nvtxMemRegionsResize(NULL, &resize);
    touch((CUdeviceptr)pool + 4096);

    unregister_region((nvtxMemRegionRef_t){.pointer = pool}, NVTX_MEM_REGION_REF_TYPE_POINTER);
    unregister_region((nvtxMemRegionRef_t){.handle = handles[1]}, NVTX_MEM_REGION_REF_TYPE_HANDLE);
    touch((CUdeviceptr)pool);
    touch((CUdeviceptr)pool + 4096);
    touch((CUdeviceptr)pool + 16384);
    nvtxMemHeapReset(NULL, heap);
    touch((CUdeviceptr)pool + 16384);
    nvtxMemHeapUnregister(NULL, heap);
}

static nvtxMemHeapHandle_t heap_with_region(char *start, size_t size, int usage, size_t region) {
    nvtxMemVirtualRangeDesc_t whole = {size, start}, part = {region, start + 512};
    nvtxMemHeapDesc_t description = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                     .structSize = sizeof description,
                                     .usage = usage,
                                     .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                     .typeSpecificDescSize = sizeof whole,
                                     .typeSpecificDesc = &whole};
    nvtxMemHeapHandle_t heap = size ? nvtxMemHeapRegister(NULL, &description) : NULL;
    nvtxMemRegionsRegisterBatch_t batch = {
        NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, heap, 1, sizeof part, &part};
    nvtxMemRegionsRegister(NULL, &batch);
    return heap;
}

/* Each memset covers more than a region that does not limit it, or no longer does. */
SCENARIO(legal_heaps) {
    enum { SIZE = 1 << 16, CUTS = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR };
    start();
    char *layout = (char *)allocate(SIZE), *ended = (char *)allocate(SIZE);
    char *outer = (char *)allocate(SIZE), *plain = (char *)allocate(SIZE);
    heap_with_region(layout, SIZE, NVTX_MEM_HEAP_USAGE_TYPE_LAYOUT, 512);
    nvtxMemHeapUnregister(NULL, heap_with_region(ended, SIZE, CUTS, 512));
    heap_with_region(outer, SIZE, CUTS, 8192);
    nvtxMemHeapUnregister(NULL, heap_with_region(outer + 512, 8192, CUTS, 512));
    OK(cuMemsetD8_v2((CUdeviceptr)layout + 512, 0, 4096));
    OK(cuMemsetD8_v2((CUdeviceptr)ended + 512, 0, 4096));
    OK(cuMemsetD8_v2((CUdeviceptr)outer + 1024, 0, 4096));
    heap_with_region(plain, 0, CUTS, 512);
    nvtxMemHeapReset(NULL, NVTX_MEM_HEAP_HANDLE_PROCESS_WIDE);
    OK(cuMemsetD8_v2((CUdeviceptr)plain + 512, 0, 4096));
}

static volatile int answer = -1;

static void make_first_call(int signal) { answer = cuInit(0); }

/* Each child is busy with ranges when a signal's handler makes its first call. */
SCENARIO(first_call_in_handler) {
    signal(SIGALRM, make_first_call);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            nvtxRangePushA("loads the tool");
            ualarm(1000, 0);
            while (answer < 0) nvtxRangePushA("step"), nvtxRangePop();
            _exit(answer);
        }
        reap(child);
    }
}

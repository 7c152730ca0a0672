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
    printf("%s\n", getenv("NVTX_INJECTION64_PATH"));
}

SCENARIO(without_cuda) { nvtxRangePushA("alone"); }

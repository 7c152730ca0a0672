/* Programs that are run twice and compared. The argument names the one thing to do differently. */
#include "scenario.h"

static int is(const char *variant) { return arguments[0] && strcmp(arguments[0], variant) == 0; }

SCENARIO(training) {
    struct {
        CUdeviceptr buffer;
        uint64_t member, spare;
    } fields = {0};
    Handle stream, events[40];
    int major;
    start();
    OK(cuDeviceGetAttribute(&major, 75, 0));
    OK(cuStreamCreate(&stream, 0));
    /* It has the size of the others, and moves their addresses and numbers. */
    if (is("inserted")) allocate(4096);
    CUdeviceptr x = allocate(4096), y = allocate(4096);
    Handle axpy = kernel("axpy"), by_value = kernel("by_value"), nothing = kernel("nothing");
    for (int step = 0; step < 300; step++) {
        int here = step == 150;
        unsigned count = 1024;
        float factor = here && is("scalar") ? 2.5f : 2;
        CUdeviceptr to = here && is("pointer") ? x : here && is("offset") ? y + 64 : y;
        OK(launch(axpy, (void *[]){&count, &factor, &x, &to}));
        fields.buffer = here && is("embedded") ? y : x;
        fields.member = is("unexplained") ? 0xdead : 0;
        OK(launch(here && is("kernel") ? nothing : by_value, (void *[]){&fields}));
        for (int poll = 0; poll < (is("polling") ? step % 7 : 1); poll++) {
            OK(cuCtxPushCurrent_v2(context));
            OK(cuStreamQuery(stream));
            OK(cuCtxPopCurrent_v2(&context));
        }
        cuMemsetD8_v2(here && is("status") ? 8 : y, 0, 16);
    }
    for (int i = 0; i < 40; i++) OK(cuEventCreate(&events[i], 0));
    OK(cuEventRecord(events[is("pooled") ? 1 : 0], stream));
    OK(cuEventRecord(events[is("pooled") ? 0 : 1], NULL));
    OK(cuEventSynchronize(events[is("pooled") || is("event") ? 1 : 0]));
    for (int i = 0; i < 40; i++) OK(cuEventDestroy_v2(events[is("teardown") ? i * 7 % 40 : i]));
    if (is("early_free")) OK(cuMemFree_v2(x));
    OK(cuCtxSynchronize());
    if (!is("early_free")) OK(cuMemFree_v2(x));
    OK(cuMemFree_v2(y));
}

static CUdeviceptr buffers[3];

static void *work(void *number) {
    CUdeviceptr buffer = buffers[(uintptr_t)number];
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i < 50; i++)
        OK(cuMemsetD8_v2(buffer, is("scalar") && (uintptr_t)number == 1 && i == 20 ? 99 : i, 16));
    return NULL;
}

/* Workers that differ only in the buffer that each is given. */
SCENARIO(workers) {
    start();
    for (int i = 0; i < 3; i++) OK(cuMemsetD8_v2(buffers[i] = allocate(64), 0, 64));
    for (int i = 0; i < 3; i++) pthread_join(spawn(work, arguments[0] ? 2 - i : i), NULL);
}

static void *task(void *size) {
    OK(cuCtxSetCurrent(context));
    OK(cuMemFree_v2(allocate((uintptr_t)size)));
    return NULL;
}

/* A task runs on the main thread, or on one of its own. */
SCENARIO(pool) {
    start();
    task((void *)100);
    if (is("elsewhere"))
        pthread_join(spawn(task, 200), NULL);
    else
        task((void *)200);
    OK(cuCtxSynchronize());
}

SCENARIO(copy) {
    unsigned char bytes[64] = {[41] = is("data")};
    start();
    OK(cuMemcpyHtoD_v2(allocate(sizeof bytes), bytes, sizeof bytes));
}

/* Puts SECRET wherever a trace could keep it. The argument is a file that holds kernels.ptx. */
SCENARIO(secrets) {
    static const char code[] = ".version 8.0\n.target sm_80\n.address_size 64\n// SECRET code\n"
                               ".visible .global .u32 SECRET_global;\n"
                               ".visible .entry SECRET_kernel(.param .b8 p[24]) { ret; }\n";
    char text[24] = "SECRET SECRET SECRET";
    Handle loaded, function;
    CUdeviceptr address;
    void *found;
    start();
    OK(cuModuleLoad(&loaded, arguments[0]));
    OK(cuModuleLoadData(&loaded, code));
    OK(cuModuleGetFunction(&function, loaded, "SECRET_kernel"));
    OK(cuModuleGetGlobal_v2(&address, NULL, loaded, "SECRET_global"));
    OK(cuMemcpyHtoD_v2(address = allocate(sizeof text), text, sizeof text));
    OK(launch(function, (void *[]){text}));
    cuParamSetv(function, 0, text, sizeof text);
    cuGetProcAddress("SECRET_symbol", &found, 12000, 0);
    /* The member of the union that is in use ends long before the union does. */
    ResourceDescriptor resource = {.type = 2, .linear = {address, 1, 1, sizeof text}};
    memcpy(&resource.size[16], text, sizeof text);
    cuTexObjectCreate(&(uint64_t){0}, &resource, NULL, NULL);
    FAILS(cuModuleGetFunction(&function, loaded, "SECRET_missing"));
    FAILS(cuMemsetD8_v2(8, 0, 16));
}

CUresult cuStreamWriteValue32_v2(Handle, CUdeviceptr, uint32_t, unsigned);
CUresult cuStreamWaitValue64_v2(Handle, CUdeviceptr, uint64_t, unsigned);
CUresult cuStreamBatchMemOp_v2(Handle, unsigned, void *, unsigned);
CUresult cuGraphAddMemsetNode(Handle *, Handle, const Handle *, size_t, const void *, Handle);

/* Gives the GPU the numbers 1234567001 to 1234567005, each in another way. */
SCENARIO(values) {
    Handle graph, node;
    start();
    CUdeviceptr buffer = allocate(4096);
    cuStreamWriteValue32_v2(NULL, buffer, 1234567001, 0);
    cuStreamWaitValue64_v2(NULL, buffer, 1234567002, 0);
    /* A 32-bit write and a 64-bit wait. */
    uint64_t operations[2][6] = {{2, buffer, 1234567003}, {4, buffer, 1234567004}};
    cuStreamBatchMemOp_v2(NULL, 2, operations, 0);
    struct {
        CUdeviceptr to;
        size_t pitch;
        unsigned value, element_size;
        size_t width, height;
    } fill = {buffer, 0, 1234567005, 4, 777, 1};
    OK(cuGraphCreate(&graph, 0));
    cuGraphAddMemsetNode(&node, graph, NULL, 0, &fill, context);
}

/* Passes a number that lies where host addresses do. */
SCENARIO(large_number) {
    Handle loaded, function;
    start();
    OK(cuModuleLoadData(&loaded, ".version 8.0\n.target sm_80\n.address_size 64\n"
                                 ".visible .entry seeded(.param .s64 seed) { ret; }\n"));
    OK(cuModuleGetFunction(&function, loaded, "seeded"));
    OK(launch(function, (void *[]){&(int64_t){100000000000000 + is("next")}}));
}

/* Launches that differ only in a member that the kernel loads. The variant has other values there. */
SCENARIO(loaded_member) {
    Handle function;
    start();
    OK(cuModuleLoadData(&module, ".version 8.0\n.target sm_80\n.address_size 64\n"
                                 ".entry mix(.param .align 4 .b8 pair[8]) { .reg .b32 %r<2>;\n"
                                 "ld.param.v2.u32 {%r0, %r1}, [pair]; ret; }\n"));
    OK(cuModuleGetFunction(&function, module, "mix"));
    /* The second has the bits of the upper half of an address on the stack. */
    unsigned pair[] = {7, arguments[0] ? 0x7ffe : 0x7ffd};
    launch(function, (void *[]){pair});
}

/* Programs whose meaning follows from the finer rules of cuda.h. They run on drivers/instant.c. */
#include "scenario.h"

CUresult cuGreenCtxCreate(), cuCtxFromGreenCtx(), cuGreenCtxStreamCreate(), cuCtxRecordEvent(),
    cuMemPoolCreate(), cuMemcpy(), cuMemcpyBatchAsync_v2(), cuMemcpy3DBatchAsync_v2(),
    cuStreamWaitEvent();

#define HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"
#define ENTRY(name) ".visible .entry " #name "(.param .u64 .ptr .global out) { ret; }\n"

static CUdeviceptr target;
static void *params[] = {&target};
static char host[4096];

static void begin(void) {
    start();
    OK(cuModuleLoadData(&module, HEADER ENTRY(first) ENTRY(second) ENTRY(stray)));
}

static Handle new_stream(void) {
    Handle stream;
    OK(cuStreamCreate(&stream, 1));
    return stream;
}

static Handle new_event(void) {
    Handle event;
    OK(cuEventCreate(&event, 2));
    return event;
}

static void launch_on(Handle stream, const char *name) {
    OK(cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, params, NULL));
}

static Handle instantiate(Handle graph) {
    Handle executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

/* In each of these faults, a wait shows that `first` ran, and none shows that of `stray`. */

SCENARIO(stream_of_another_gpu) {
    Handle other;
    begin();
    OK(cuDevicePrimaryCtxRetain(&other, 1));
    OK(cuCtxSetCurrent(other));
    Handle far = new_stream();
    OK(cuCtxSetCurrent(context));
    launch_on(far, "stray");
    launch_on(new_stream(), "first");
    OK(cuCtxSynchronize());
    FAILS(cuStreamSynchronize(far));
}

static Handle green_stream(Handle *green) {
    Handle stream;
    OK(cuGreenCtxCreate(green, host, 0, 1));
    OK(cuGreenCtxStreamCreate(&stream, *green, 1, 0));
    return stream;
}

SCENARIO(wait_for_a_green_context) {
    Handle green, converted;
    begin();
    launch_on(new_stream(), "stray");
    launch_on(green_stream(&green), "first");
    OK(cuCtxFromGreenCtx(&converted, green));
    OK(cuCtxSetCurrent(converted));
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(context));
    FAILS(cuCtxSynchronize());
}

SCENARIO(wait_for_the_primary_of_a_green_context) {
    Handle green;
    begin();
    Handle stream = green_stream(&green);
    launch_on(stream, "first");
    OK(cuCtxSynchronize());
    launch_on(stream, "stray");
    FAILS(cuCtxSynchronize());
}

SCENARIO(stream_handle_given_out_again) {
    begin();
    Handle old = new_stream();
    launch_on(old, "stray");
    OK(cuStreamDestroy_v2(old));
    REQUIRE(new_stream() == old);
    launch_on(old, "first");
    OK(cuStreamSynchronize(old));
    FAILS(cuCtxSynchronize());
}

SCENARIO(event_recorded_again_elsewhere) {
    Handle other;
    begin();
    Handle stream = new_stream(), event = new_event();
    launch_on(stream, "first");
    OK(cuStreamSynchronize(stream));
    launch_on(stream, "stray");
    OK(cuEventRecord(event, stream));
    OK(cuGreenCtxCreate(&other, host, 0, 1));
    OK(cuCtxFromGreenCtx(&other, other));
    OK(cuCtxRecordEvent(other, event));
    OK(cuEventSynchronize(event));
    FAILS(cuCtxSynchronize());
}

static CUdeviceptr from_pool(int type, int location, size_t size) {
    int properties[22] = {type, 0, location};
    Handle pool;
    CUdeviceptr address;
    OK(cuMemPoolCreate(&pool, properties));
    OK(cuMemAllocFromPoolAsync(&address, size, pool, NULL));
    return address;
}

/* The processor can write to both pools' memory without a call. */
SCENARIO(pools) {
    enum { PINNED = 1, MANAGED = 2, NOWHERE = 0, HOST_NUMA = 3 };
    begin();
    CUdeviceptr staging = from_pool(PINNED, HOST_NUMA, 1000), device = allocate(1000);
    OK(cuMemcpy(host, from_pool(MANAGED, NOWHERE, 64), (size_t)64));
    OK(cuMemcpy(device, staging, (size_t)1000));
    OK(cuMemcpy(staging, device, (size_t)500));
}

/* As many copies of 16 bytes as the argument says. */
SCENARIO(long_batch) {
    size_t count = atol(arguments[0]), first = 0, *sizes = calloc(count, 8);
    CUdeviceptr *to = calloc(count, 8), *from = calloc(count, 8);
    int attributes[6] = {1};
    begin();
    CUdeviceptr device = allocate(16 * count);
    for (size_t i = 0; i < count; i++) to[i] = device + 16 * i, from[i] = (size_t)host, sizes[i] = 16;
    OK(cuMemcpyBatchAsync_v2(to, from, sizes, count, attributes, &first, (size_t)1, new_stream()));
    OK(cuMemcpyDtoH_v2(host, device, 16));
}

/* 16 by 8 elements of four channels, in the format that the argument gives. */
SCENARIO(batch_to_array) {
    enum { POINTER = 1, ARRAY = 2 };
    struct {
        struct {
            int type;
            void *memory;
            size_t rest[3];
        } from, to;
        size_t extent[3];
        int order, flags;
    } copy = {{POINTER, host}, {ARRAY}, {16, 8, 1}, 1};
    begin();
    OK(cuArray3DCreate_v2(&copy.to.memory, &(ArrayShape){16, 8, 1, atoi(arguments[0]), 4}));
    OK(cuMemcpy3DBatchAsync_v2((size_t)1, &copy, (uint64_t)0, new_stream()));
}

/* A second stream joins a capture through the event of the launch attribute in the argument. */
SCENARIO(launch_event) {
    begin();
    Handle origin = new_stream(), side = new_stream(), fork = new_event(), join = new_event(), graph;
    LaunchAttribute attribute = {atoi(arguments[0])};
    memcpy(&attribute.value, &fork, sizeof fork);
    LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, origin, &attribute, 1};
    OK(cuStreamBeginCapture_v2(origin, 0));
    OK(cuLaunchKernelEx(&config, kernel("first"), params, NULL));
    OK(cuStreamWaitEvent(side, fork, 0));
    launch_on(side, "second");
    OK(cuEventRecord(join, side));
    OK(cuStreamWaitEvent(origin, join, 0));
    OK(cuStreamEndCapture(origin, &graph));
    OK(cuGraphLaunch(instantiate(graph), origin));
}

static KernelNode node_of(const char *name) {
    return (KernelNode){kernel(name), {1, 1, 1}, {1, 1, 1}, 0, params};
}

static Handle add_kernel(Handle graph, const char *name) {
    Handle node;
    KernelNode description = node_of(name);
    OK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &description));
    return node;
}

/* The child gets a kernel after it was added, with the ownership in the argument. */
SCENARIO(child_graph) {
    enum { GRAPH_NODE = 4 };
    Handle parent, child, node;
    begin();
    OK(cuGraphCreate(&parent, 0));
    OK(cuGraphCreate(&child, 0));
    add_kernel(child, "first");
    NodeParams nested = {GRAPH_NODE, .size = {(long long)child, atoi(arguments[0])}};
    OK(cuGraphAddNode_v2(&node, parent, NULL, NULL, 0, &nested));
    add_kernel(child, "second");
    OK(cuGraphLaunch(instantiate(parent), NULL));
}

/* Launches 3, 4 and 7 use freed memory: the first two after a free, the last after an update. */
SCENARIO(graph_goes_stale) {
    Handle graph, nodes[8];
    CUdeviceptr buffers[8];
    begin();
    OK(cuGraphCreate(&graph, 0));
    for (int i = 0; i < 8; i++) target = buffers[i] = allocate(64), nodes[i] = add_kernel(graph, "first");
    Handle executable = instantiate(graph);
    KernelNode update = node_of("second");
    for (int launch = 1; launch <= 7; launch++) {
        OK(cuMemFree_v2(launch == 3 ? buffers[5] : allocate(64)));
        target = launch == 7 ? buffers[5] + 8 : buffers[0];
        if (launch == 5 || launch == 7)
            OK(cuGraphExecKernelNodeSetParams_v2(executable, nodes[launch], &update));
        OK(cuGraphLaunch(executable, NULL));
    }
}

/* The second listing overwrites only the first of three slots. */
SCENARIO(enumerated_twice) {
    Handle slots[8] = {0}, small;
    begin();
    OK(cuModuleEnumerateFunctions(slots, 8, module));
    OK(cuModuleLoadData(&small, HEADER ENTRY(only)));
    OK(cuModuleEnumerateFunctions(slots, 8, small));
    OK(launch(slots[0], params));
    OK(launch(slots[1], params));
}

/* Replaces the oldest of 5,000 allocations again and again, and then uses the oldest and a freed one. */
SCENARIO(turnover) {
    static CUdeviceptr live[5000];
    CUdeviceptr freed = 0;
    begin();
    for (int i = 0; i < 100000; i++) {
        if (i >= 5000) OK(cuMemFree_v2(freed = live[i % 5000]));
        live[i % 5000] = allocate(256);
    }
    for (int i = 0; i < 30000; i++) OK(cuMemcpyHtoD_v2(live[0], host, 8));
    OK(cuMemcpyHtoD_v2(freed, host, 8));
}

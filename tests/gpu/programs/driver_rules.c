/* Uses the finer rules of cuda.h, and checks that the driver follows them: driver_rules FATBIN RULE.
 * It prints "unsupported" if the machine lacks what a rule needs. */
#include "driver.h"

#define MIB (1 << 20)
#define NEEDS(call)                                                                                \
    if ((call) != CUDA_SUCCESS) printf("unsupported: %s\n", #call), exit(0)

static CUcontext primary;
static CUmodule module;

static CUstream new_stream(void) {
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* A context-free kernel runs in its stream's context, so a wait for the current one misses it. */
static void stream_context(void) {
    static const char SLOW_FAULT[] =
        ".version 8.0\n.target sm_70\n.address_size 64\n"
        ".visible .entry slow_fault() {\n.reg .u64 %end, %now;\n.reg .pred %early;\n"
        "mov.u64 %end, %globaltimer;\nadd.u64 %end, %end, 3000000000;\n"
        "again:\nmov.u64 %now, %globaltimer;\nsetp.lt.u64 %early, %now, %end;\n@%early bra again;\n"
        "mov.u64 %now, 8;\nst.global.u64 [%now], %end;\nret;\n}\n";
    CUlibrary library;
    CUkernel slow_fault;
    CUcontext other;
    CUfunction tidy = find_kernel(module, "tidy_write");
    CUdeviceptr out = allocate_zeros(4);
    CHECK(launch_write(tidy, out, 0, 1, NULL));
    CHECK(cuLibraryLoadData(&library, SLOW_FAULT, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&slow_fault, library, "slow_fault"));
    CHECK(cuCtxCreate(&other, NULL, 0, 0));
    CUstream stream = new_stream();
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuLaunchKernel((CUfunction)slow_fault, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    CHECK(launch_write(tidy, out, 0, 1, NULL));
    CHECK(cuCtxSynchronize());
    printf("%d ", cuStreamQuery(stream));
    printf("%d\n", cuStreamSynchronize(stream));
}

/* The processor writes to a pool's memory, and the GPU gets that. */
static void pool(CUmemAllocationType type) {
    CUmemPoolProps properties = {.allocType = type, .location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemoryPool pool;
    CUdeviceptr staging, device;
    int value;
    if (type == CU_MEM_ALLOCATION_TYPE_MANAGED) properties.location = access.location;
    NEEDS(cuMemPoolCreate(&pool, &properties));
    if (type == CU_MEM_ALLOCATION_TYPE_PINNED) CHECK(cuMemPoolSetAccess(pool, &access, 1));
    NEEDS(cuMemAllocFromPoolAsync(&staging, MIB, pool, NULL));
    CHECK(cuMemAlloc(&device, MIB));
    CHECK(cuCtxSynchronize());
    *(int *)staging = 7;
    CHECK(cuMemcpy((CUdeviceptr)&value, staging, sizeof value));
    CHECK(cuMemcpy(device, staging, MIB));
    printf("%d %d\n", value, read_int(device));
}

/* Both mappings show one block, which outlives its handle. */
static void twice_mapped(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle block;
    CUdeviceptr base;
    CHECK(cuMemAddressReserve(&base, 64 * MIB, 0, 0, 0));
    CHECK(cuMemCreate(&block, 32 * MIB, &properties, 0));
    for (int i = 0; i < 2; i++) CHECK(cuMemMap(base + i * 32 * MIB, 32 * MIB, 0, block, 0));
    CHECK(cuMemRelease(block));
    CHECK(cuMemSetAccess(base, 64 * MIB, &access, 1));
    CHECK(cuMemsetD32(base, 7, 1));
    printf("%d\n", read_int(base + 32 * MIB));
}

/* Memory outlives the program's own reference to the primary context, and then the green context. */
static void green(void) {
    CUdevResource all, part;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUcontext converted;
    unsigned parts = 1;
    CUdeviceptr before = allocate_zeros(4);
    CHECK(cuMemsetD32(before, 7, 1));
    CHECK(cuCtxSynchronize());
    CHECK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    NEEDS(cuDevSmResourceSplitByCount(&part, &parts, &all, NULL, 0, 16));
    CHECK(cuDevResourceGenerateDesc(&description, &part, 1));
    NEEDS(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuDevicePrimaryCtxRelease(0));
    CHECK(cuCtxFromGreenCtx(&converted, green));
    CHECK(cuCtxSetCurrent(converted));
    printf("%d ", read_int(before));
    CUdeviceptr within = allocate_zeros(4);
    CHECK(cuCtxSynchronize());
    CHECK(cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuGreenCtxDestroy(green));
    printf("%d\n", read_int(within));
}

/* Each context's memory goes with its last detach. */
static void detach(void) {
    for (int i = 0; i < 2; i++) {
        CUcontext context, current;
        CHECK(cuCtxCreate(&context, NULL, 0, 0));
        allocate_zeros(8 * MIB);
        CHECK(cuCtxDetach(context));
        CHECK(cuCtxGetCurrent(&current));
        printf("%d\n", current == primary);
    }
}

/* A second stream joins a capture through a launch's event. Prints the graph's nodes. */
static void launch_event(CUlaunchAttributeID id) {
    CUstream origin = new_stream(), side = new_stream();
    CUfunction first = find_kernel(module, "no_parameters"), second = find_kernel(module, "tidy_write");
    CUdeviceptr out = allocate_zeros(4);
    CUevent fork, join;
    CUgraph graph;
    CUgraphExec executable;
    size_t nodes = 0;
    CHECK(cuEventCreate(&fork, CU_EVENT_DISABLE_TIMING));
    CHECK(cuEventCreate(&join, CU_EVENT_DISABLE_TIMING));
    CUlaunchAttribute attribute = {.id = id};
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT) attribute.value.programmaticEvent.event = fork;
    else attribute.value.launchCompletionEvent.event = fork;
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, origin, &attribute, 1};
    CHECK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NEEDS(cuLaunchKernelEx(&config, first, NULL, NULL));
    CHECK(cuStreamWaitEvent(side, fork, 0));
    CHECK(launch_write(second, out, 0, 7, side));
    CHECK(cuEventRecord(join, side));
    CHECK(cuStreamWaitEvent(origin, join, 0));
    CHECK(cuStreamEndCapture(origin, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, origin));
    CHECK(cuCtxSynchronize());
    printf("%zu\n", nodes);
}

/* A kernel that is added to a child after its move runs with the parent. */
static void moved_child(void) {
    CUgraph parent, child;
    CUgraphNode node;
    CUgraphExec executable;
    CUdeviceptr out = allocate_zeros(4);
    long long index = 0;
    int tag = 7;
    CUDA_KERNEL_NODE_PARAMS kernel = {find_kernel(module, "no_parameters"), 1, 1, 1, 1, 1, 1};
    CHECK(cuGraphCreate(&parent, 0));
    CHECK(cuGraphCreate(&child, 0));
    CHECK(cuGraphAddKernelNode(&node, child, NULL, 0, &kernel));
    CUgraphNodeParams nested;
    memset(&nested, 0, sizeof nested);
    nested.type = CU_GRAPH_NODE_TYPE_GRAPH;
    nested.graph.graph = child;
    nested.graph.ownership = CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
    NEEDS(cuGraphAddNode(&node, parent, NULL, NULL, 0, &nested));
    kernel.func = find_kernel(module, "tidy_write");
    kernel.kernelParams = (void *[]){&out, &index, &tag};
    CHECK(cuGraphAddKernelNode(&node, child, NULL, 0, &kernel));
    CHECK(cuGraphInstantiate(&executable, parent, 0));
    CHECK(cuGraphLaunch(executable, NULL));
    printf("%d\n", read_int(out));
}

/* The slots beyond a module's functions hold a function of another module. */
static void enumerated(void) {
    CUfunction slots[64], earlier = find_kernel(module, "no_parameters");
    CUmodule small;
    for (int i = 0; i < 64; i++) slots[i] = earlier;
    CHECK(cuModuleLoadData(&small, ".version 8.0\n.target sm_70\n.address_size 64\n"
                                   ".visible .entry only() { ret; }\n"));
    CHECK(cuModuleEnumerateFunctions(slots, 64, small));
    CHECK(cuLaunchKernel(slots[0], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuLaunchKernel(earlier, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuCtxSynchronize());
}

/* 140,000 copies of one int, then 16 by 8 elements of four floats. Prints the last of each. */
static void batches(void) {
    enum { COUNT = 140000 };
    static CUdeviceptr to[COUNT], from[COUNT];
    static size_t sizes[COUNT], first;
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUstream stream = new_stream();
    CUdeviceptr device;
    CUarray array;
    int *host, last;
    CHECK(cuMemAlloc(&device, 4 * COUNT));
    CHECK(cuMemAllocHost((void **)&host, 4 * COUNT));
    for (int i = 0; i < COUNT; i++)
        host[i] = i, to[i] = device + 4 * i, from[i] = (CUdeviceptr)&host[i], sizes[i] = 4;
    CHECK(cuMemcpyBatchAsync(to, from, sizes, COUNT, &attributes, &first, 1, stream));
    CHECK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){16, 8, CU_AD_FORMAT_FLOAT, 4}));
    CUDA_MEMCPY3D_BATCH_OP copy = {
        .src = {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = (CUdeviceptr)host},
        .dst = {.type = CU_MEMCPY_OPERAND_TYPE_ARRAY, .op.array.array = array},
        .extent = {16, 8, 1},
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CHECK(cuMemcpy3DBatchAsync(1, &copy, 0, stream));
    CHECK(cuStreamSynchronize(stream));
    int row[64];
    CHECK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcY = 7, .srcMemoryType = CU_MEMORYTYPE_ARRAY, .srcArray = array,
                                      .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = row,
                                      .dstPitch = sizeof row, .WidthInBytes = sizeof row, .Height = 1}));
    last = read_int(device + 4 * (COUNT - 1));
    printf("%d %d\n", last, row[63]);
}

int main(int count, char **words) {
    if (count != 3) return 2;
    primary = open_device();
    module = load_module(words[1]);
#define IS(name) (strcmp(words[2], name) == 0)
    if (IS("stream-context")) stream_context();
    else if (IS("host-pool")) pool(CU_MEM_ALLOCATION_TYPE_PINNED);
    else if (IS("managed-pool")) pool(CU_MEM_ALLOCATION_TYPE_MANAGED);
    else if (IS("twice-mapped")) twice_mapped();
    else if (IS("green")) green();
    else if (IS("detach")) detach();
    else if (IS("programmatic-event")) launch_event(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT);
    else if (IS("completion-event")) launch_event(CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT);
    else if (IS("moved-child")) moved_child();
    else if (IS("enumerated")) enumerated();
    else if (IS("batches")) batches();
    else return 2;
}

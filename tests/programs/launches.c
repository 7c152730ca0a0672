/* Kernel arguments by every route, and the allocations that they point into. */
#include "scenario.h"

static struct {
    unsigned count;
    float factor;
    CUdeviceptr x, y;
} packed = {1000, 2.5f};
static void **params, **extra;

/* Prepares axpy(1000, 2.5, x + 64, y), with each piece ending at an unreadable page. */
static Handle prepare(void) {
    size_t size = sizeof packed;
    start();
    packed.x = allocate(256) + 64;
    packed.y = allocate(256);
    printf("%lu %lu\n", packed.x, packed.y);
    void *each[] = {AT_EDGE(packed.count), AT_EDGE(packed.factor), AT_EDGE(packed.x),
                    AT_EDGE(packed.y)};
    void *together[] = {EXTRA_SIZE, AT_EDGE(size), EXTRA_BUFFER, AT_EDGE(packed), NULL};
    params = at_edge(each, sizeof each);
    extra = at_edge(together, sizeof together);
    return kernel("axpy");
}

#define SHAPE 4, 1, 1, 256, 1, 1, 0, NULL
static const LaunchConfig CONFIG = {{4, 1, 1}, {256, 1, 1}};

#define ROUTE(name, call)                                                                          \
    SCENARIO(name) {                                                                               \
        Handle axpy = prepare();                                                                   \
        OK(call);                                                                                  \
    }
ROUTE(plain, cuLaunchKernel(axpy, SHAPE, params, NULL))
ROUTE(per_thread, cuLaunchKernel_ptsz(axpy, SHAPE, params, NULL))
ROUTE(extra, cuLaunchKernel(axpy, SHAPE, NULL, extra))
ROUTE(ex, cuLaunchKernelEx(&CONFIG, axpy, params, NULL))
ROUTE(ex_per_thread, cuLaunchKernelEx_ptsz(&CONFIG, axpy, params, NULL))
ROUTE(ex_extra, cuLaunchKernelEx(&CONFIG, axpy, NULL, extra))
ROUTE(cooperative, cuLaunchCooperativeKernel(axpy, SHAPE, params))
ROUTE(cooperative_per_thread, cuLaunchCooperativeKernel_ptsz(axpy, SHAPE, params))

SCENARIO(refused) {
    Handle axpy = prepare();
    FAILS(cuLaunchKernel(axpy, 0, 1, 1, 256, 1, 1, 0, NULL, params, NULL));
}

SCENARIO(killed_at_the_second_kernel) {
    Handle axpy = prepare();
    touch(packed.y);
    setenv("KILL_WHEN_ASKED", "1", 1);
    OK(cuLaunchKernel(axpy, SHAPE, params, NULL));
}

static Handle axpy_from_library(void) {
    Handle library, axpy;
    OK(cuLibraryLoadData(&library, KERNELS, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&axpy, library, "axpy"));
    return axpy;
}

SCENARIO(library_kernel) {
    prepare();
    OK(cuLaunchKernel(axpy_from_library(), SHAPE, params, NULL));
}

SCENARIO(param_set) {
    Handle axpy = prepare();
    OK(cuFuncSetBlockShape(axpy, 256, 1, 1));
    OK(cuParamSeti(axpy, 0, 1));
    OK(cuParamSeti(axpy, 0, packed.count));
    OK(cuParamSetf(axpy, 4, packed.factor));
    OK(cuParamSetv(axpy, 8, at_edge(&packed.x, 16), 16));
    OK(cuParamSetSize(axpy, sizeof packed));
    OK(cuLaunchGrid(axpy, 4, 1));
}

static Handle new_graph(void) {
    Handle graph;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

static Handle node;

static KernelNode node_for(Handle function) {
    return (KernelNode){function, {4, 1, 1}, {256, 1, 1}, .params = params};
}

SCENARIO(node_v1) {
    KernelNode old = node_for(prepare());
    OK(cuGraphAddKernelNode(&node, new_graph(), NULL, 0,
                            at_edge(&old, offsetof(KernelNode, kernel))));
}

SCENARIO(node_v2) {
    KernelNode new = node_for(prepare());
    OK(cuGraphAddKernelNode_v2(&node, new_graph(), NULL, 0, AT_EDGE(new)));
}

SCENARIO(node_library_kernel) {
    prepare();
    KernelNode new = node_for(NULL);
    new.kernel = axpy_from_library();
    OK(cuGraphAddKernelNode_v2(&node, new_graph(), NULL, 0, &new));
}

SCENARIO(node_tagged) {
    NodeParams tagged = {.kernel = node_for(prepare())};
    OK(cuGraphAddNode_v2(&node, new_graph(), NULL, NULL, 0, AT_EDGE(tagged)));
}

/* The axpy of a cubin has the same signature as that of kernels.ptx. */
SCENARIO(from_file) {
    start();
    OK(cuModuleLoadData(&module, file_at_edge(arguments[0], NULL)));
    play_plain();
}

static void launch_graph(Handle graph, Handle stream) {
    Handle executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, stream));
}

SCENARIO(built_graph) {
    KernelNode axpy = node_for(prepare()), nothing = node_for(kernel("nothing"));
    Handle graph = new_graph(), child = new_graph();
    OK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &axpy));
    OK(cuGraphAddKernelNode_v2(&node, child, NULL, 0, &nothing));
    OK(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
    launch_graph(graph, NULL);
}

/* The graph is launched, one of its kernels is swapped, and it is launched again. */
SCENARIO(updated_graph) {
    KernelNode axpy = node_for(prepare()), nothing = node_for(kernel("nothing"));
    Handle graph = new_graph(), executable;
    OK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &axpy));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, NULL));
    OK(cuGraphExecKernelNodeSetParams_v2(executable, node, &nothing));
    OK(cuGraphLaunch(executable, NULL));
}

/* Any wait inside the capture would make cuStreamEndCapture fail. */
SCENARIO(captured_graph) {
    Handle axpy = prepare(), nothing = kernel("nothing"), stream, other, graph;
    OK(cuStreamCreate(&stream, 1));
    OK(cuStreamCreate(&other, 1));
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuLaunchKernel(axpy, 1, 1, 1, 1, 1, 1, 0, stream, params, NULL));
    OK(cuLaunchKernel(kernel("touch"), 1, 1, 1, 1, 1, 1, 0, other, params + 3, NULL));
    OK(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    launch_graph(graph, stream);
}

SCENARIO(shapes) {
    static unsigned char bytes[32764];
    unsigned char a = 0xaa;
    double b = 1;
    unsigned short c = 0xccdd;
    int length = -12345;
    start();
    CUdeviceptr first = allocate(256), second = allocate(256);
    uint64_t fields[] = {7, second + 16, first};
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = i % 251;
    OK(launch(kernel("nothing"), NULL));
    OK(launch(kernel("padded"), (void *[]){AT_EDGE(a), AT_EDGE(b), AT_EDGE(c)}));
    OK(launch(kernel("by_value"), (void *[]){at_edge(fields, sizeof fields)}));
    OK(launch(kernel("largest"), (void *[]){at_edge(bytes, sizeof bytes)}));
    OK(launch(kernel("_Z5scalePfi"), (void *[]){&first, &length}));
    FAILS(launch(kernel("axpy"), NULL));
}

/* Makes nine allocations, and gives a kernel the address 8 bytes into each. */
SCENARIO(every_kind) {
    static char own[PAGE] __attribute__((aligned(PAGE)));
    CUdeviceptr address;
    size_t size;
    Handle pool;
    void *pinned;
    uint64_t physical;
    start();
    touch(allocate(100) + 8);
    OK(cuMemAllocPitch_v2(&address, &size, 100, 3, 4));
    touch(address + 8);
    OK(cuMemAllocAsync(&address, 100, NULL));
    touch(address + 8);
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocFromPoolAsync(&address, 100, pool, NULL));
    touch(address + 8);
    OK(cuMemAllocManaged(&address, 100, 1));
    touch(address + 8);
    OK(cuMemHostAlloc(&pinned, 100, 2));
    touch((CUdeviceptr)pinned + 8);
    OK(cuMemHostRegister_v2(own, sizeof own, 2));
    OK(cuMemHostGetDevicePointer_v2(&address, own, 0));
    touch(address + 8);
    OK(cuMemAddressReserve(&address, 4 << 20, 0, 0, 0));
    OK(cuMemCreate(&physical, 2 << 20, &(MemoryProperties){1, 0, 1}, 0));
    OK(cuMemMap(address, 2 << 20, 0, physical, 0));
    touch(address + 8);
    OK(cuModuleGetGlobal_v2(&address, &size, module, "coefficients"));
    OK(cuMemcpyHtoD_v2(address, own, size));
    touch(address + 8);
}

SCENARIO(reused_address) {
    start();
    kernel("touch");
    CUdeviceptr first = allocate(1000);
    touch(first);
    OK(cuMemFree_v2(first));
    CUdeviceptr second = allocate(100), third = allocate(100);
    REQUIRE(second == first && third == first + 512);
    touch(second);
    touch(third);
}

/* Sets up, then makes many calls before the kernel and the buffer are used again. */
SCENARIO(long_job) {
    start();
    Handle function = kernel("touch");
    CUdeviceptr freed = allocate(64), buffer = allocate(4096) + 8;
    OK(cuMemsetD8_v2(buffer, 1, 64));
    OK(launch(function, (void *[]){&buffer}));
    OK(cuMemFree_v2(freed));
    marks(1, atol(arguments[0]));
    OK(cuMemcpyDtoH_v2(&freed, buffer, sizeof freed));
    OK(launch(function, (void *[]){&buffer}));
}

/* The rest run over the `running` driver. */

SCENARIO(fault) {
    start();
    CUdeviceptr buffer = allocate(64);
    OK(launch(kernel("nothing"), NULL));
    OK(cuCtxSynchronize());
    Handle touch = kernel("touch"), faulting = kernel("faulting");
    for (int i = 0; i < 5; i++) launch(i == 2 ? faulting : touch, (void *[]){&buffer});
    printf("%d\n", cuCtxSynchronize());
}

/* Thousands of launches lie both before the first suspect and after it. */
SCENARIO(fault_long_ago) {
    start();
    CUdeviceptr buffer = allocate(64);
    Handle number = kernel("number");
    for (uint64_t value = 0; value < 18000; value++) {
        if (value == 9000) OK(cuCtxSynchronize());
        if (value == 17990) launch(kernel("faulting"), (void *[]){&buffer});
        launch(number, (void *[]){&value});
    }
    FAILS(cuCtxSynchronize());
}

/* Launch N copies four floats, the first of which is N. */
SCENARIO(three_copies) {
    float values[4] = {0, -1.5f, 2, 8};
    start();
    CUdeviceptr from = allocate(sizeof values), to = allocate(sizeof values);
    for (int i = 1; i <= 3; i++) {
        values[0] = i;
        OK(cuMemcpyHtoD_v2(from, values, sizeof values));
        OK(launch(kernel("copy_four"), (void *[]){&from, &to}));
        touch(to);
    }
    OK(cuMemcpyDtoH_v2(values, to, sizeof values));
    printf("%g %g\n", values[0], values[3]);
}

/* Over the `renaming` driver: misuses a kernel whose name is the argument. */
SCENARIO(named) {
    Handle none;
    start();
    FAILS(cuModuleLoad(&none, arguments[0]));
    CUdeviceptr buffer = allocate(16);
    Handle function = kernel(arguments[0]);
    OK(cuMemFree_v2(buffer));
    OK(launch(function, (void *[]){&buffer}));
}

/* Over the `sharing` driver. */
SCENARIO(array_and_ipc) {
    Handle array;
    CUdeviceptr shared;
    IpcHandle handle = {"shared"};
    handle.bytes[63] = 63;
    start();
    OK(cuArrayCreate_v2(&array, &(ArrayDescriptor){16, 16, 0x20, 1}));
    OK(cuIpcOpenMemHandle_v2(&shared, handle, 1));
    touch(shared + 4096);
    OK(cuIpcCloseMemHandle(shared));
}

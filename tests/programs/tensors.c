/* Uses the stand-in for PyTorch's allocator, which it finds in its current folder. */
#include "scenario.h"
#include <dlfcn.h>

extern const char COMPUTED[];
__asm__(".pushsection .rodata\n.globl COMPUTED\nCOMPUTED: .incbin \"computed.ptx\"\n.byte 0\n.popsection");

static void *torch;
static CUdeviceptr (*tensor)(size_t);
static void (*drop)(CUdeviceptr);

static void load_torch(void) {
    REQUIRE(torch = dlopen("./libc10_cuda.so", getenv("LAZY") ? RTLD_LAZY : RTLD_NOW));
    tensor = dlsym(torch, "c10_allocate");
    drop = dlsym(torch, "c10_free");
}

static void begin(void) {
    if (!getenv("LATE")) load_torch();
    start();
    if (torch) return;
    OK(cuMemFree_v2(allocate(256)));
    load_torch();
}

static void two(CUdeviceptr from, CUdeviceptr to) {
    OK(launch(kernel("copy_four"), (void *[]){&from, &to}));
}

static void *drop_elsewhere(void *address) {
    errno = EDOM;
    drop((CUdeviceptr)address);
    REQUIRE(errno == EDOM);
    return NULL;
}

SCENARIO(plain) {
    begin();
    CUdeviceptr first = tensor(1000), second = tensor(3 << 20);
    ((void (*)(void))dlsym(torch, "c10_use_cpu"))();
    touch(second + (2 << 20) + 64);
    pthread_join(spawn(drop_elsewhere, second), NULL);
    pid_t child = fork();
    if (!child) drop(first), _exit(0);
    reap(child);
    OK(cuMemsetD8_v2(tensor(512) + 8, 0, 16));
    printf("%ld reports, %ld bytes\n", *(long *)dlsym(torch, "c10_reports"),
           *(long *)dlsym(torch, "c10_reported_bytes"));
}

static void *churn(void *size) {
    OK(cuCtxSetCurrent(context));
    for (int turn = 0; turn < 20000; turn++) {
        CUdeviceptr passing = tensor((size_t)size);
        OK(cuMemsetD8_v2(passing, 0, (size_t)size));
        if (turn % 100 != 0) drop(passing);
    }
    return NULL;
}

/* Keeps one tensor from its start, and one in a hundred of two threads'. */
SCENARIO(long_run) {
    begin();
    CUdeviceptr oldest = tensor(5 << 20);
    pthread_t other = spawn(churn, 1024);
    churn((void *)512);
    pthread_join(other, NULL);
    touch(oldest + 8);
}

SCENARIO(mistakes) {
    static char host[8192];
    begin();
    CUdeviceptr kept = tensor(4096), gone = tensor(4096), short_one = tensor(512);
    tensor(4096);
    drop(gone);
    touch(gone);
    OK(launch(kernel("axpy"), (void *[]){&(int){1024}, &(float){2}, &kept, &gone}));
    OK(cuMemcpyDtoH_v2(host, gone + 16, 8));
    OK(cuMemcpyHtoD_v2(short_one + 500, host, 20));

    Handle stream, graph, executable;
    CUdeviceptr input = tensor(8192);
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuLaunchKernel(kernel("touch"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&input}, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    drop(input);
    OK(cuGraphLaunch(executable, stream));
}

SCENARIO(legal) {
    begin();
    /* A block is freed and given out again while its kernel may still be running. */
    CUdeviceptr array = tensor(4096), passing = tensor(2048);
    touch(passing);
    drop(passing);
    CUdeviceptr again = tensor(1024);
    REQUIRE(again == passing);
    OK(cuMemsetD8_v2(again, 0, 1024));
    drop(again);
    /* An old pointer in a struct, an end pointer, and a pointer for indices that start at 1. */
    OK(launch(kernel("by_value"), (void *[]){(CUdeviceptr[]){array, passing + 512, 0}}));
    two(array, array + 4096);
    CUdeviceptr gap = tensor(4096), after = tensor(512);
    drop(gap);
    touch(after - 4);

    /* A library passes an address beyond the workspace that it has just been given. */
    CUdeviceptr workspace = tensor(512);
    const char *solver = ".version 8.1\n.target sm_80\n.address_size 64\n"
                         ".visible .entry _Z5solvePfS_(.param .u64 a, .param .u64 b) { ret; }";
    Handle library, solve;
    OK(cuModuleLoadData(&library, solver));
    OK(cuModuleGetFunction(&solve, library, "_Z5solvePfS_"));
    OK(launch(solve, (void *[]){&workspace, &(CUdeviceptr){workspace + 2048}}));

    /* A graph's memory is freed during its capture, and used by it and by others afterwards. */
    Handle stream, graph, executable;
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture_v2(stream, 0));
    CUdeviceptr inner = tensor(1 << 20);
    OK(cuLaunchKernel(kernel("touch"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&inner}, NULL));
    drop(inner);
    CUdeviceptr output = tensor(8192);
    REQUIRE(output == inner);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    touch(inner + 16384);
    OK(cuMemsetD8_v2(inner, 0, 1 << 20));
}

static CUdeviceptr filled(size_t count, float value) {
    CUdeviceptr address = tensor(4 * count);
    OK(cuMemsetD32_v2(address, *(unsigned *)&value, count));
    return address;
}

/* Three launches among NaNs: over a block, a little past it, and along a list of blocks. */
SCENARIO(computing) {
    begin();
    OK(cuModuleLoadDataEx(&module, COMPUTED, 0, NULL, NULL));
    CUdeviceptr head = 0, weights;
    filled((1 << 19) - 128, __builtin_nanf(""));
    CUdeviceptr data = filled(1024, 3);
    filled(1 << 20, 5);
    OK(launch(kernel("scale"), (void *[]){&data, &(uint64_t){1024}}));
    OK(launch(kernel("scale"), (void *[]){&data, &(uint64_t){1100}}));
    OK(cuModuleGetGlobal_v2(&weights, NULL, module, "weights"));
    OK(cuMemcpyHtoD_v2(weights, (uint64_t[]){100, 10, 1}, 24));
    for (uint64_t value = 3; value > 0; value--) {
        CUdeviceptr node = tensor(16);
        OK(cuMemcpyHtoD_v2(node, (uint64_t[]){head, value}, 16));
        head = node;
        tensor(3 << 20);
    }
    OK(launch(kernel("sum_list"), (void *[]){&head, &(CUdeviceptr){tensor(16)}}));
}

/* A graph's kernel uses a block that is freed, and taken by a smaller one, in the same capture. */
SCENARIO(captured) {
    Handle stream, graph, executable;
    begin();
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture_v2(stream, 0));
    tensor(8 << 20);
    CUdeviceptr inner = tensor(8192);
    OK(cuLaunchKernel(kernel("touch"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&inner}, NULL));
    drop(inner);
    REQUIRE(tensor(512) == inner);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
}

/* `elsewhere` puts the tensors in other places. `other` then also reads the wrong one. */
SCENARIO(placed) {
    begin();
    const char *variant = arguments[0] ? arguments[0] : "";
    CUdeviceptr all[3];
    for (int turn = 0; turn < 4; turn++) {
        for (int i = 0; i < 3; i++) all[*variant ? (i + turn) % 3 : i] = tensor(512);
        for (int i = 0; i < 3; i++) OK(cuMemsetD8_v2(all[i], i, 512));
        two(all[turn == 3 && strcmp(variant, "other") == 0], all[2]);
        for (int i = 0; i < 3; i++) drop(all[i]);
    }
}

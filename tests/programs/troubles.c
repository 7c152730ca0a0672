/* Programs that fail, or that get over a failure, for `why` to explain. */
#include "scenario.h"

CUresult cuLogsCurrent(unsigned *, unsigned);
CUresult cuLogsDumpToMemory(unsigned *, char *, size_t *, unsigned);

#define OR_GIVE_UP(call)                                                                           \
    if ((call) != SUCCESS) exit(1)
#define MIB (1 << 20)

static CUresult launch_wide(Handle function, unsigned threads) {
    return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, NULL, NULL, NULL);
}

static char *whole_file(const char *path) {
    size_t size;
    void *bytes = file_at_edge(path, &size);
    return memcpy(calloc(size + 1, 1), bytes, size);
}

SCENARIO(starts) { OR_GIVE_UP(cuInit(0)); }

/* As the runtime of CUDA 13 does. */
SCENARIO(checks_the_version) {
    void *function;
    int version;
    OK(cuGetProcAddress_v2("cuInit", &function, 13000, 0, NULL));
    OK(cuDriverGetVersion(&version));
    if (version < 13000 && arguments[0] && strcmp(arguments[0], "abort") == 0) abort();
    exit(version < 13000 && !arguments[0]);
}

/* FILE KERNEL, then perhaps: GRID_Y BLOCK SHARED CLUSTER */
SCENARIO(loads_and_launches) {
    Handle function;
    start();
    OR_GIVE_UP(cuModuleLoadData(&module, whole_file(arguments[0])));
    OR_GIVE_UP(cuModuleGetFunction(&function, module, arguments[1]));
    LaunchAttribute cluster = {ATTRIBUTE_CLUSTER, .value.words = {1, atoi(arguments[5]), 1}};
    LaunchConfig config = {{1, atoi(arguments[2]), 1}, {atoi(arguments[3]), 1, 1},
                           atoi(arguments[4]),         NULL,
                           &cluster,                   cluster.value.words[1] > 0};
    OR_GIVE_UP(cuLaunchKernelEx(&config, function, NULL, NULL));
}

SCENARIO(loads_lazily) {
    Handle library;
    start();
    kernel("nothing");
    OK(cuLibraryLoadData(&library, whole_file(arguments[0]), NULL, NULL, 0, NULL, NULL, 0));
    setenv("REFUSE_LOAD", "209", 1);
    OR_GIVE_UP(cuLibraryGetModule(&module, library));
}

static void hoard(void) {
    for (int i = 0; i < 3; i++) allocate(300 * MIB);
}

SCENARIO(runs_out) {
    CUdeviceptr more;
    start();
    CUdeviceptr small = allocate(MIB);
    hoard();
    FAILS(cuMemAlloc_v2(&more, 200 * MIB));
    OK(cuMemFree_v2(small));
    exit(1);
}

/* Frees its cache and tries again, as PyTorch does. Then it exits with the code that it is given. */
SCENARIO(retries) {
    CUdeviceptr more;
    start();
    CUdeviceptr cache = allocate(900 * MIB);
    FAILS(cuMemAlloc_v2(&more, 200 * MIB));
    OK(cuMemFree_v2(cache));
    touch(allocate(200 * MIB));
    exit(atoi(arguments[0]));
}

SCENARIO(ignores_a_refusal) {
    start();
    FAILS(launch_wide(kernel("nothing"), 2048));
    touch(allocate(64));
}

SCENARIO(narrows_the_block) {
    start();
    Handle nothing = kernel("nothing");
    FAILS(launch_wide(nothing, 2048));
    OK(launch_wide(nothing, 1024));
}

/* Checks its launches only after the loop, as with cudaGetLastError. */
SCENARIO(checks_late) {
    CUresult worst = SUCCESS;
    start();
    Handle nothing = kernel("nothing");
    for (int i = 0; i < 3; i++) worst |= launch_wide(nothing, 32);
    OR_GIVE_UP(worst);
}

/* Misses a kernel, and then ends by `exit`, by `abort`, or after more `work`. */
SCENARIO(probes) {
    Handle function;
    start();
    kernel("nothing");
    FAILS(cuModuleGetFunction(&function, module, "tuoch"));
    if (strcmp(arguments[0], "abort") == 0) abort();
    if (strcmp(arguments[0], "work") == 0) touch(allocate(64));
    OK(cuModuleUnload(module));
    exit(1);
}

/* Launches a kernel, and then takes the steps that its arguments name. */
SCENARIO(steps) {
    Handle handle;
    CUdeviceptr buffer;
    char bytes[64] = {0};
    start();
    touch(buffer = allocate(64));
    for (char **step = arguments; *step; step++) {
#define ON(name) if (strcmp(*step, name) == 0)
        ON("no-pinning") FAILS(cuMemHostRegister_v2(bytes, sizeof bytes, 0));
        ON("no-memory") FAILS(cuMemAlloc_v2(&(CUdeviceptr){0}, 2000L * MIB));
        ON("no-kernel") FAILS(cuModuleGetFunction(&handle, module, "tuoch"));
        ON("no-module") FAILS(cuModuleLoadData(&handle, BAD_PTX));
        ON("no-copy") FAILS(cuMemcpyHtoD_v2(0, bytes, sizeof bytes));
        ON("no-launch") FAILS(launch_wide(kernel("nothing"), 2048));
        ON("load") OK(cuModuleLoadData(&handle, KERNELS));
        ON("find") kernel("nothing");
        ON("launch") touch(buffer);
        ON("wait") cuCtxSynchronize();
        ON("hang") cuEventSynchronize(NULL);
        ON("pause") puts("paused"), getchar();
        ON("term") raise(SIGTERM);
        ON("kill") raise(SIGKILL);
        ON("crash") raise(SIGSEGV);
        ON("fail") exit(1);
    }
}

SCENARIO(reads_the_log) {
    char text[4096];
    size_t size = sizeof text;
    unsigned iterator;
    start();
    OK(cuLogsCurrent(&iterator, 0));
    FAILS(launch_wide(kernel("nothing"), 2048));
    OK(cuLogsDumpToMemory(&iterator, text, &size, 0));
    REQUIRE(strstr(text, "far too wide") && strstr(text, "Returning 1"));
    printf("at entry %u\n", iterator);
}

/* Launches 30 kernels of a library, then one of its own that faults, 30 more, and `touch` again. */
SCENARIO(buries_the_culprit) {
    static char text[8192] = ".version 8.0\n.target sm_80\n.address_size 64\n";
    char name[40];
    Handle library, function;
    start();
    CUdeviceptr buffer = allocate(64);
    touch(buffer);
    OK(cuCtxSynchronize());
    for (int i = 0; i < 60; i++) sprintf(strchr(text, 0), ".entry nvjet_%d() { ret; }\n", i);
    OK(cuModuleLoadData(&library, text));
    for (int i = 0; i < 60; i++) {
        sprintf(name, "nvjet_%d", i);
        OK(cuModuleGetFunction(&function, library, name));
        OK(launch(function, NULL));
        if (i == 29) OK(launch(kernel("faulting"), (void *[]){&buffer}));
        if (i == 59) touch(buffer);
    }
    OR_GIVE_UP(cuCtxSynchronize());
}

/* Two ranks wait for ever, and then rank 1 crashes. The parent stops the others, as launchers do. */
SCENARIO(one_rank_crashes) {
    pid_t ranks[3];
    int order[] = {0, 2, 1}, output[2];
    char line[100];
    REQUIRE(pipe(output) == 0);
    for (int i = 0; i < 3; i++) {
        if ((ranks[i] = fork()) == 0) {
            dup2(output[1], 1);
            setenv("RANK", (char[]){'0' + order[i], 0}, 1);
            start();
            touch(allocate(64));
            if (order[i] == 1) raise(SIGSEGV);
            cuEventSynchronize(NULL);
        }
        if (order[i] != 1) REQUIRE(read(output[0], line, sizeof line) > 0);
    }
    siginfo_t how;
    REQUIRE(waitid(P_PID, ranks[2], &how, WEXITED | WNOWAIT) == 0);
    puts("rank 1 has crashed");
    getchar();
    for (int i = 0; i < 2; i++) kill(ranks[i], SIGTERM);
    while (wait(NULL) > 0) {}
    exit(1);
}

SCENARIO(waits_for_ever) {
    start();
    touch(allocate(64));
    cuEventSynchronize(NULL);
}

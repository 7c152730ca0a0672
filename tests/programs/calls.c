/* Ordinary calls, and arguments that are hard to read. */
#include "scenario.h"
#include <sys/syscall.h>

SCENARIO(axpy) {
    float in[4] = {1, 2, 3, 4}, out[4], factor = 2.5f;
    unsigned count = 4;
    Handle bad;
    start();
    Handle axpy = kernel("axpy");
    CUdeviceptr x = allocate(256), y = allocate(512), none;
    OK(cuMemcpyHtoD_v2(x, in, sizeof in));
    OK(cuMemcpyDtoD_v2(y, x, 8));
    OK(launch(axpy, (void *[]){&count, &factor, &x, &y}));
    OK(cuMemcpyDtoH_v2(out, y, 4));
    printf("x %#lx, y %#lx, y[0] %g\n", x, y, out[0]);
    printf("empty allocation %d\n", cuMemAlloc_v2(&none, 0));
    printf("bad PTX %d\n", cuModuleLoadData(&bad, BAD_PTX));
    OK(cuMemFree_v2(x));
    OK(cuMemFree_v2(y));
}

/* Two failures that working programs get too, and one that they do not. */
SCENARIO(probes) {
    Handle context;
    CUdeviceptr none;
    cuCtxGetCurrent(&context);
    cuCtxGetCurrent(&context);
    start();
    cuMemAlloc_v2(&none, 0);
}

SCENARIO(no_calls) {}

SCENARIO(init) { printf("%d %d\n", cuInit(0), cuInit(0)); }

SCENARIO(marks) {
    start();
    marks(1, atol(arguments[0]));
}

/* Repeats queries in a seeded order while their answers change, and prints each answer. */
SCENARIO(queries) {
    Handle current;
    int value;
    start();
    srand(1);
    for (int i = 0; i < 20000; i++) {
        int choice = rand() % 16, attribute = rand() % 4 ? 70 + rand() % 8 : rand() % 120;
        if (choice == 0) {
            OK(cuCtxSetCurrent(rand() % 2 ? context : NULL));
        } else if (choice < 6) {
            OK(cuCtxGetCurrent(&current));
            printf("cuCtxGetCurrent \"0x%lx\"\n", (uintptr_t)current);
        } else if (choice < 10) {
            printf("cuCtxGetDevice %s\n", cuCtxGetDevice(&value) ? "null" : "0");
        } else if (cuDeviceGetAttribute(&value, attribute, choice == 15) == SUCCESS) {
            printf("cuDeviceGetAttribute %d\n", value);
        } else {
            puts("cuDeviceGetAttribute null");
        }
    }
}

SCENARIO(capability) {
    int major, minor, old_major, old_minor, warp;
    start();
    OK(cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, 0));
    OK(cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, 0));
    OK(cuDeviceComputeCapability(&old_major, &old_minor, 0));
    OK(cuDeviceGetAttribute(&warp, WARP_SIZE, 0));
    printf("%d.%d %d.%d %d\n", major, minor, old_major, old_minor, warp);
}

#define KEEPS_ERRNO(call)                                                                          \
    do {                                                                                           \
        errno = EXDEV;                                                                             \
        call;                                                                                      \
        REQUIRE(errno == EXDEV);                                                                   \
    } while (0)

static void *errno_on_a_new_thread(void *unused) {
    KEEPS_ERRNO(mark(1));
    return unused;
}

/* Over the `faulty` driver. The recorder's slow paths make system calls, and some of them fail. */
SCENARIO(errno_values) {
    void *address;
    KEEPS_ERRNO(cuInit(0));
    KEEPS_ERRNO(start());
    KEEPS_ERRNO(touch(allocate(16)));
    KEEPS_ERRNO(cuGetProcAddress("cuInit", &address, 12000, 0));
    for (int i = 0; i < 50000; i++) KEEPS_ERRNO(mark(i));
    pthread_join(spawn(errno_on_a_new_thread, 0), NULL);
    errno = 0;
    OK(cuProfilerStart());
    REQUIRE(errno == EDOM);
}

SCENARIO(structures) {
    Handle graph, node[3], stream;
    void *pinned;
    char bytes[64] = {0}, name[64];
    int value;
    start();
    Handle nothing = kernel("nothing");
    OK(cuStreamCreate(&stream, 1));
    OK(cuMemHostAlloc(&pinned, 64, 1 | 2));
    OK(cuDeviceGetName(name, sizeof name, 0));
    OK(cuDeviceGetAttribute(&value, WARP_SIZE, 0));
    FAILS(cuDeviceGetAttribute(&value, 54321, 0));

    LaunchAttribute attributes[] = {{ATTRIBUTE_CLUSTER, .value.words = {2, 3, 5}},
                                    {ATTRIBUTE_PRIORITY, .value.words = {-7}}};
    LaunchConfig config = {
        {4, 6, 10}, {32, 2, 1}, 128, stream, at_edge(attributes, sizeof attributes), 2};
    OK(cuLaunchKernelEx(AT_EDGE(config), nothing, NULL, NULL));

    NodeParams params = {.kernel = {nothing, {77, 1, 1}, {32, 1, 1}}};
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddNode_v2(&node[0], graph, NULL, NULL, 0, AT_EDGE(params)));
    OK(cuGraphAddNode_v2(&node[1], graph, NULL, NULL, 0, &params));
    OK(cuGraphAddNode_v2(&node[2], graph, at_edge(node, 2 * sizeof *node), NULL, 2, &params));

    Copy3D copy = {{.type = MEMORY_HOST, .host = bytes, .pitch = 8, .height = 4},
                   {.type = MEMORY_DEVICE, .device = allocate(64), .pitch = 8, .height = 4},
                   8,
                   4,
                   2};
    OK(cuMemcpy3D_v2(AT_EDGE(copy)));
}

SCENARIO(jit_log) {
    char log[200];
    int options[] = {JIT_MAX_REGISTERS, JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE};
    void *values[] = {(void *)47, log, (void *)sizeof log};
    start();
    REQUIRE(cuModuleLoadDataEx(&module, BAD_PTX, 3, at_edge(options, sizeof options),
                               at_edge(values, sizeof values)) == INVALID_PTX);
    puts(log);
}

SCENARIO(outputs_at_edges) {
    int value = 0;
    char name[10] = {0};
    CUdeviceptr address = 0;
    start();
    OK(cuDeviceGetCount(AT_EDGE(value)));
    OK(cuDeviceGetName(at_edge(name, sizeof name), sizeof name, 0));
    OK(cuMemAlloc_v2(AT_EDGE(address), 16));
    OK(cuModuleLoadData(&module, TEXT_AT_EDGE(KERNELS)));
    OK(cuModuleGetFunction(AT_EDGE(module), module, TEXT_AT_EDGE("nothing")));
}

/* The rest run over the `refusing` driver, which follows no pointer. */

SCENARIO(resource) {
    uint64_t texture;
    ResourceDescriptor resource = {2, .linear = {0xabc000, 0x20, 4, 4096}};
    FAILS(cuTexObjectCreate(&texture, AT_EDGE(resource), NULL, NULL));
    resource.type = 999;
    FAILS(cuTexObjectCreate(&texture, &resource, NULL, NULL));
}

SCENARIO(null_pointers) {
    LaunchConfig config = {.attribute_count = 3};
    FAILS(cuDeviceGetCount(NULL));
    FAILS(cuDeviceGetName(NULL, 100, 0));
    FAILS(cuModuleLoad(NULL, NULL));
    FAILS(cuModuleLoadData(NULL, NULL));
    FAILS(cuModuleLoadDataEx(NULL, NULL, 5, NULL, NULL));
    FAILS(cuModuleGetFunction(NULL, NULL, NULL));
    FAILS(cuLinkAddData_v2(NULL, JIT_INPUT_PTX, NULL, 100, NULL, 0, NULL, NULL));
    FAILS(cuMemcpy3D_v2(NULL));
    FAILS(cuLaunchKernelEx(NULL, NULL, NULL, NULL));
    FAILS(cuLaunchKernelEx(&config, NULL, NULL, NULL));
    FAILS(cuGraphAddNode_v2(NULL, NULL, NULL, NULL, 4, NULL));
    FAILS(cuGetProcAddress(NULL, NULL, 12000, 0));
    FAILS(cuGetExportTable(NULL, NULL));
}

SCENARIO(wild_pointers) {
    void *wild = (char *)at_edge("", 0) + 64;
    FatbinWrapper wrapper = {WRAPPER_MAGIC, 1, wild}, linked = {WRAPPER_MAGIC, 2, wild, wild};
    Handle nodes[2] = {0};
    LaunchAttribute attribute = {ATTRIBUTE_COOPERATIVE};
    LaunchConfig config = {.attributes = AT_EDGE(attribute), .attribute_count = -1};
    FAILS(cuDeviceGetCount(wild));
    FAILS(cuDeviceGetName(wild, 100, 0));
    FAILS(cuModuleLoad(wild, wild));
    FAILS(cuModuleLoadData(wild, wild));
    FAILS(cuModuleLoadData(wild, (void *)-1));
    FAILS(cuModuleLoadData(wild, &wrapper));
    FAILS(cuModuleLoadData(wild, &linked));
    FAILS(cuModuleLoadData(wild, at_edge(".version 8.0", 12)));
    FAILS(cuModuleGetFunction(wild, wild, wild));
    FAILS(cuModuleGetFunction(wild, wild, at_edge("no end", 6)));
    FAILS(cuLinkAddData_v2(wild, JIT_INPUT_PTX, wild, 100, wild, 0, NULL, NULL));
    FAILS(cuLinkAddData_v2(wild, JIT_INPUT_PTX, TEXT_AT_EDGE(KERNELS), -1, NULL, 0, NULL, NULL));
    FAILS(cuMemcpyHtoD_v2(0, wild, 100));
    FAILS(cuGraphAddNode_v2(wild, wild, at_edge(nodes, sizeof nodes), NULL, 1ul << 60, NULL));
    FAILS(cuLaunchKernelEx(&config, wild, NULL, NULL));
    FAILS(cuLaunchKernel(wild, 1, 1, 1, 1, 1, 1, 0, NULL, wild, NULL));
    FAILS(cuGetProcAddress(wild, wild, 12000, 0));
}

/* Prints how many threads it gained by queries, which may come from a handler that interrupted `malloc`. */
SCENARIO(burst_of_queries) {
    struct stat before, after;
    start();
    REQUIRE(stat("/proc/self/task", &before) == 0);
    for (int i = 0; i < 20000; i++) OK(cuDeviceGet(&(int){0}, 0));
    REQUIRE(stat("/proc/self/task", &after) == 0);
    printf("%d\n", (int)(after.st_nlink - before.st_nlink));
}

static off_t size_of_log(void) {
    struct stat about;
    return stat("trace/calls/log.txt", &about) ? -1 : about.st_size;
}

static volatile int worker_launches, is_parked;

static void park(int signal) {
    for (is_parked = signal;;) pause();
}

static void *launch_for_ever(void *context_and_function) {
    Handle *handles = context_and_function;
    OK(cuCtxSetCurrent(handles[0]));
    for (;; worker_launches++) OK(launch(handles[1], (void *[]){&(int64_t){0}}));
}

/* Stops a launching thread for good, most likely just after it has written lines. */
static void park_a_worker(Handle function) {
    Handle handles[2] = {NULL, function};
    pthread_t worker;
    OK(cuCtxGetCurrent(handles));
    signal(SIGUSR1, park);
    REQUIRE(pthread_create(&worker, NULL, launch_for_ever, handles) == 0);
    while (worker_launches < 100) usleep(100);
    for (off_t before = size_of_log(); size_of_log() == before;) {}
    pthread_kill(worker, SIGUSR1);
    while (!is_parked) usleep(100);
}

/* No descriptor may appear while the program makes no call. */
static void close_all_and_idle(void) {
    for (int number = 3; number < 1024; number++) close(number);
    usleep(100000);
    for (int number = 3; number < 1024; number++) REQUIRE(fcntl(number, F_GETFD) == -1);
}

/* Launches until the log has not grown for 20 in a row, or until the count in its second argument.
 * Prints the launches and that row's length. Its first argument says how it ends. */
SCENARIO(burst) {
    int64_t nothing = 0;
    int launches = 0, held = 0, device;
    start();
    Handle function = kernel("number");
    for (; held < 20 && launches < atoi(arguments[1]); launches++) {
        off_t before = size_of_log();
        OK(launch(function, (void *[]){&nothing}));
        OK(cuCtxGetDevice(&device));
        held = size_of_log() == before ? held + 1 : 0;
    }
    printf("%d %d\n", launches, held);
    fflush(stdout);
#define ENDS(how) if (strcmp(arguments[0], how) == 0)
    ENDS("idling") for (puts("ready");;) pause();
    ENDS("with_a_fork") if (fork()) wait(NULL);
    ENDS("with_a_bare_fork") if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) wait(NULL);
    ENDS("with_a_parked_thread") park_a_worker(function);
    ENDS("without_descriptors") close_all_and_idle();
    ENDS("by_a_crash_in_a_call") cuModuleLoadData(&function, (void *)16);
    ENDS("killed_after_slowing_down") {
        for (int i = 0; i < 40; i++, usleep(50000)) OK(launch(function, (void *[]){&nothing}));
        OK(launch(function, (void *[]){&nothing}));
    }
    ENDS("its_main_thread") pthread_exit(NULL);
    if (strstr(arguments[0], "after_a_wait")) OK(cuCtxSynchronize() || cuCtxGetDevice(&device));
    ENDS("without_handlers_after_a_wait") _exit(0);
    ENDS("by_exec_after_a_wait") execlp("true", "true", NULL);
    ENDS("killed_after_a_poll") OK(cuStreamQuery(NULL));
    ENDS("killed_after_a_failure") FAILS(cuDeviceGet(&(int){0}, 99));
    if (strstr(arguments[0], "killed")) raise(SIGKILL);
}

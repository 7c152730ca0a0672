/* Scenarios for the options that work around a call: --inject, --backtrace and --gpu-time. */
#include "scenario.h"
#include "test_clock.h"
#include <dlfcn.h>

CUresult cuDevicePrimaryCtxReset_v2(int);

TestClock test_clock;

static _Thread_local int is_programs;

/* Any thread that is not the program's is the watchdog. */
int clock_gettime(clockid_t clock, struct timespec *time) {
    int is_main = is_programs || gettid() == getpid();
    if (clock != CLOCK_MONOTONIC || (is_main && !test_clock.stopped_ns))
        return syscall(SYS_clock_gettime, clock, time);
    int64_t ns = is_main ? test_clock.stopped_ns : test_clock.watchdog_ns;
    *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    return 0;
}

static size_t free_bytes(void) {
    size_t free, total;
    OK(cuMemGetInfo_v2(&free, &total));
    return free;
}

/* Prints each allocation's status, and whether the driver gave up memory for it. */
SCENARIO(allocations) {
    start();
    for (int i = 0; i < 5; i++) {
        size_t before = free_bytes();
        CUdeviceptr address;
        CUresult status = cuMemAlloc_v2(&address, 1 << 20);
        printf("%d%s ", status, free_bytes() < before ? "+" : "");
    }
}

SCENARIO(queries) {
    start();
    for (int i = 0, device; i < 5; i++) printf("%d ", cuCtxGetDevice(&device));
}

static void run_for(int64_t microseconds, Handle stream) {
    void *params[] = {&microseconds};
    OK(cuLaunchKernel(kernel("number"), 1, 1, 1, 32, 1, 1, 0, stream, params, NULL)); /* launch */
}

static void first_caller(void) { run_for(1, NULL); }

/* It realigns its stack, so the unwind tables describe its frame with expressions. */
static void second_caller(void) {
    volatile char _Alignas(64) aligned = 1;
    volatile char sized[aligned];
    run_for(sized[0] = 1, NULL);
}

SCENARIO(callers) {
    int device;
    FAILS(cuCtxGetDevice(&device));
    start();
    for (int i = 0; i < 3; i++) first_caller();
    second_caller();
    FAILS(cuMemFree_v2(8)); /* bad free */
}

static void die(void *unused) { raise(SIGKILL); }

SCENARIO(killed_in_a_call) {
    start();
    cuLaunchHostFunc(NULL, die, NULL);
}

SCENARIO(kernel_times) {
    start();
    run_for(100000, NULL);
    run_for(200000, NULL);
    OK(launch(kernel("_Z5scalePfi"), (void *[]){&(int64_t){400000}, &(int){0}}));
    OK(cuCtxSynchronize());
    _exit(0);
}

static void await_by_polling(void) {
    while (cuStreamQuery(NULL) != SUCCESS) usleep(1000);
}

SCENARIO(times_on_an_idle_gpu) {
    start();
    for (int i = 0; i < 100; i++) {
        run_for(110, NULL);
        await_by_polling();
    }
}

SCENARIO(times_at_reset_and_exit) {
    start();
    run_for(1000, NULL);
    await_by_polling();
    OK(cuDevicePrimaryCtxReset_v2(0));
    run_for(50000, NULL);
    await_by_polling();
    pid_t child = fork();
    if (child == 0) exit(0);
    reap(child);
}

SCENARIO(times_and_capture) {
    Handle stream, graph, executable;
    start();
    OK(cuStreamCreate(&stream, 0));
    run_for(20000, stream);
    OK(cuStreamBeginCapture_v2(stream, 0));
    run_for(1, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
}

/* The graph has two kernels of one name, from two modules. */
SCENARIO(kernels_copies_and_graphs) {
    Handle stream, graph, executable, second, twin;
    start();
    OK(cuStreamCreate(&stream, 0));
    CUdeviceptr buffer = allocate(2048);
    for (int i = 1; i <= 3; i++) run_for(i, stream);
    OK(cuMemcpyDtoD_v2(buffer, buffer + 1024, 1024));
    OK(cuModuleLoadData(&second, KERNELS));
    OK(cuModuleGetFunction(&twin, second, "number"));
    OK(cuStreamBeginCapture_v2(stream, 0));
    run_for(1000, stream);
    OK(cuLaunchKernel(twin, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&(int64_t){1000}}, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    _exit(0);
}

SCENARIO(failure_in_a_pause) {
    start();
    void *params[] = {&(int64_t){1}};
    FAILS(cuLaunchKernel(kernel("number"), 0, 1, 1, 32, 1, 1, 0, NULL, params, NULL));
    run_for(999, NULL);
    OK(cuCtxSynchronize());
}

SCENARIO(pending_dlerror) {
    start();
    Handle number = kernel("number");
    REQUIRE(!dlopen("/no/such/library", RTLD_NOW));
    OK(launch(number, (void *[]){&(int64_t){1}}));
    REQUIRE(strstr(dlerror() ?: "", "/no/such/library"));
}

static void launch_once(int unused) {
    is_programs = 1;
    OK(cuCtxSetCurrent(context));
    run_for(1, NULL);
    OK(cuCtxSynchronize());
}

SCENARIO(launch_under_the_loaders_lock) {
    start();
    signal(SIGUSR1, launch_once);
    REQUIRE(dlopen(arguments[0], RTLD_NOW));
}

/* It takes the CUPTI that its argument names, between two launches. */
SCENARIO(own_profiler) {
    start();
    run_for(5, NULL);
    int (*subscribe)(void **, void *, void *) =
        dlsym(dlopen(arguments[0], RTLD_NOW), "cuptiSubscribe");
    printf("subscribing gave %d\n", subscribe(&(void *){0}, die, NULL));
    run_for(6, NULL);
    OK(cuCtxSynchronize());
}

/* Makes as many calls as its argument says, with one failure in the middle. */
SCENARIO(long_with_a_failure) {
    uintptr_t half = atol(arguments[0]) / 2;
    start();
    marks(1, half);
    FAILS(cuMemFree_v2(8));
    marks(half + 1, 2 * half);
}

SCENARIO(wrong_ptx) {
    Handle wrong;
    start();
    touch(allocate(1 << 20));
    FAILS(cuModuleLoadData(&wrong, BAD_PTX));
}

SCENARIO(dies_outside_a_call) {
    start();
    raise(SIGKILL);
}

SCENARIO(fabric_probe) {
    start();
    FAILS(cuMemCreate(&(uint64_t){0}, 1 << 21, &(MemoryProperties){0}, 0));
}

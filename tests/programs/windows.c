/* Work inside and outside the windows of --from-profiler. */
#include "scenario.h"

CUresult cuProfilerStop(void);

static void numbered(uint64_t value) { OK(launch(kernel("number"), (void *[]){&value})); }

static void step(CUdeviceptr buffer, uint64_t number) {
    char byte;
    mark(number);
    numbered(number);
    touch(buffer);
    OK(cuMemcpyDtoH_v2(&byte, buffer, 1));
    OK(cuCtxSynchronize());
}

/* Steps 3, 4 and 8 are in windows. Starting twice needs no second stop. */
SCENARIO(steps) {
    start();
    OK(cuMemFree_v2(allocate(4096)));
    CUdeviceptr buffer = allocate(64);
    for (int number = 1; number <= 10; number++) {
        if (number == 3 || number == 4 || number == 8) OK(cuProfilerStart());
        if (number == 1) OK(cuMemsetD8_v2(buffer, 1, 64));
        step(buffer, number);
        if (number == 4 || number == 8 || number == 9) OK(cuProfilerStop());
    }
    OK(cuMemFree_v2(buffer));
    puts("done");
}

SCENARIO(graph) {
    Handle stream, graph, executable;
    start();
    CUdeviceptr buffer = allocate(64);
    Handle function = kernel("touch");
    OK(cuStreamCreate(&stream, 1));
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&buffer}, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    numbered(1);
    OK(cuGraphLaunch(executable, stream));
    OK(cuProfilerStart());
    OK(cuGraphLaunch(executable, stream));
    OK(cuProfilerStop());
    OK(cuGraphLaunch(executable, stream));
}

/* The driver gives the destroyed event's handle out again, outside the window. */
SCENARIO(handles) {
    Handle event;
    start();
    OK(cuProfilerStart());
    OK(cuEventCreate(&event, 0));
    OK(cuEventDestroy_v2(event));
    OK(cuProfilerStop());
    OK(cuEventCreate(&event, 0));
    CUdeviceptr buffer = allocate(64);
    OK(cuMemFree_v2(buffer));
    OK(cuProfilerStart());
    OK(cuEventRecord(event, NULL));
    touch(buffer);
}

/* The window's one launch is innocent. */
SCENARIO(fault_outside) {
    start();
    CUdeviceptr buffer = allocate(64);
    OK(cuProfilerStart());
    touch(buffer);
    OK(cuProfilerStop());
    OK(launch(kernel("faulting"), (void *[]){&buffer}));
    FAILS(cuCtxSynchronize());
    exit(1);
}

SCENARIO(retry_outside) {
    start();
    Handle function = kernel("nothing");
    FAILS(cuLaunchKernel(function, 1, 1, 1, 4096, 1, 1, 0, NULL, NULL, NULL));
    OK(launch(function, NULL));
    OK(cuProfilerStart());
    numbered(1);
}

/* Works on, unseen, after a window that ends with a launch and no wait. */
SCENARIO(goes_on) {
    start();
    OK(cuProfilerStart());
    numbered(1);
    OK(cuProfilerStop());
    puts("paused");
    for (;; usleep(10000)) numbered(2);
}

SCENARIO(capability) {
    int major;
    start();
    OK(cuDeviceGetAttribute(&major, 75, 0));
    printf("%d %d\n", major, cuCtxSynchronize());
}

SCENARIO(forks) {
    start();
    OK(cuProfilerStart());
    pid_t child = fork();
    if (!child) {
        OK(cuInit(0));
        mark(1);
        _exit(0);
    }
    reap(child);
    mark(2);
}

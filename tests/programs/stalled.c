/* Programs that come to a halt, for `why` and `top`. */
#include "scenario.h"

#define ENTRY(name) ".visible .entry " #name "(.param .u64 data, .param .u32 turn) { ret; }\n"
static const char CODE[] = ".version 8.0\n.target sm_80\n.address_size 64\n" ENTRY(step) ENTRY(tail)
    ENTRY(exchange) ENTRY(ncclDevKernel_AllReduce) ENTRY(spin_for_ever) ENTRY(illegal);

/* Takes the steps that its arguments name. `KERNEL:TURN` launches a kernel, which on the `gated` driver
 * hangs in turn 13. */
SCENARIO(steps) {
    Handle stream = NULL, function, event;
    start();
    OK(cuModuleLoadData(&module, CODE));
    CUdeviceptr data = allocate(3 << 20);
    for (char **step = arguments; *step; step++) {
        char *colon = strchr(*step, ':');
        if (colon) {
            unsigned turn = atoi(colon + 1);
            OK(cuModuleGetFunction(&function, module, strndup(*step, colon - *step)));
            OK(cuLaunchKernel(function, 2, 1, 1, 64, 1, 1, 0, stream, (void *[]){&data, &turn}, NULL));
        }
#define ON(name) if (strcmp(*step, name) == 0)
        ON("stream") OK(cuStreamCreate(&stream, 1));
        ON("capture") OK(cuStreamBeginCapture_v2(stream, 0));
        ON("graph") {
            Handle graph, executable;
            OK(cuStreamEndCapture(stream, &graph));
            OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
            OK(cuGraphLaunch(executable, stream));
        }
        ON("null") data = 0;
        ON("grow") allocate(5 << 20);
        ON("wait") OK(cuCtxSynchronize());
        ON("read") puts("reading"), getchar();
        ON("sleep") for (;;) pause();
        ON("poll") {
            OK(cuEventCreate(&event, 0));
            OK(cuEventRecord(event, stream));
            while (cuEventQuery(event) != SUCCESS) usleep(1000);
        }
        ON("go-on") for (;; usleep(1000)) OK(cuMemsetD8_v2(data, 0, 16));
    }
}

/* Launches kernels of a module that the test gives, for the `reporting` driver to act out. */
#include "scenario.h"

/* After the module come pairs of a kernel and a number, which the kernel finds in its buffer. */
SCENARIO(launch) {
    start();
    OK(cuModuleLoadData(&module, file_at_edge(arguments[0], NULL)));
    for (char **pair = arguments + 1; *pair; pair += 2) {
        CUdeviceptr buffer = allocate(64);
        OK(cuMemcpyHtoD_v2(buffer, (int[16]){atoi(pair[1])}, 64));
        OK(cuLaunchKernel(kernel(pair[0]), 2, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&buffer}, NULL));
    }
    puts("launched");
}

/* Two training steps whose tensors share allocations of 20 MiB, as those of a caching allocator do.
 * The simulated driver runs no kernel, so a copy stands for each output. The argument seeds
 * the numbers. */
#include "../../programs/driver_api.h"
#include <stdio.h>
#include <stdlib.h>

enum { LAUNCHES = 700, SEGMENTS = 8, SLOTS = 40, TENSOR_BYTES = 512 << 10 };

static const char KERNEL[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                             ".visible .entry layer(.param .u64 x, .param .u64 w, .param .u64 y) { ret; }\n";
static CUdeviceptr segments[SEGMENTS];
static float numbers[TENSOR_BYTES / sizeof(float)];

#define CHECK(call) ((call) ? fprintf(stderr, "tensor_steps: %s failed\n", #call), exit(3) : (void)0)

static CUdeviceptr tensor(int index) { return segments[index % SEGMENTS] + index / SEGMENTS % SLOTS * TENSOR_BYTES; }

static void fill(int index) {
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) numbers[i] = drand48() - 0.5;
    CHECK(cuMemcpyHtoD_v2(tensor(index), numbers, TENSOR_BYTES));
}

int main(int count, char **words) {
    Handle context, module, kernel;
    CHECK(count != 2);
    srand48(atol(words[1]));
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, KERNEL) || cuModuleGetFunction(&kernel, module, "layer"));
    for (int i = 0; i < SEGMENTS; i++) CHECK(cuMemAlloc_v2(&segments[i], SLOTS * TENSOR_BYTES));
    for (int i = 0; i < SEGMENTS * SLOTS; i++) fill(i);
    for (int i = 0; i < LAUNCHES; i++) {
        CUdeviceptr x = tensor(i), w = tensor(i + 163), y = tensor(i + 1);
        fill(i);
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&x, &w, &y}, NULL));
    }
    CHECK(cuCtxSynchronize());
}

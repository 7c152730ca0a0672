/* The program that docs/tutorial.md debugs. It has one bug, which makes a kernel fault. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The few Driver API functions that it uses, so that it builds without the CUDA toolkit. */
typedef uint64_t CUdeviceptr;
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
int cuMemFree_v2(CUdeviceptr address);
int cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **arguments, void **extra);

/* A kernel in which each thread applies an instruction to its own element of `data`. */
#define KERNEL(name, instruction)                                                                  \
    ".visible .entry " name "(.param .u64 data, .param .f32 value) {\n"                            \
    "    .reg .u32 %thread;\n"                                                                     \
    "    .reg .u64 %address;\n"                                                                    \
    "    .reg .f32 %element, %value;\n"                                                            \
    "    ld.param.u64 %address, [data];\n"                                                         \
    "    ld.param.f32 %value, [value];\n"                                                          \
    "    mov.u32 %thread, %tid.x;\n"                                                               \
    "    mad.wide.u32 %address, %thread, 4, %address;\n"                                           \
    "    ld.f32 %element, [%address];\n"                                                           \
    "    " instruction " %element, %element, %value;\n"                                            \
    "    st.f32 [%address], %element;\n"                                                           \
    "    ret;\n"                                                                                   \
    "}\n"

static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
    KERNEL("scale", "mul.f32") KERNEL("shift", "add.f32") KERNEL("clamp", "min.f32");

static void *module;

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "CUDA error %d\n", status);
    exit(1);
}

/* Like many programs, this leaves errors to the next synchronisation. */
static void launch(const char *name, CUdeviceptr data, float value) {
    void *kernel;
    cuModuleGetFunction(&kernel, module, name);
    cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&data, &value}, NULL);
}

/* Moves a buffer into an allocation of twice its size. */
static void grow(CUdeviceptr *buffer, size_t *bytes) {
    CUdeviceptr larger;
    check(cuMemAlloc_v2(&larger, 2 * *bytes));
    check(cuMemcpyDtoD_v2(larger, *buffer, *bytes));
    check(cuCtxSynchronize());
    check(cuMemFree_v2(*buffer));
    *buffer = larger;
    *bytes *= 2;
}

int main(void) {
    void *context;
    CUdeviceptr buffer;
    size_t bytes = 64 << 20;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuModuleLoadData(&module, PTX));
    check(cuMemAlloc_v2(&buffer, bytes));

    CUdeviceptr second_row = buffer + 1024;
    for (int step = 1; step <= 3; step++) {
        if (step == 3) grow(&buffer, &bytes);
        launch("scale", buffer, 2);
        launch("shift", second_row, 1);
        launch("clamp", buffer, 100);
        check(cuCtxSynchronize());
        fprintf(stderr, "step %d done\n", step);
    }
    return 0;
}

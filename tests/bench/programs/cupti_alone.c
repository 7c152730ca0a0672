/* Has CUPTI time every kernel, and throws its records away: the least that such times can cost. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

enum { CONCURRENT_KERNELS = 10, BUFFER_BYTES = 128 << 10 };

static void requested(void **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(*size = BUFFER_BYTES);
    *most_records = 0;
}

static void completed(void *context, uint32_t stream, void *buffer, size_t size, size_t filled) {
    free(buffer);
}

/* Gives 0 for success. */
int start(void) {
    void *cupti = dlopen("libcupti.so.13", RTLD_NOW) ?: dlopen("libcupti.so.12", RTLD_NOW);
    int (*take_buffers)(void *, void *) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
    int (*enable)(int) = dlsym(cupti, "cuptiActivityEnable");
    return !cupti || take_buffers(requested, completed) || enable(CONCURRENT_KERNELS);
}

/* Opens the driver by the path that it is given, as some language bindings do, and copies through the GPU. */
#include "driver.h"
#include <dlfcn.h>

#define CALL(function, ...) CHECK(((__typeof__(function) *)dlsym(driver, #function))(__VA_ARGS__))

int main(int count, char **words) {
    void *driver = count > 1 ? dlopen(words[1], RTLD_NOW) : NULL;
    if (!driver) return 2;
    CUcontext context;
    CUdeviceptr buffer;
    unsigned values[4];
    int version;
    CALL(cuInit, 0);
    CALL(cuDriverGetVersion, &version);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuMemAlloc_v2, &buffer, sizeof values);
    CALL(cuMemsetD32_v2, buffer, 42, 4);
    CALL(cuMemcpyDtoH_v2, values, buffer, sizeof values);
    CALL(cuMemFree_v2, buffer);
    printf("driver %d, value %u\n", version, values[3]);
    return 0;
}

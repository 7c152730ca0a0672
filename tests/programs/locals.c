/* A program whose thread-local variables take more than a usual stack, as those of some Fortran codes do.
 * glibc takes them out of each new thread's stack. */
#include "scenario.h"

enum { LOCAL_BYTES = 9 << 20, IMAGE_BYTES = 3 << 20, BUFFER_BYTES = 16 << 20 };

__thread char locals[LOCAL_BYTES];

SCENARIO(work) {
    static const char HEAD[] = ".version 8.0\n.target sm_80\n.address_size 64\n";
    Handle large;
    start();
    memset(locals, '\n', IMAGE_BYTES);
    memcpy(locals, HEAD, strlen(HEAD));
    OK(cuModuleLoadData(&large, locals));
    CUdeviceptr buffer = allocate(BUFFER_BYTES);
    for (int i = 0; i < LOCAL_BYTES; i++) locals[i] = rand() % 16;
    OK(cuMemcpyHtoD_v2(buffer, locals, LOCAL_BYTES));
    for (int i = 0; i < 3; i++) touch(buffer);
    OK(cuCtxSynchronize());
}

/* A few of the simulated driver's functions, and none that tells a kernel's name or parameters.
 * It is not linked to that driver, or dlsym would find the rest there. */
#include <dlfcn.h>

#ifdef __aarch64__
#define JUMP_THROUGH(word) "adrp x16, " word "\nldr x16, [x16, :lo12:" word "]\nbr x16"
#else
#define JUMP_THROUGH(word) "jmp *" word "(%rip)"
#endif

#define FORWARD(name)                                                                              \
    __attribute__((used)) static void *real_##name;                                                \
    __attribute__((constructor)) static void find_##name(void) {                                   \
        real_##name = dlsym(dlopen(SIMULATED_DRIVER, RTLD_NOW), #name);                            \
    }                                                                                              \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n.balign 4\n"       \
            #name ": " JUMP_THROUGH("real_" #name) "\n.popsection");

FORWARD(cuInit)
FORWARD(cuDevicePrimaryCtxRetain)
FORWARD(cuCtxSetCurrent)
FORWARD(cuModuleLoadData)
FORWARD(cuModuleGetFunction)
FORWARD(cuLibraryLoadData)
FORWARD(cuLibraryGetKernel)
FORWARD(cuMemAlloc_v2)
FORWARD(cuLaunchKernel)

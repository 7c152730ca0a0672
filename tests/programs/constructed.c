/* As a program, it opens a library. As that library, it works in its constructor, and so with the loader's lock. */
#include "scenario.h"
#include <dlfcn.h>

#ifdef AS_LIBRARY
__attribute__((constructor)) static void work(void) {
    start();
    touch(allocate(9 << 20));
    OK(cuCtxSynchronize());
}
#endif

SCENARIO(open) { REQUIRE(dlopen(arguments[0], RTLD_NOW)); }

/* A message of the loader's outlasts a child's first call. */
SCENARIO(child_keeps_its_error) {
    start();
    pid_t child = fork();
    if (child == 0) {
        REQUIRE(!dlopen("./missing.so", RTLD_NOW));
        cuInit(0);
        _exit(!dlerror());
    }
    reap(child);
}

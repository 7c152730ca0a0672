/* The simulated driver, but able to crash, block and set errno. */
#include "wrapping.h"
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

CUresult cuModuleLoadData(Handle *module, const void *image) {
    if (strncmp(image, "// crash", 8) == 0) *(volatile int *)8 = 0;
    if (strncmp(image, "// kill", 7) == 0) raise(SIGKILL);
    return SIMULATED(cuModuleLoadData)(module, image);
}

CUresult cuFuncGetAttribute(int *value, int attribute, Handle function) {
    if (getenv("KILL_WHEN_ASKED")) raise(SIGKILL);
    return SIMULATED(cuFuncGetAttribute)(value, attribute, function);
}

CUresult cuEventSynchronize(Handle event) {
    puts("blocked in the driver");
    for (;;) pause();
}

CUresult cuProfilerStart(void) {
    errno = EDOM;
    return SUCCESS;
}

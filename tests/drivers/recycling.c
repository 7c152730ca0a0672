/* The simulated driver, but each kernel's function has the handle that the first had. */
#include "wrapping.h"

CUresult cuKernelGetName(const char **, Handle);

CUresult cuKernelGetFunction(Handle *function, Handle kernel) {
    static Handle first;
    const char *name = "";
    SIMULATED(cuKernelGetName)(&name, kernel);
    if (strcmp(name, "cutape_graph_mark") == 0) return NOT_FOUND;
    CUresult status = first ? SUCCESS : SIMULATED(cuKernelGetFunction)(&first, kernel);
    *function = first;
    return status;
}

/* The simulated driver, but each kernel's function has the handle that the first had. */
#include "wrapping.h"

CUresult cuKernelGetFunction(Handle *function, Handle kernel) {
    static Handle first;
    CUresult status = first ? SUCCESS : SIMULATED(cuKernelGetFunction)(&first, kernel);
    *function = first;
    return status;
}

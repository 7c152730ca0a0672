/* The simulated driver, on which a kernel never ends if its second parameter is 13. */
#include "wrapping.h"

CUresult cuFuncGetModule(Handle *, Handle);

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    Handle module;
    if (params && *(unsigned *)params[1] == 13) {
        SIMULATED(cuFuncGetModule)(&module, function);
        SIMULATED(cuModuleGetFunction)(&function, module, "spin_for_ever");
    }
    return SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params,
                                     extra);
}

/* The simulated driver, but it has no use for any fatbin: none has code for its device. */
#include "wrapping.h"

CUresult cuModuleLoadData(Handle *module, const void *image) {
    return memcmp(image, "\x50\xed\x55\xba", 4) ? SIMULATED(cuModuleLoadData)(module, image) : 209;
}

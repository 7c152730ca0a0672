/* The simulated driver, but with events that are ten seconds apart. Its kernels run inside their
 * launch calls, and would otherwise leave events nothing to time. */
#include "wrapping.h"

CUresult cuEventElapsedTime(float *milliseconds, Handle first, Handle second) {
    return *milliseconds = 10000, SUCCESS;
}

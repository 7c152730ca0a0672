/* The simulated driver, but with streams that stay busy and events that are ten seconds apart. Its
 * kernels run inside their launch calls, and would otherwise leave events nothing to time. */
#include "wrapping.h"

enum { NOT_READY = 600 };

CUresult cuStreamQuery(Handle stream) { return NOT_READY; }

CUresult cuEventElapsedTime(float *milliseconds, Handle first, Handle second) {
    return *milliseconds = 10000, SUCCESS;
}

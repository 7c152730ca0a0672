/* The simulated driver, on which no event ever completes, and a stream at every 5,000th query. */
#include "wrapping.h"

enum { NOT_READY = 600 };

CUresult cuEventQuery(Handle event) { return NOT_READY; }

CUresult cuStreamQuery(Handle stream) {
    static unsigned queries;
    return ++queries % 5000 ? NOT_READY : SUCCESS;
}

/* Tells a test driver whether a stream is being captured. */
#pragma once
#include "wrapping.h"

static int capturing;

CUresult cuStreamBeginCapture_v2(Handle stream, int mode) {
    capturing = 1;
    return SIMULATED(cuStreamBeginCapture_v2)(stream, mode);
}

CUresult cuStreamEndCapture(Handle stream, Handle *graph) {
    capturing = 0;
    return SIMULATED(cuStreamEndCapture)(stream, graph);
}

// The source of the images. The kernels differ in how their parameters are laid out.

// It has the signature of the axpy in ../programs/kernels.ptx.
extern "C" __global__ void axpy(unsigned count, float factor, const float *x, float *y) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) y[at] += factor * x[at];
}

struct Span {
    short first;
    double *values;
};

// Padding follows the first and the third parameter.
__global__ void clamp(bool upper, Span span, unsigned short index, double limit) {
    double &value = span.values[span.first + index];
    value = upper ? fmin(value, limit) : fmax(value, limit);
}

#ifdef LARGE_PARAMETERS
// A cubin describes parameters in another form once they pass 4 KiB.
struct Table {
    int entries[5000];
};

extern "C" __global__ void look_up(char index, const __grid_constant__ Table table, int *out) {
    *out = table.entries[index];
}
#endif

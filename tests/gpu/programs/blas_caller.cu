// Launches one kernel of its own, and has cuBLAS launch others. The library is named on the
// command line, so that building needs none of its files. A leading dimension may follow it.
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

__global__ void own_fill(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

int main(int count, char **words) {
    void *blas = count > 1 ? dlopen(words[1], RTLD_NOW) : nullptr;
    if (!blas) return fprintf(stderr, "cannot open cuBLAS: %s\n", dlerror()), 1;
    auto create = (int (*)(void **))dlsym(blas, "cublasCreate_v2");
    auto multiply = (int (*)(void *, int, int, int, int, int, const float *, const float *, int,
                             const float *, int, const float *, float *, int))
        dlsym(blas, "cublasSgemm_v2");
    const int n = 256, leading = count > 2 ? atoi(words[2]) : n;
    const float one = 1, zero = 0;
    float *a, *c, corner = 0;
    void *handle;
    cudaMalloc(&a, n * n * sizeof *a);
    cudaMalloc(&c, n * n * sizeof *c);
    own_fill<<<n, n>>>(a); // own launch
    if (int status = create(&handle)) return fprintf(stderr, "cublasCreate: %d\n", status), 1;
    int status = multiply(handle, 0, 0, n, n, n, &one, a, leading, a, n, &zero, c, n); // library launch
    cudaMemcpy(&corner, c, sizeof corner, cudaMemcpyDeviceToHost);
    printf("%d %.0f\n", status, corner);
}

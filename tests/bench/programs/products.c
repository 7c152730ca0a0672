/* Multiplies matrices as PyTorch does with cuBLASLt, through the stand-ins of tests/libraries. Each
 * line on stdin, `products COUNT 1`, gets the nanoseconds of one of the library's calls on stdout. */
#include "../../libraries/declarations.h"
#include "../../programs/driver_api.h"
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { CALLS = 13 };

static int product(void) {
    static char data[1];
    const float one = 1, zero = 0;
    Object settings, layouts[3];
    int failed = cublasLtMatmulDescCreate(&settings, COMPUTE_32F, R_32F);
    failed |= cublasLtMatmulDescSetAttribute(settings, TRANSB, &(int){OP_T}, 4);
    failed |= cublasLtMatmulDescSetAttribute(settings, EPILOGUE, &(int){BIAS}, 4);
    failed |= cublasLtMatmulDescSetAttribute(settings, POINTER_MODE, &(int){0}, 4);
    for (int i = 0; i < 3; i++) failed |= cublasLtMatrixLayoutCreate(&layouts[i], R_16BF, 512, 512, 512);
    Object a = layouts[0], b = layouts[1], d = layouts[2];
    failed |= cublasLtMatmulAlgoGetHeuristic(data, settings, a, b, d, d, NULL, 1, NULL, &(int){0}) != UNSUPPORTED;
    failed |= cublasLtMatmul(data, settings, &one, data, a, data, b, &zero, data, d, data, d, NULL, data, 0, NULL);
    for (int i = 0; i < 3; i++) failed |= cublasLtMatrixLayoutDestroy(layouts[i]);
    return failed | cublasLtMatmulDescDestroy(settings);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    Handle context;
    long count;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 3;
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", getpid());
    while (scanf("%*s %ld %*d", &count) == 1) {
        double start = now();
        for (long i = 0; i < count; i++)
            if (product()) return 3;
        printf("%.3f\n", (now() - start) / count / CALLS);
    }
}

// Calls BLAS amid state of the program's own: floating-point modes, a graph capture, closed descriptors.
//
// Usage: blas_surroundings LIBRARY GEMM SCENARIO. With -DOPTIONAL, it uses a BLAS only if there is one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <xmmintrin.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

#ifdef OPTIONAL
__attribute__((weak)) double cblas_ddot(int, const double *, int, const double *, int);
static void *volatile in_data = cblas_ddot;

__attribute__((constructor)) static void probe(void) {
    double x = 3;
    int is_found = dlsym(RTLD_DEFAULT, "cblas_ddot") != 0, has_error = dlerror() != 0;
    printf("%g %d %d %d\n", cblas_ddot ? cblas_ddot(1, &x, 1, &x, 1) : -1, in_data != 0, is_found, has_error);
}

int main(int count, char **libraries) {
    while (*++libraries) CHECK(dlopen(*libraries, RTLD_NOW));
}

#else
static void (*gemm)(const void *, ...);

// The last element of the product of two matrices whose last elements are x and y.
static double product(long n, double x, double y) {
    double *a = calloc(3 * n * n, 8), *b = a + n * n, *c = b + n * n, one = 1, zero = 0;
    b[-1] = x, c[-1] = y;
    gemm("N", "N", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    double last = c[n * n - 1];
    free(a);
    return last;
}

static void in_mode(unsigned mode, double x, double y) {
    _mm_setcsr(mode);
    double result = product(96, x, y);
    // Leaves out the flag for subnormal inputs, which C does not have.
    unsigned after = _mm_getcsr() & ~_MM_EXCEPT_DENORM;
    // On some processors OpenBLAS's own bookkeeping is inexact, although the product is not.
    if (result == 15) after &= ~_MM_EXCEPT_INEXACT;
    _mm_setcsr(_MM_MASK_MASK);
    printf("%a %#x\n", result, after);
}

static void trapped(int signal) { puts("trapped"), fflush(stdout), _exit(0); }

static void floats(void) {
    in_mode(_MM_MASK_MASK, 3, 5), in_mode(_MM_MASK_MASK, 0.1, 0.7), in_mode(_MM_MASK_MASK, 1e-160, 1e-150);
    in_mode(_MM_MASK_MASK, 1e200, 1e200), in_mode(_MM_MASK_MASK, __builtin_inf(), 0);
    in_mode(_MM_MASK_MASK | _MM_ROUND_DOWN, 0.1, 0.1), in_mode(_MM_MASK_MASK | _MM_ROUND_UP, 0.1, 0.1);
    in_mode(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON, 1e-160, 1e-150);
    signal(SIGFPE, trapped);
    in_mode(_MM_MASK_MASK & ~_MM_MASK_OVERFLOW, 1e200, 1e200);
}

#define DRIVER(name, ...) CHECK(!((int (*)())dlsym(driver, #name))(__VA_ARGS__))

// The GPU starts within the first capture, and needs more memory within the second.
static void capture(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *stream, *graph;
    int global = 0;
    DRIVER(cuInit, 0);
    DRIVER(cuCtxCreate_v2, &context, 0, 0);
    DRIVER(cuStreamCreate, &stream, 1);
    for (long n = 64; n <= 256; n *= 4) {
        DRIVER(cuStreamBeginCapture_v2, stream, global);
        CHECK(product(n, 3, 5) == 15);
        DRIVER(cuStreamEndCapture, stream, &graph);
    }
    DRIVER(cuThreadExchangeStreamCaptureMode, &global);
    CHECK(global == 0);
    DRIVER(cuCtxPopCurrent_v2, &context);
}

static void closing(const char *how) {
    int below = open("/dev/null", O_RDONLY);
    CHECK(product(64, 3, 5) == 15);
    int above = fcntl(below, F_DUPFD, 200);
    if (!strcmp(how, "closefrom")) closefrom(3);
    else if (!strcmp(how, "close_range")) CHECK(!close_range(3, ~0u, 0));
    else for (int number = 3; number < 1024; number++) close(number);
    CHECK(fcntl(below, F_GETFD) < 0 && fcntl(above, F_GETFD) < 0);
    CHECK(product(256, 3, 5) == 15);
}

int main(int count, char **arguments) {
    CHECK(count == 4 && dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL));
    CHECK(gemm = dlsym(RTLD_DEFAULT, arguments[2]));
#define IS(name) !strcmp(arguments[3], name)
    if (IS("floats")) floats();
    else if (IS("capture")) capture();
    else if (IS("stderr-reused")) close(2), CHECK(creat("own", 0600) == 2), product(8, 1, 1);
    else if (IS("stderr-closed")) close(2), product(8, 1, 1), CHECK(fcntl(2, F_GETFD) < 0);
    else if (IS("stderr-broken")) {
        int ends[2];
        CHECK(!pipe(ends) && dup2(ends[1], 2) == 2 && !close(ends[0]));
        execl(arguments[0], arguments[0], arguments[1], arguments[2], "product", NULL);
    } else if (IS("stderr-full")) {
        CHECK(dup2(creat("own", 0600), 2) == 2 && !setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}));
        execl(arguments[0], arguments[0], arguments[1], arguments[2], "product", NULL);
    } else if (IS("product")) product(8, 1, 1);
    else closing(arguments[3]);
}
#endif

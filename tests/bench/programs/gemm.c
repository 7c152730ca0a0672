// Times BLAS calls. Prints its pid, and then for each line `WHAT N REPEATS` the seconds of one repeat.
//
// WHAT is s or d, and then: `linked` for the gemm that the loader chose; `own` for that of the BLAS
// in argv[1]; `plain` for three ordinary copies and the kernel of the cuBLAS in argv[2]; `power` for a
// gemv, a norm and a scaling; `malloc` and `libc` for an allocation with and without the loader's choice.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define JOIN(a, b) a##b
#define WITH(prefix, name) JOIN(prefix, name)
#define BLAS(name) WITH(PREFIX, name)
#define QUOTE(text) #text
#define STRING(text) QUOTE(text)

typedef void Gemm(char *, char *, int *, int *, int *, void *, void *, int *, void *, int *, void *, void *, int *);
Gemm BLAS(sgemm_), BLAS(dgemm_);
void BLAS(dgemv_)(char *, int *, int *, double *, void *, int *, void *, int *, double *, void *, int *);
void BLAS(dscal_)(int *, double *, void *, int *);
double BLAS(dnrm2_)(int *, void *, int *);
void *__libc_malloc(size_t), __libc_free(void *);

static void *a, *b, *c, *one, *zero;
static int order, is_double;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void demand(int condition, const char *what) {
    if (!condition) fprintf(stderr, "%s failed\n", what), exit(1);
}

static double at(void *matrix, size_t index) { return is_double ? ((double *)matrix)[index] : ((float *)matrix)[index]; }

static void prepare(int n, int wants_double) {
    static double doubles[] = {1, 0};
    static float floats[] = {1, 0};
    if (n == order && wants_double == is_double) return;
    order = n, is_double = wants_double;
    one = is_double ? (void *)doubles : floats, zero = is_double ? (void *)(doubles + 1) : floats + 1;
    unsigned state = 1;
    for (void ***each = (void **[]){&a, &b, &c, 0}; *each; each++) {
        free(**each);
        void *matrix = **each = malloc((size_t)n * n * (is_double ? 8 : 4));
        for (size_t i = 0; i < (size_t)n * n; i++) {
            double value = (state = state * 1664525 + 1013904223) / 4294967296.0;
            if (is_double) ((double *)matrix)[i] = value;
            else ((float *)matrix)[i] = value;
        }
    }
}

// Also spoils the elements that it checks, so that the next product must write them again.
static void check(void) {
    for (size_t probe = 0, n = order; probe < 8; probe++) {
        size_t row = (probe * n / 7 + n - !!probe) % n, column = probe * 2654435761 % n;
        double sum = 0;
        for (size_t k = 0; k < n; k++) sum += at(a, row + k * n) * at(b, k + column * n);
        double error = at(c, row + column * n) / sum - 1;
        demand(error * error < (is_double ? 1e-24 : 1e-9), "the check of the product");
        memset((char *)c + (row + column * n) * (is_double ? 8 : 4), 0, is_double ? 8 : 4);
    }
}

#define CUDA(library, name, ...) demand(!((int (*)(long, ...))dlsym(library, name))(__VA_ARGS__), name)

static void plain(const char *path) {
    static void *driver, *cublas;
    static long context, handle, device[3], room;
    long bytes = (long)order * order * (is_double ? 8 : 4), n = order;
    if (!driver) {
        driver = dlopen("libcuda.so.1", RTLD_LAZY), cublas = dlopen(path, RTLD_LAZY);
        demand(driver && cublas, "loading CUDA");
        CUDA(driver, "cuInit", 0);
        CUDA(driver, "cuDevicePrimaryCtxRetain", (long)&context, 0);
        CUDA(driver, "cuCtxSetCurrent", context);
        CUDA(cublas, "cublasCreate_v2", (long)&handle);
    }
    for (int i = 0; i < 3 && room < bytes; i++) CUDA(driver, "cuMemAlloc_v2", (long)&device[i], bytes);
    room = bytes > room ? bytes : room;
    CUDA(driver, "cuMemcpyHtoD_v2", device[0], a, bytes);
    CUDA(driver, "cuMemcpyHtoD_v2", device[1], b, bytes);
    CUDA(cublas, is_double ? "cublasDgemm_v2" : "cublasSgemm_v2", handle, 0, 0, n, n, n, one, device[0], n, device[1], n, zero, device[2], n);
    CUDA(driver, "cuMemcpyDtoH_v2", (long)c, device[2], bytes);
}

static void power(void) {
    int step = 1;
    BLAS(dgemv_)("N", &order, &order, one, a, &order, b, &step, zero, c, &step);
    double factor = 1 / BLAS(dnrm2_)(&order, c, &step);
    BLAS(dscal_)(&order, &factor, c, &step);
    void *next = c;
    c = b, b = next;
}

int main(int count, char **arguments) {
    void *own = dlopen(arguments[1], RTLD_LAZY);
    demand(own != 0, "loading the BLAS");
    setvbuf(stdout, 0, _IOLBF, 0);
    printf("%d\n", getpid());
    char what[16];
    for (int n, repeats; scanf("%15s %d %d", what, &n, &repeats) == 3;) {
        prepare(n, what[0] == 'd');
        Gemm *volatile gemm = 0;
        if (!strcmp(what + 1, "linked")) gemm = is_double ? BLAS(dgemm_) : BLAS(sgemm_);
        if (!strcmp(what + 1, "own")) gemm = dlsym(own, is_double ? STRING(BLAS(dgemm_)) : STRING(BLAS(sgemm_)));
        int is_plain = !strcmp(what + 1, "plain"), is_power = !strcmp(what + 1, "power"), is_libc = !strcmp(what + 1, "libc");
        void *(*volatile take)(size_t) = is_libc ? __libc_malloc : malloc;
        void (*volatile give)(void *) = is_libc ? __libc_free : free;
        double start = now();
        for (int i = 0; i < repeats; i++) {
            if (gemm) gemm("N", "N", &n, &n, &n, one, a, &n, b, &n, zero, c, &n);
            else if (is_plain) plain(arguments[2]);
            else if (is_power) power();
            else give(take(n));
        }
        double seconds = (now() - start) / repeats;
        if (gemm || is_plain) check();
        printf("%.6g\n", seconds);
    }
}

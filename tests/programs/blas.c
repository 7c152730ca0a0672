// Calls BLAS as the loader resolves it, and compares with the library's own routines, called directly.
//
// Usage: blas LIBRARY NAMES SCENARIO N, with NAMES such as scipy_%s_64_. Its integers are right in 32 and in
// 64 bits. Arrays come from malloc, and what a call must not read holds NaNs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define INT(value) (&(long){value})

typedef void Routine(const void *, ...);
typedef struct { char type; long rows, columns, ld; char *data; } Matrix;

static void *library;
static const char *names;
static long n;

static Routine *find(void *where, char type, const char *stem) {
    char plain[16], name[64];
    sprintf(plain, "%c%s", type, stem);
    sprintf(name, names, plain);
    void *found = dlsym(where, name);
    if (!found && where == library) found = dlsym(library, strcat(plain, "_"));
    CHECK(found);
    return found;
}

static int width(char type) { return type == 's' || type == 'c' ? 4 : 8; }
static int parts(char type) { return type == 'c' || type == 'z' ? 2 : 1; }
static size_t numbers(Matrix m) { return m.ld * m.columns * parts(m.type); }
static double get(Matrix m, size_t i) { return width(m.type) == 4 ? ((float *)m.data)[i] : ((double *)m.data)[i]; }

static void set(Matrix m, size_t i, double value) {
    if (width(m.type) == 4) ((float *)m.data)[i] = value;
    else ((double *)m.data)[i] = value;
}

// `filled` is 'A' for all, 'U' or 'L' for a triangle whose diagonal dominates, or 0 for nothing.
static Matrix matrix(char type, long rows, long columns, char filled) {
    static __thread unsigned state = 1;
    Matrix m = {type, rows, columns, rows + 3};
    m.data = memset(malloc(numbers(m) * width(type)), 0xff, numbers(m) * width(type));
    for (long j = 0; j < columns && filled; j++)
        for (long i = filled == 'L' ? j : 0; i < (filled == 'U' ? j + 1 : rows); i++)
            for (int part = 0; part < parts(type); part++) {
                double value = (state = state * 1664525 + 1013904223) / 4294967296.0 - 0.5;
                if (filled != 'A') value = i == j ? 2 + value : value * 4 / rows;
                set(m, (i + j * m.ld) * parts(type) + part, value);
            }
    return m;
}

static Matrix copy(Matrix m) {
    m.data = memcpy(malloc(numbers(m) * width(m.type)), m.data, numbers(m) * width(m.type));
    return m;
}

// Frees both. Where the BLAS left a NaN, so must we.
static void compare(Matrix found, Matrix expected, const char *what) {
    double error = 0, size = 1e-30;
    for (size_t i = 0; i < numbers(found); i++) {
        double a = get(found, i), b = get(expected, i);
        if (a != a && b != b) continue;
        error += (a - b) * (a - b), size += b * b;
    }
    if (!(error / size < (width(found.type) == 4 ? 1e-10 : 1e-27))) fprintf(stderr, "%c%s is off by the root of %g\n", found.type, what, error / size), exit(1);
    free(found.data), free(expected.data);
}

// Calls the routine both ways. Among the arguments, `out` is the array that it writes.
#define BOTH(stem, result, ...) do { \
        Matrix ours = result, theirs = copy(ours), out = ours; \
        find(RTLD_DEFAULT, out.type, stem)(__VA_ARGS__); \
        out = theirs; \
        find(library, out.type, stem)(__VA_ARGS__); \
        compare(ours, theirs, stem); \
    } while (0)
#define ARRAY(m) m.data, INT(m.ld)

static const void *scalar(char type, int nth) {
    static const float floats[] = {0, 0, 0.75, -0.5, 1.25, 0.25};
    static const double doubles[] = {0, 0, 0.75, -0.5, 1.25, 0.25};
    return width(type) == 4 ? (void *)(floats + 2 * nth) : doubles + 2 * nth;
}

// The bits of `variant` pick the side, the triangle, the transposes and whether beta is 0.
static void level3(char type, int variant) {
    long m = n + 5, k = n - 3, order = variant & 1 ? m : n;
    int is_complex = parts(type) == 2, is_turned = variant & 4, has_beta = variant % 3;
    const char *side = variant & 1 ? "L" : "r", *uplo = variant & 2 ? "U" : "L", *trans = is_turned ? "C" : "n";
    const void *alpha = scalar(type, 1), *beta = scalar(type, has_beta ? 2 : 0);
    Matrix a = matrix(type, is_turned ? k : m, is_turned ? m : k, 'A'), other = matrix(type, a.rows, a.columns, 'A');
    Matrix b = matrix(type, variant & 1 ? n : k, variant & 1 ? k : n, 'A');
    Matrix half = matrix(type, order, order, *uplo), wide = matrix(type, m, n, 'A');
    BOTH("gemm", matrix(type, m, n, has_beta ? 'A' : 0), trans, variant & 1 ? "T" : "N", &m, &n, &k, alpha, ARRAY(a), ARRAY(b), beta, ARRAY(out));
    for (int h = 0; h <= is_complex; h++) {
        const char *turn = is_turned && !h ? "T" : trans;
        BOTH(h ? "hemm" : "symm", matrix(type, m, n, has_beta ? 'A' : 0), side, uplo, &m, &n, alpha, ARRAY(half), ARRAY(wide), beta, ARRAY(out));
        BOTH(h ? "herk" : "syrk", matrix(type, m, m, has_beta ? *uplo : 0), uplo, turn, &m, &k, alpha, ARRAY(a), beta, ARRAY(out));
        BOTH(h ? "her2k" : "syr2k", matrix(type, m, m, has_beta ? *uplo : 0), uplo, turn, &m, &k, alpha, ARRAY(a), ARRAY(other), beta, ARRAY(out));
    }
    BOTH("trmm", copy(wide), side, uplo, trans, has_beta ? "N" : "U", &m, &n, alpha, ARRAY(half), ARRAY(out));
    BOTH("trsm", copy(wide), side, uplo, trans, has_beta ? "N" : "U", &m, &n, alpha, ARRAY(half), ARRAY(out));
    free(a.data), free(b.data), free(other.data), free(half.data), free(wide.data);
}

static void vectors(char type, long step) {
    const void *alpha = scalar(type, 1), *beta = scalar(type, 2);
    Matrix a = matrix(type, n, n, 'A'), half = matrix(type, n, n, 'U'), x = matrix(type, 3 * n, 1, 'A');
    BOTH("gemv", copy(x), "C", &n, &n, alpha, ARRAY(a), x.data, &step, beta, out.data, INT(-step));
    BOTH("trsv", copy(x), "U", "N", "N", &n, ARRAY(half), out.data, &step);
    BOTH(parts(type) == 2 ? "gerc" : "ger", copy(a), &n, &n, alpha, x.data, &step, x.data, INT(1), ARRAY(out));
    BOTH(parts(type) == 2 ? "her" : "syr", copy(half), "U", &n, alpha, x.data, &step, ARRAY(out));
    BOTH("axpy", matrix(type, 3 * n, 1, 'A'), &n, alpha, x.data, &step, out.data, INT(2));
    BOTH("copy", matrix(type, 3 * n, 1, 0), &n, x.data, &step, out.data, INT(2));
    free(a.data), free(half.data), free(x.data);
}

static void product(void) {
    Matrix a = matrix('d', n, n, 'A'), b = matrix('d', n, n, 'A');
    BOTH("gemm", matrix('d', n, n, 0), "N", "N", &n, &n, &n, scalar('d', 1), ARRAY(a), ARRAY(b), scalar('d', 0), ARRAY(out));
    free(a.data), free(b.data);
}

static void *products(void *unused) {
    for (int i = 0; i < 10; i++) product();
    return 0;
}

static void in_child(void (*work)(void)) {
    int status;
    pid_t child = fork();
    if (!child) work(), exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// Each column has pages of its own. Its padding cannot be touched, and the other triangle only read.
static void guarded(void) {
    long order = 1024, ld = 1536, k = 3;
    Matrix a = matrix('d', order, k, 'A');
    double *c = mmap(0, order * ld * 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long j = 0; j < order; j++) {
        CHECK(!mprotect(c + j * ld + order, 4096, PROT_NONE));
        if (j < 512) CHECK(!mprotect(c + j * ld + 512, 4096, PROT_READ));
    }
    find(RTLD_DEFAULT, 'd', "syrk")("U", "N", &order, &k, scalar('d', 1), ARRAY(a), scalar('d', 2), c, &ld);
    CHECK(c[0] > 0 && c[1] == 0 && c[(order - 1) * (ld + 1)] > 0);
    // With alpha = 0, neither A nor B is there to be read.
    find(RTLD_DEFAULT, 'd', "gemm")("N", "N", INT(8), INT(8), INT(8), scalar('d', 0), (void *)0, INT(8), (void *)0, INT(8), scalar('d', 0), c, &ld);
    CHECK(c[0] == 0);
    errno = EDOM;
    _MM_SET_EXCEPTION_STATE(0);
    find(RTLD_DEFAULT, 'd', "trmm")("L", "U", "N", "N", INT(8), INT(8), scalar('d', 1), c, &ld, c + 16, &ld);
    CHECK(errno == EDOM && _MM_GET_EXCEPTION_STATE() == 0);
}

static char *inherited;

static void use_inherited(void) {
    CHECK(inherited[0] == 7 && inherited[n - 1] == 7);
    inherited[0] = 8;
    CHECK((inherited = realloc(inherited, 3 * n))[n - 1] == 7);
    free(inherited);
}

static void free_inherited(void) { free(inherited); }

// Here N is a size in bytes.
static void allocations(void) {
    void *aligned;
    free(memset(malloc(n), 1, n));
    char *zeros = calloc(n, 1), *grown = memset(malloc(8), 5, 8);
    for (long i = 0; i < n; i++) CHECK(!zeros[i]);
    CHECK(!posix_memalign(&aligned, 1 << 16, n) && (uintptr_t)aligned % (1 << 16) == 0 && malloc_usable_size(aligned) >= n);
    CHECK(posix_memalign(&aligned, 24, n) == EINVAL && !calloc(n, SIZE_MAX / n * 2));
    free(aligned), free(aligned_alloc(64, n)), free(memalign(64, n)), free(valloc(n));
    for (long size = n; size < 8 * n; size += n / 2) {
        CHECK((grown = realloc(grown, size))[7] == 5 && (size == n || grown[size - n / 2 - 1] == 6));
        grown[size - 1] = 6;
    }
    CHECK(!realloc(grown, 1L << 60) && (grown = realloc(grown, 8))[7] == 5 && !realloc(malloc(n), 0));
    inherited = memset(malloc(n), 7, n);
    in_child(use_inherited);
    int file = open("written", O_RDWR | O_CREAT, 0600);
    CHECK(write(file, inherited, n) == n && pread(file, zeros, n, 0) == n && zeros[0] == 7 && zeros[n - 1] == 7);
    // These outlive main.
    atexit(free_inherited);
    setvbuf(stdout, malloc(n), _IOFBF, n);
}

int main(int count, char **arguments) {
    CHECK(count == 5 && (library = dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL)));
    names = arguments[2], n = atol(arguments[4]);
#define IS(name) !strcmp(arguments[3], name)
    if (IS("level3"))
        for (int i = 0; i < 32; i++) level3("sdcz"[i / 8], i);
    else if (IS("level3-once"))
        for (int i = 0; i < 4; i++) level3("sdcz"[i], 3 + i);
    else if (IS("complex")) level3('z', 5), vectors('z', -2);
    else if (IS("vectors"))
        for (int i = 0; i < 12; i++) vectors("sdcz"[i / 3], (long[]){1, -1, -3}[i % 3]);
    else if (IS("product")) product();
    else if (IS("products")) products(0);
    else if (IS("killed")) product(), raise(SIGKILL);
    else if (IS("guarded")) guarded();
    else if (IS("allocations")) allocations();
    else if (IS("threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, products, 0);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    } else if (IS("small-stack")) {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 64 << 10);
        CHECK(!pthread_create(&thread, &small, products, 0));
        pthread_join(thread, 0);
        product();
    } else if (IS("forks")) {
        pthread_t thread;
        pthread_create(&thread, 0, products, 0);
        for (int i = 0; i < 5; i++) in_child(product);
        pthread_join(thread, 0);
        atexit(product);
    } else CHECK(!"a known scenario");
    puts("done");
}

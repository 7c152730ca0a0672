// A driver and a cuBLAS in one, which compute through the BLAS that STANDIN_BLAS names.
//
// Work in a stream is put off until something waits for it, and fresh device memory holds NaNs, so a
// missing wait or upload gives a wrong answer. STANDIN_FAIL=N fails the Nth copy, launch or wait, and
// with STANDIN_STICKY all later ones. STANDIN_SLOW keeps each caller a while.
// STANDIN_FREE is the card's free memory, and asking for more aborts.
// Preloaded, it is the clock too, so that what the cost model measures does not depend on the machine.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef struct Work {
    struct Work *next;
    enum { COPY, FILL, WAIT, KERNEL } kind;
    long words[14];
    const char *signature;
    void *function;
    char scalars[14][40];
} Work;
typedef struct { Work *first, *last; long added, done; } Stream;
typedef struct { Stream *stream; long added; } Event;

static Stream streams[8], *blas_stream;
static int stream_count;
static long chances, used;
static pid_t owner;
static int device_file, is_capturing, is_ruined;
static __thread int capture_mode;
static __thread int depth;
static _Atomic int inside;
static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;
static struct { char *start; size_t size; } areas[4096];

static long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

static void demand(int condition, const char *complaint) {
    if (!condition) fprintf(stderr, "stand-in: %s\n", complaint), abort();
}

static void in_context(void) {
    demand(owner == getpid(), "called in a forked child");
    demand(depth > 0, "called without a context");
    demand(fcntl(device_file, F_GETFD) >= 0, "called after its descriptor was closed");
}

// In cuda.h's global mode, an allocation in any context ruins a capture, unless its thread is in relaxed mode.
static int ruins_capture(void) { return is_capturing && capture_mode != 2 && (is_ruined = 1); }
int cuStreamBeginCapture_v2(void *stream, int mode) { is_capturing = 1, is_ruined = 0; return 0; }
int cuStreamEndCapture(void *stream, void **graph) { is_capturing = 0; return is_ruined ? 901 : 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    capture_mode = *mode, *mode = before;
    return 0;
}

// The real libraries' exit handlers take locks, which a child may have inherited taken.
__attribute__((destructor)) static void at_end(void) { demand(!inside, "forked or ended while a thread was inside"); }

static int fails(void) {
    in_context();
    long at = setting("STANDIN_FAIL", 0);
    chances++;
    return at && (chances == at || (chances > at && getenv("STANDIN_STICKY")));
}

static void on_device(long address) {
    for (int i = 0; i < 4096; i++)
        if ((size_t)((char *)address - areas[i].start) < areas[i].size) return;
    demand(0, "a host address was given for device memory");
}

// Letters: t, u, l and d are trans, uplo, side and diag; i is an integer; S and R are a scalar and a
// real one; P is rotm's parameters; p is an array; = is the result.
static void compute(Work *work, void *result, int size, int parts) {
    void *a[14] = {0};
    char letters[14];
    int n = 0;
    for (const char *kind = work->signature; *kind && *kind != '='; kind++, n++) {
        const char *options = *kind == 't' ? "NTC" : *kind == 'u' ? "LU" : *kind == 'l' ? "LR" : *kind == 'd' ? "NU" : 0;
        if (options) letters[n] = options[(int)work->words[n]];
        a[n] = options ? &letters[n] : *kind == 'i' ? &work->words[n] : *kind == 'p' ? (void *)work->words[n] : work->scalars[n];
    }
#define CALL(type) ((type (*)(void *, ...))work->function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12])
    if (!result) CALL(void);
    else if (parts == 0) *(int *)result = CALL(int);
    else if (parts == 1 && size == 4) *(float *)result = CALL(float);
    else if (parts == 1) *(double *)result = CALL(double);
    else if (size == 4) *(float _Complex *)result = CALL(float _Complex);
    else *(double _Complex *)result = CALL(double _Complex);
}

static void drain(Stream *stream, long until) {
    while (stream && stream->done < until) {
        Work *work = stream->first;
        long *w = work->words;
        if (work->kind == COPY) memcpy((void *)w[0], (void *)w[1], w[2]);
        if (work->kind == FILL) memset((void *)w[0], w[1], w[2]);
        if (work->kind == WAIT) drain((Stream *)w[0], w[1]);
        if (work->kind == KERNEL) compute(work, 0, 0, 0);
        stream->first = work->next;
        stream->done++;
        free(work);
    }
}

static int add(Stream *stream, Work given) {
    Work *work = malloc(sizeof given);
    *work = given;
    if (stream->first) stream->last->next = work;
    else stream->first = work;
    stream->last = work;
    stream->added++;
    return 0;
}

static void drain_all(void) {
    for (int i = 0; i < stream_count; i++) drain(&streams[i], streams[i].added);
}

static int allocate(void **made, size_t size) {
    in_context();
    if (ruins_capture()) return 900;
    pthread_mutex_lock(&memory_lock);
    demand((used += size) <= setting("STANDIN_FREE", 1L << 32), "more memory was asked for than is free");
    char *start = *made = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, size, MADV_DONTFORK);
    memset(start, 0xff, size < (16 << 20) ? size : 16 << 20);
    int i = 0;
    while (areas[i].size) demand(++i < 4096, "too many allocations");
    areas[i].start = start, areas[i].size = size;
    pthread_mutex_unlock(&memory_lock);
    return 0;
}

// Each reading moves this thread's time on: by 2 ms within the context, and else by STANDIN_CPU_NS.
int clock_gettime(clockid_t clock, struct timespec *time) {
    static __thread long now;
    now += depth ? 2000000 : setting("STANDIN_CPU_NS", 1);
    *time = (struct timespec){now / 1000000000, now % 1000000000};
    return 0;
}

int cuInit(int flags) { owner = getpid(), device_file = open("/dev/zero", O_RDONLY | O_CLOEXEC); return setting("STANDIN_INIT", 0); }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 1; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1L << 32; return 0; }
int cuCtxCreate_v2(void **context, int flags, int device) { *context = streams; depth++, inside++; return 0; }
int cuCtxPushCurrent_v2(void *context) { depth++, inside++; return 0; }
int cuCtxPopCurrent_v2(void **context) { if (getenv("STANDIN_SLOW")) usleep(20000); depth--, inside--; return 0; }
int cuCtxSynchronize(void) { return fails() ? 999 : (drain_all(), 0); }
// As on a real card, managed memory that has not moved there yet does not count.
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = setting("STANDIN_FREE", 1L << 32); return 0; }
int cuMemAlloc_v2(void **made, size_t size) { return allocate(made, size); }
int cuMemAllocManaged(void **made, size_t size, int flags) { return allocate(made, size); }
int cuMemFree_v2(char *start) {
    in_context();
    pthread_mutex_lock(&memory_lock);
    int i = 0;
    while (areas[i].start != start || !areas[i].size) demand(++i < 4096, "no such allocation");
    munmap(start, areas[i].size);
    used -= areas[i].size;
    areas[i].size = 0;
    pthread_mutex_unlock(&memory_lock);
    return 0;
}
int cuMemHostAlloc(void **made, size_t size, int flags) { return ruins_capture() ? 900 : !(*made = malloc(size)); }
int cuMemFreeHost(void *start) { free(start); return 0; }
int cuMemPrefetchAsync(long start, size_t size, int device, Stream *stream) { on_device(start), on_device(start + size - 1); return 0; }
int cuMemcpyDtoDAsync_v2(long to, long from, long size, Stream *stream) { return fails() ? 999 : add(stream, (Work){0, COPY, {to, from, size}}); }
int cuMemcpyHtoDAsync_v2(long to, long from, long size, Stream *stream) { on_device(to + size - 1); return cuMemcpyDtoDAsync_v2(to, from, size, stream); }
int cuMemcpyDtoHAsync_v2(long to, long from, long size, Stream *stream) { on_device(from + size - 1); return cuMemcpyDtoDAsync_v2(to, from, size, stream); }
int cuMemsetD8Async(long to, unsigned char value, long size, Stream *stream) { on_device(to + size - 1); return add(stream, (Work){0, FILL, {to, value, size}}); }
int cuStreamCreate(Stream **made, int flags) { *made = &streams[stream_count++]; return 0; }
int cuStreamWaitEvent(Stream *stream, Event *event, int flags) { return add(stream, (Work){0, WAIT, {(long)event->stream, event->added}}); }
int cuStreamSynchronize(Stream *stream) { return fails() ? 999 : (drain(stream, stream->added), 0); }
int cuEventCreate(Event **made, int flags) { *made = calloc(1, sizeof(Event)); return 0; }
int cuEventRecord(Event *event, Stream *stream) { *event = (Event){stream, stream->added}; return 0; }
int cuEventSynchronize(Event *event) { return fails() ? 999 : (drain(event->stream, event->added), 0); }

int cublasCreate_v2(void **handle) { in_context(); *handle = streams; return 0; }
int cublasSetStream_v2(void *handle, Stream *stream) { blas_stream = stream; return 0; }
int cublasSetMathMode(void *handle, int mode) {
    demand(mode == setting("STANDIN_MATH", 0), "wrong math mode");
    return 0;
}

// `size` is that of a real number; `parts` counts those in a scalar, and is 0 for a search.
static int launch(const char *name, void **function, const char *signature, int size, int parts, long *words) {
    if (!*function) *function = dlsym(dlopen(getenv("STANDIN_BLAS"), RTLD_LAZY), name);
    demand(*function != 0, "STANDIN_BLAS lacks a routine");
    Work work = {0, KERNEL, {0}, signature, *function};
    int n = 0;
    for (; signature[n] && signature[n] != '='; n++) {
        int count = signature[n] == 'S' ? parts : signature[n] == 'R' ? 1 : signature[n] == 'P' ? 5 : 0;
        if (count) memcpy(work.scalars[n], (void *)words[n], count * size);
        if (signature[n] == 'p') on_device(words[n]);
        work.words[n] = words[n];
    }
    if (!strcmp(name + 1, "trmm_")) demand(words[11] == words[9] && (int)words[12] == (int)words[10], "trmm's C is not B");
    if (fails()) {
        // A routine of several kernels may have run some of them.
        if (!strcmp(name + 1, "trsm_")) add(blas_stream, work);
        return 13;
    }
    if (!signature[n]) return add(blas_stream, work);
    drain(blas_stream, blas_stream->added);
    compute(&work, (void *)words[n], size, parts);
    return 0;
}

#define ROUTINE(Name, name, size, parts, signature) \
    int cublas##Name##_v2(void *handle, long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m) { \
        static void *function; \
        return launch(#name "_", &function, signature, size, parts, (long[]){a, b, c, d, e, f, g, h, i, j, k, l, m}); \
    }
#define REAL(name, signature) ROUTINE(S##name, s##name, 4, 1, signature) ROUTINE(D##name, d##name, 8, 1, signature)
#define COMPLEX(name, signature) ROUTINE(C##name, c##name, 4, 2, signature) ROUTINE(Z##name, z##name, 8, 2, signature)
#define BOTH(real, complex, signature) REAL(real, signature) COMPLEX(complex, signature)
#define ALL(name, signature) BOTH(name, name, signature)

ALL(gemm, "ttiiiSpipiSpi") ALL(symm, "luiiSpipiSpi") COMPLEX(hemm, "luiiSpipiSpi")
ALL(syrk, "utiiSpiSpi") COMPLEX(herk, "utiiRpiRpi") ALL(syr2k, "utiiSpipiSpi") COMPLEX(her2k, "utiiSpipiRpi")
ALL(trmm, "lutdiiSpipi") ALL(trsm, "lutdiiSpipi")
ALL(gemv, "tiiSpipiSpi") ALL(gbmv, "tiiiiSpipiSpi")
BOTH(symv, hemv, "uiSpipiSpi") BOTH(sbmv, hbmv, "uiiSpipiSpi") BOTH(spmv, hpmv, "uiSppiSpi")
ALL(trmv, "utdipipi") ALL(tbmv, "utdiipipi") ALL(tpmv, "utdippi") ALL(trsv, "utdipipi") ALL(tbsv, "utdiipipi") ALL(tpsv, "utdippi")
BOTH(ger, geru, "iiSpipipi") COMPLEX(gerc, "iiSpipipi")
BOTH(syr, her, "uiRpipi") BOTH(spr, hpr, "uiRpip") BOTH(syr2, her2, "uiSpipipi") BOTH(spr2, hpr2, "uiSpipip")
ALL(axpy, "iSpipi") ALL(copy, "ipipi") ALL(swap, "ipipi") ALL(scal, "iSpi")
ROUTINE(Csscal, csscal, 4, 2, "iRpi") ROUTINE(Zdscal, zdscal, 8, 2, "iRpi")
REAL(rot, "ipipiRR") ROUTINE(Csrot, csrot, 4, 2, "ipipiRR") ROUTINE(Zdrot, zdrot, 8, 2, "ipipiRR") REAL(rotm, "ipipiP")
BOTH(dot, dotu, "ipipi=") COMPLEX(dotc, "ipipi=")
REAL(nrm2, "ipi=") ROUTINE(Scnrm2, scnrm2, 4, 1, "ipi=") ROUTINE(Dznrm2, dznrm2, 8, 1, "ipi=")
REAL(asum, "ipi=") ROUTINE(Scasum, scasum, 4, 1, "ipi=") ROUTINE(Dzasum, dzasum, 8, 1, "ipi=")
ROUTINE(Isamax, isamax, 4, 0, "ipi=") ROUTINE(Idamax, idamax, 8, 0, "ipi=") ROUTINE(Icamax, icamax, 4, 0, "ipi=") ROUTINE(Izamax, izamax, 8, 0, "ipi=")

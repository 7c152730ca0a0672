/* Makes batches of driver calls on command, so that traced and untraced processes can take turns.
 * Each line on stdin, COMMAND COUNT THREADS, gets one number on stdout. It needs no CUDA header. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { MOST_THREADS = 8 };

static const char EMPTY_KERNEL[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                                   ".visible .entry empty()\n{\n    ret;\n}\n";

static void *driver, *context;
static int (*get_current)(void **);
static int (*set_current)(void *);
static int cores[CPU_SETSIZE], core_count;

static void fail(const char *what) {
    fprintf(stderr, "calls: %s failed\n", what);
    exit(3);
}

#define CHECK(call) ((call) ? fail(#call) : (void)0)

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    if (!function) fail(name);
    return function;
}

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void queries(long count) {
    void *current;
    for (long i = 0; i < count; i++) CHECK(get_current(&current));
}

static void small_calls(long count) {
    for (long i = 0; i < count; i++) CHECK(set_current(context));
}

/* Seven queries to one other call, which is about what PyTorch makes. */
static void mixed_calls(long count) {
    for (long i = 0; i < count / 8; i++) {
        queries(7);
        small_calls(1);
    }
}

/* Whether a virtual core is the first on its physical one. */
static int leads_its_siblings(int core) {
    char path[96];
    int first = core;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", core);
    FILE *siblings = fopen(path, "r");
    if (!siblings) return 1;
    if (fscanf(siblings, "%d", &first) != 1) first = core;
    fclose(siblings);
    return first == core;
}

/* Lists the allowed cores from the last, so that threads share a physical core only if they must. */
static void list_cores(void) {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed));
    for (int leading = 1; leading >= 0; leading--)
        for (int core = CPU_SETSIZE - 1; core >= 0; core--)
            if (CPU_ISSET(core, &allowed) && leads_its_siblings(core) == leading)
                cores[core_count++] = core;
}

static void pin(int nth) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cores[nth % core_count], &one);
    sched_setaffinity(0, sizeof one, &one);
}

struct Worker {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*calls)(long);
    long count;
    int index;
    double nanoseconds;
};

static void *work(void *argument) {
    struct Worker *worker = argument;
    /* With too few cores, time on the wall would count the waiting for one. */
    clockid_t clock = core_count < MOST_THREADS ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
    pin(worker->index);
    small_calls(1);
    pthread_barrier_wait(worker->start);
    double start = now(clock);
    worker->calls(worker->count);
    worker->nanoseconds = now(clock) - start;
    return NULL;
}

/* Nanoseconds a call, averaged over new threads that each set their context and make `count`. */
static double in_threads(void (*calls)(long), long count, int threads) {
    struct Worker workers[MOST_THREADS];
    pthread_barrier_t start;
    double total = 0;
    CHECK(threads < 1 || threads > MOST_THREADS);
    pthread_barrier_init(&start, NULL, threads);
    for (int i = 0; i < threads; i++) {
        workers[i] = (struct Worker){.start = &start, .calls = calls, .count = count, .index = i};
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        total += workers[i].nanoseconds;
    }
    pthread_barrier_destroy(&start);
    return total / threads / count;
}

/* The least that a timed record can cost: two counter readings and 32 bytes into fresh pages. */
static volatile uint64_t *floor_records;

static void write_floor_records(long count) {
    volatile uint64_t *record = floor_records;
    for (long i = 0; i < count; i++, record += 4) {
        record[0] = __rdtsc();
        record[1] = i;
        record[2] = (uintptr_t)context;
        record[3] = __rdtsc();
    }
}

static double floor_cost(long count) {
    size_t size = count * 32;
    int file = open("floor.bin", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(file < 0 || ftruncate(file, size));
    floor_records = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(floor_records == MAP_FAILED);
    double cost = in_threads(write_floor_records, count, 1);
    munmap((void *)floor_records, size);
    close(file);
    unlink("floor.bin");
    return cost;
}

/* Nanoseconds to issue a launch. The wait for the GPU afterwards is not counted. */
static double launches(long count) {
    static void *kernel;
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **) = find("cuLaunchKernel");
    int (*synchronize)(void) = find("cuCtxSynchronize");
    if (!kernel) {
        int (*load)(void **, const void *) = find("cuModuleLoadData");
        int (*get_function)(void **, void *, const char *) = find("cuModuleGetFunction");
        void *module;
        CHECK(load(&module, EMPTY_KERNEL));
        CHECK(get_function(&kernel, module, "empty"));
        pin(0);
    }
    double start = now(CLOCK_MONOTONIC);
    for (long i = 0; i < count; i++) CHECK(launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    double cost = (now(CLOCK_MONOTONIC) - start) / count;
    CHECK(synchronize());
    return cost;
}

static double peak_resident_bytes(void) {
    char line[256];
    double kibibytes = -1;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(!status);
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM:", 6)) kibibytes = atol(line + 6);
    fclose(status);
    CHECK(kibibytes < 0);
    return kibibytes * 1024;
}

static double obey(const char *command, long count, int threads) {
    if (!strcmp(command, "query")) return in_threads(queries, count, threads);
    if (!strcmp(command, "small")) return in_threads(small_calls, count, threads);
    if (!strcmp(command, "floor")) return floor_cost(count);
    if (!strcmp(command, "launch")) return launches(count);
    if (!strcmp(command, "mixed"))
        mixed_calls(count);
    else if (!strcmp(command, "churn"))
        for (long i = 0; i < count / threads; i++) in_threads(queries, 10, threads);
    else
        fail(command);
    return peak_resident_bytes();
}

int main(void) {
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) fail(dlerror());
    int (*init)(unsigned) = find("cuInit");
    int (*retain)(void **, int) = find("cuDevicePrimaryCtxRetain");
    get_current = find("cuCtxGetCurrent");
    set_current = find("cuCtxSetCurrent");
    list_cores();
    CHECK(init(0));
    CHECK(retain(&context, 0));
    CHECK(set_current(context));

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", getpid());
    char command[16];
    long count;
    int threads;
    while (scanf("%15s %ld %d", command, &count, &threads) == 3)
        printf("%.3f\n", obey(command, count, threads));
    /* Processes that end together must not queue for one core. */
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int i = 0; i < core_count; i++) CPU_SET(cores[i], &all);
    sched_setaffinity(0, sizeof all, &all);
    return 0;
}

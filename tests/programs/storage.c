/* Programs that take much disk space, lose the way to their trace, or see the counter jump. */
#include "scenario.h"
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <time.h>
#include <ucontext.h>

/* So many processes at once each mark from 1 to the first argument. */
SCENARIO(workers) {
    int count = atoi(arguments[1]), status;
    for (int i = 0; i < count; i++) {
        if (fork() == 0) {
            start();
            marks(1, atol(arguments[0]));
            _exit(0);
        }
    }
    while (count--) REQUIRE(wait(&status) > 0 && status == 0);
}

/* So many processes, one after the other. */
SCENARIO(relay) {
    for (int i = 1; i <= atoi(arguments[0]); i++) {
        pid_t child = fork();
        if (child == 0) {
            OK(cuInit(0));
            _exit(0);
        }
        reap(child);
    }
}

static void *mark_many(void *first) {
    marks((uintptr_t)first, (uintptr_t)first + 4999);
    return NULL;
}

/* Marks 1 to 200,000, with a new thread for every 5,000. */
SCENARIO(threads) {
    start();
    for (int first = 1; first < 200000; first += 5000) pthread_join(spawn(mark_many, first), NULL);
}

/* Loads 100 different images of 100 kB, and then marks 1 to 100. */
SCENARIO(images) {
    static char text[100000];
    start();
    for (int i = 0; i < 100; i++) {
        snprintf(text, sizeof text, "%s\n// %90000d\n", KERNELS, i);
        OK(cuModuleLoadData(&module, text));
    }
    marks(1, 100);
}

/* Saves 100 different buffers of 100 kB, under --copy-data or --capture. */
SCENARIO(buffers) {
    static int numbers[25000];
    start();
    CUdeviceptr buffer = allocate(sizeof numbers);
    for (int i = 0; i < 100; i++) {
        for (int j = 0; j < 25000; j++) numbers[j] = rand();
        OK(cuMemcpyHtoD_v2(buffer, numbers, sizeof numbers));
        touch(buffer);
    }
    marks(1, 100);
}

/* After its first call, it does what the argument names: `setuid`, `chroot` or both. All that comes
 * later needs more room, an image, a catalog entry or the devices in meta.json. */
SCENARIO(confined) {
    const char *text;
    OK(cuGetErrorName(SUCCESS, &text));
    if (strstr(arguments[0], "chroot")) {
        REQUIRE(mkdir("jail", 0755) == 0 && chroot("jail") == 0 && chdir("/") == 0);
    }
    if (strstr(arguments[0], "setuid")) REQUIRE(setgid(65534) == 0 && setuid(65534) == 0);
    start();
    marks(1, 20000);
    pthread_join(spawn(mark_many, 20001), NULL);
    touch(allocate(256));
    /* An open folder would lead out of the jail. */
    struct stat about;
    for (int number = 3; number < 2048; number++) REQUIRE(fstat(number, &about) != 0 || !S_ISDIR(about.st_mode));
}

/* Only there can a program trap its own readings of the counter. */
#ifdef __x86_64__
#include <x86intrin.h>

/* From `moved_at` on, the counter is off by `jump` and runs `speed` times as fast. The kernel's
 * clocks, which read it too, are not affected. */
static volatile uint64_t moved_at = UINT64_MAX;
static int64_t jump, speed;

static uint64_t real_counter(void) {
    prctl(PR_SET_TSC, PR_TSC_ENABLE);
    uint64_t counter = __rdtsc();
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    return counter;
}

static void emulate_counter(int signal, siginfo_t *about, void *interrupted) {
    greg_t *registers = ((ucontext_t *)interrupted)->uc_mcontext.gregs;
    const char *code = (const char *)registers[REG_RIP];
    int is_rdtscp = memcmp(code, "\x0f\x01\xf9", 3) == 0;
    REQUIRE(is_rdtscp || memcmp(code, "\x0f\x31", 2) == 0);
    uint64_t counter = real_counter();
    int is_kernels = (uintptr_t)code - getauxval(AT_SYSINFO_EHDR) < 4 * PAGE;
    if (counter >= moved_at && !is_kernels) counter = moved_at + (counter - moved_at) * speed + jump;
    registers[REG_RAX] = (uint32_t)counter;
    registers[REG_RDX] = counter >> 32;
    if (is_rdtscp) registers[REG_RCX] = 0;
    registers[REG_RIP] += 2 + is_rdtscp;
}

static void print_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
}

static void *timed_mark(void *number) {
    print_time();
    mark((uintptr_t)number);
    print_time();
    return NULL;
}

/* Marks 1 to 8, the even ones on new threads, and prints the time around each. The counter jumps
 * after the third. */
SCENARIO(moved) {
    struct sigaction action = {.sa_sigaction = emulate_counter, .sa_flags = SA_SIGINFO};
    jump = atoll(arguments[0]);
    speed = atoll(arguments[1]);
    REQUIRE(sigaction(SIGSEGV, &action, NULL) == 0);
    if (prctl(PR_SET_TSC, PR_TSC_SIGSEGV) != 0) return;
    start();
    for (uintptr_t number = 1; number <= 8; number++) {
        usleep(120000);
        if (number % 2) timed_mark((void *)number);
        else pthread_join(spawn(timed_mark, number), NULL);
        if (number == 3) moved_at = real_counter();
    }
    prctl(PR_SET_TSC, PR_TSC_ENABLE);
}
#endif

/* Programs that make recording hard. Each marks 1 to 100 first, and prints "finished" last. */
#include "scenario.h"
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

static void begin(void) {
    start();
    marks(1, 100);
}

static void *mark_a_few(void *unused) {
    marks(1000001, 1000010);
    return unused;
}

/* Needs new chunks, a new thread's chunk, a new image file and a kernel's description. */
static void carry_on(void) {
    int in = 42, out = 0;
    marks(101, 60000);
    pthread_join(spawn(mark_a_few, 0), NULL);
    CUdeviceptr buffer = allocate(sizeof in);
    OK(cuMemcpyHtoD_v2(buffer, &in, sizeof in));
    touch(buffer);
    OK(cuMemcpyDtoH_v2(&out, buffer, sizeof out));
    printf("finished with %d\n", out);
}

static void limit(int resource, rlim_t value) {
    REQUIRE(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

/* Root may write anywhere, unless it gives that up. */
static void obey_permissions(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    REQUIRE(syscall(SYS_capset, &header, none) == 0);
}

static void shell(const char *command) { REQUIRE(system(command) == 0); }

SCENARIO(plain) {
    begin();
    carry_on();
}

/* The `full_disk` shim starts refusing once this variable is set. */
SCENARIO(shim_fills) {
    begin();
    setenv("DISK_IS_FULL", "1", 1);
    carry_on();
}

SCENARIO(fill_disk) {
    static char zeros[PAGE];
    begin();
    int file = open("trace/filler", O_WRONLY | O_CREAT, 0600);
    while (write(file, zeros, sizeof zeros) > 0) continue;
    REQUIRE(errno == ENOSPC);
    carry_on();
}

SCENARIO(size_limit) {
    begin();
    limit(RLIMIT_FSIZE, 2048);
    carry_on();
}

SCENARIO(size_limit_from_the_start) {
    limit(RLIMIT_FSIZE, 2048);
    play_plain();
}

SCENARIO(never_writable) {
    obey_permissions();
    REQUIRE(chmod("trace", 0500) == 0 || mkdir("trace", 0500) == 0);
    play_plain();
    shell("chmod u+w trace");
}

SCENARIO(made_read_only) {
    obey_permissions();
    begin();
    shell("chmod -R a-w trace");
    carry_on();
    shell("chmod -R u+w trace");
}

SCENARIO(deleted) {
    begin();
    shell("rm -r trace");
    carry_on();
}

static void use_up_descriptors(void) {
    limit(RLIMIT_NOFILE, 64);
    while (dup(0) >= 0) continue;
    REQUIRE(errno == EMFILE);
}

SCENARIO(no_descriptors) {
    begin();
    use_up_descriptors();
    carry_on();
}

SCENARIO(reused_descriptors) {
    struct stat status;
    begin();
    for (int number = 3; number < 4096; number++) close(number);
    for (int number = 3; number < 256; number++) {
        REQUIRE(open("own_file", O_RDWR | O_CREAT, 0600) == number);
    }
    carry_on();
    for (int number = 3; number < 256; number++) {
        REQUIRE(fstat(number, &status) == 0 && status.st_size == 0 && status.st_blocks == 0);
    }
}

/* From a kernel's second launch on, the recorder would like some tables. */
SCENARIO(no_memory) {
    begin();
    Handle nothing = kernel("nothing");
    OK(launch(nothing, NULL));
    limit(RLIMIT_DATA, PAGE);
    /* qemu ignores the limit, and the loop would take all of the machine's memory. */
    REQUIRE(malloc(1 << 30) == NULL);
    while (malloc(32 << 10)) continue;
    for (int i = 0; i < 4; i++) {
        errno = EXDEV;
        OK(launch(nothing, NULL));
        REQUIRE(errno == EXDEV);
    }
    _exit(0);
}

/* All private pages in use, since the recorder has a heap of its own. */
static long heap_bytes(void) {
    char text[PAGE] = "";
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    REQUIRE(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return 1024 * atol(strstr(text, "Anonymous:") + strlen("Anonymous:"));
}

static void reload(int count) {
    while (count--) {
        OK(launch(kernel("nothing"), NULL));
        OK(cuModuleUnload(module));
        FAILS(cuModuleLoadData(&module, BAD_PTX));
        module = NULL;
    }
}

/* Prints by how much the heap grows over 500 good and bad modules, and over a call with a very long name. */
SCENARIO(heap_growth) {
    static char name[1000001];
    Handle function;
    begin();
    reload(500);
    long before = heap_bytes();
    reload(500);
    printf("%ld\n", heap_bytes() - before);
    kernel("nothing");
    before = heap_bytes();
    FAILS(cuModuleGetFunction(&function, module, memset(name, 'a', sizeof name - 1)));
    printf("%ld\n", heap_bytes() - before);
}

static int count_descriptors(void) {
    int count = 0;
    for (int number = 0; number < 1024; number++) count += fcntl(number, F_GETFD) >= 0;
    return count;
}

SCENARIO(descriptors_after_fork) {
    int before = count_descriptors(), status;
    begin();
    if (!fork()) _exit(count_descriptors() - before);
    REQUIRE(wait(&status) > 0 && status == 0);
}

/* Stderr's number now belongs to a data file, where a warning must not land. */
SCENARIO(reused_stderr) {
    begin();
    close(STDERR_FILENO);
    REQUIRE(open("own_file", O_RDWR | O_CREAT, 0600) == STDERR_FILENO);
    shell("rm -r trace");
    carry_on();
    REQUIRE(lseek(STDERR_FILENO, 0, SEEK_END) == 0);
}

SCENARIO(changed_directory) {
    begin();
    REQUIRE(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    carry_on();
    pid_t child = fork();
    if (child == 0) {
        mark(2000000);
        _exit(0);
    }
    reap(child);
    REQUIRE(rmdir("../elsewhere") == 0);
}

static _Atomic int stop;

/* Look-ups and new threads take the recorder's slow paths, where it holds locks. */
static void *keep_calling(void *unused) {
    void *address;
    while (!stop) {
        OK(cuGetProcAddress("cuInit", &address, 12000, 0));
        pthread_join(spawn(mark_a_few, 0), NULL);
        usleep(100);
    }
    return unused;
}

SCENARIO(fork_while_busy) {
    pthread_t threads[4];
    void *address;
    begin();
    for (int i = 0; i < 4; i++) threads[i] = spawn(keep_calling, 0);
    for (int i = 1; i <= 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            OK(cuGetProcAddress("cuInit", &address, 12000, 0));
            mark(2000000 + i);
            _exit(0);
        }
        reap(child);
    }
    stop = 1;
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    carry_on();
}

static void inner_callback(Handle stream, CUresult status, void *unused) {
    marks(3000001, 3020000);
}

static void outer_callback(void *unused) { OK(cuStreamAddCallback(NULL, inner_callback, NULL, 0)); }

SCENARIO(callback) {
    begin();
    OK(cuLaunchHostFunc(NULL, outer_callback, NULL));
    carry_on();
}

static void *play_on_small_stack(void *unused) {
    Handle bad;
    static char bytes[32764];
    play_plain();
    FAILS(cuModuleLoadData(&bad, BAD_PTX));
    OK(launch(kernel("largest"), (void *[]){bytes}));
    return unused;
}

SCENARIO(small_stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, allowed_stack(64 << 10)) == 0);
    REQUIRE(pthread_create(&thread, &attributes, play_on_small_stack, NULL) == 0);
    pthread_join(thread, NULL);
}

static volatile uint64_t *returned;
static pthread_barrier_t together;

/* Each thread has a function of its own, so that a summary counts its calls. */
static void *count_returns(void *argument) {
    uintptr_t index = (uintptr_t)argument;
    Handle handle;
    const char *name;
    unsigned flags;
    size_t size;
    int value;
    OK(cuCtxSetCurrent(context));
    pthread_barrier_wait(&together);
    for (;;) {
        switch (index) {
        case 0: OK(cuCtxGetCurrent(&handle)); break;
        case 1: OK(cuCtxGetDevice(&value)); break;
        case 2: OK(cuDevicePrimaryCtxGetState(0, &flags, &value)); break;
        case 3: OK(cuGetErrorName(SUCCESS, &name)); break;
        case 4: OK(cuMemGetInfo_v2(&size, &size)); break;
        case 5: OK(cuStreamSynchronize(NULL)); break;
        case 6: OK(cuCtxSynchronize()); break;
        case 7: OK(cuMemFree_v2(0)); break;
        }
        if (++returned[index] % 32 == 0) sched_yield();
    }
}

/* A timer sends SIGKILL after the given microseconds, so it can land on any instruction.
 * With `busy`, it starts only once a call has returned in every thread. */
SCENARIO(killed) {
    timer_t timer;
    int file = open("returned", O_RDWR | O_CREAT, 0600);
    REQUIRE(file >= 0 && ftruncate(file, 8 * sizeof *returned) == 0);
    returned = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    start();
    pthread_barrier_init(&together, NULL, 9);
    for (int i = 0; i < 8; i++) spawn(count_returns, i);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec delay = {.it_value.tv_nsec = atol(arguments[0]) * 1000};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    if (arguments[1]) {
        pthread_barrier_wait(&together);
        for (int i = 0; i < 8; i++)
            while (!returned[i]) sched_yield();
    }
    REQUIRE(timer_settime(timer, 0, &delay, NULL) == 0);
    if (!arguments[1]) pthread_barrier_wait(&together);
    for (;;) pause();
}

/* Programs that call the driver with little stack, no memory, wild pointers or from a handler. */
#include "scenario.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#define SMALL_STACK (atoi(arguments[0]) << 10)

/* One of each thing that makes the recorder work. */
static void use_driver(void) {
    void *address;
    Handle bad;
    OK(cuGetProcAddress("cuDeviceGet", &address, 12000, 0));
    OK(cuModuleLoadData(&bad, BAD_PTX));
    CUdeviceptr buffer = allocate(256);
    touch(buffer);
    FAILS(cuMemcpy2D_v2(&(Copy2D){.width = 1}));
    OK(cuMemFree_v2(buffer));
}

static void from_the_first_call(void) {
    start();
    use_driver();
    marks(1, 5000);
}

static void *as_thread(void *body) {
    volatile char surplus[allowed_stack(SMALL_STACK) - SMALL_STACK + 1];
    surplus[0] = 0;
    ((void (*)(void))body)();
    return NULL;
}

static void as_handler(int signal) { from_the_first_call(); }

static void *guarded_stack(void) {
    char *pages = mmap(NULL, PAGE + SMALL_STACK, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    REQUIRE(mprotect(pages + PAGE, SMALL_STACK, PROT_READ | PROT_WRITE) == 0);
    return pages + PAGE;
}

SCENARIO(small_thread) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, allowed_stack(SMALL_STACK)) == 0);
    REQUIRE(pthread_create(&thread, &attributes, as_thread, from_the_first_call) == 0);
    pthread_join(thread, NULL);
}

SCENARIO(small_fiber) {
    static ucontext_t fiber, caller;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = guarded_stack(), .ss_size = SMALL_STACK};
    fiber.uc_link = &caller;
    makecontext(&fiber, from_the_first_call, 0);
    REQUIRE(swapcontext(&caller, &fiber) == 0);
}

static void every_microseconds(int period, void (*handler)(int), int flags) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, period}, {0, period}}, NULL);
}

static void scribble(int signal) {
    volatile char frame[512];
    for (size_t i = 0; i < sizeof frame; i++) frame[i] = -1;
}

/* Room for the timer's frame on top of the first, which the kernel makes up to 12 KiB long. */
SCENARIO(signal_stack) {
    static char stack[64 << 10];
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = as_handler, .sa_flags = SA_ONSTACK}, NULL);
    every_microseconds(500, scribble, SA_ONSTACK | SA_RESTART);
    raise(SIGUSR1);
}

static struct rlimit old_limit;

/* Leaves so many bytes of addresses. */
static void take_all_memory(int resource, size_t left) {
    void *spared = mmap(NULL, left, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    getrlimit(resource, &old_limit);
    REQUIRE(setrlimit(resource, &(struct rlimit){400 << 20, old_limit.rlim_max}) == 0);
    /* qemu ignores the limit, and the loops below would take all of the machine's memory. */
    REQUIRE(mmap(NULL, 1 << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0) == MAP_FAILED);
    for (size_t size = 1 << 20; size > 8; size /= 2)
        while (malloc(size)) continue;
    while (mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED) continue;
    munmap(spared, left);
}

static pthread_barrier_t memory_is_gone;

static void *late_thread(void *unused) {
    pthread_barrier_wait(&memory_is_gone);
    errno = EXDEV;
    mark(7);
    REQUIRE(errno == EXDEV);
    pthread_barrier_wait(&memory_is_gone);
    return unused;
}

/* Threads, modules and names that together need far more than the recorder holds in reserve. */
static void without_memory(int resource, size_t left) {
    enum { THREADS = 300 };
    static char name[1000001], text[6000001];
    pthread_attr_t attributes;
    pthread_t thread;
    Handle handle;
    for (char *end = stpcpy(text, KERNELS); end < text + sizeof text - 100;)
        end += sprintf(end, ".global .u32 v%ld;\n", end - text);
    start();
    mark(1);
    pthread_barrier_init(&memory_is_gone, NULL, THREADS + 1);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, allowed_stack(64 << 10));
    for (int i = 0; i < THREADS; i++) REQUIRE(!pthread_create(&thread, &attributes, late_thread, 0));

    take_all_memory(resource, left);
    use_driver();
    OK(cuModuleLoadData(&handle, text));
    OK(cuModuleGetFunction(&handle, module, memset(name, 1, sizeof name - 1)));
    pthread_barrier_wait(&memory_is_gone);
    pthread_barrier_wait(&memory_is_gone);
    for (int i = 0; i < 50; i++) use_driver();

    REQUIRE(setrlimit(resource, &old_limit) == 0);
    usleep(20000);
    mark(2);
    puts("finished");
}

SCENARIO(no_addresses) { without_memory(RLIMIT_AS, 0); }

SCENARIO(few_addresses) { without_memory(RLIMIT_AS, 12 << 20); }

SCENARIO(no_data) { without_memory(RLIMIT_DATA, 0); }

enum { MOST_HANDLED = 1000 };
static volatile long handled, launches, launches_met;
/* For each run of the handler, how many launches had returned before it. */
static long met[MOST_HANDLED];

/* The size says which run this is. */
static void ask_and_allocate(int signal) {
    int device;
    if (handled == MOST_HANDLED) return;
    launches_met += !handled || met[handled - 1] != launches;
    met[handled++] = launches;
    OK(cuDeviceGet(&device, 0));
    OK(cuMemFree_v2(allocate(handled)));
}

/* Launches until the handler has met so many. Prints the launches, and what each run met. With no
 * period, the `interrupting` shim sends the signals. */
static void launch_with_handler(int period, long to_meet) {
    start();
    Handle function = kernel("touch");
    CUdeviceptr buffer = allocate(2 * MOST_HANDLED);
    /* A kernel's first launch is long work under locks, which could take up all of the runs. */
    OK(launch(function, (void *[]){&buffer}));
    launches = 1;
    every_microseconds(period, ask_and_allocate, SA_RESTART);
    if (!period) setenv("INTERRUPT_CLOCK", "1", 1);
    for (; launches_met < to_meet && handled < MOST_HANDLED; launches++) {
        OK(launch(function, (void *[]){&buffer}));
        free(memset(malloc(2000 + launches % 999), 0, 2000));
    }
    every_microseconds(0, SIG_IGN, 0);
    printf("[%ld, [%ld", launches, met[0]);
    for (long run = 1; run < handled; run++) printf(", %ld", met[run]);
    puts("]]");
}

/* The handler lands in `malloc`, in the driver and in the recorder. */
SCENARIO(handler) { launch_with_handler(700, 150); }

SCENARIO(handler_at_the_clock) { launch_with_handler(0, 8); }

static void only_ask(int signal) {
    int device;
    OK(cuDeviceGet(&device, 0));
    handled++;
}

/* With the `interrupting` shim, the signal comes while the trace grows. */
SCENARIO(handler_under_lock) {
    start();
    signal(SIGTERM, only_ask);
    setenv("INTERRUPT", "1", 1);
    for (uintptr_t number = 1; !handled && number < 1000000; number++) mark(number);
    puts(handled ? "interrupted" : "left alone");
}

static void *unreadable(void) { return mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0); }

static CUresult empty_launch(Handle function, void **params, void **extra) {
    return cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, NULL, params, extra);
}

SCENARIO(wild_pointers) {
    void *wild = unreadable();
    size_t size = 8;
    int half = 0;
    start();
    Handle function = kernel("touch");
    OK(launch(function, (void *[]){&size}));
    FAILS(empty_launch(function, wild, NULL));
    FAILS(empty_launch(function, (void *[]){wild}, NULL));
    FAILS(empty_launch(function, (void *[]){AT_EDGE(half)}, NULL));
    FAILS(empty_launch(function, NULL, wild));
    FAILS(empty_launch(function, NULL, (void *[]){EXTRA_BUFFER, wild, EXTRA_SIZE, &size, NULL}));
    FAILS(empty_launch(function, NULL, (void *[]){EXTRA_BUFFER, &size, EXTRA_SIZE, wild, NULL}));
    FAILS(cuLaunchKernelEx(wild, function, NULL, NULL));
    LaunchConfig config = {.attributes = wild, .attribute_count = 1};
    FAILS(cuLaunchKernelEx(&config, function, wild, NULL));
    FAILS(cuMemcpy2D_v2(wild));
    FAILS(cuMemcpy2D_v2((Copy2D *)AT_EDGE(half)));
}

/* A sandbox answers an invalid `how` of `sigprocmask` with the given error. */
SCENARIO(sandboxed) {
    Handle handle;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigprocmask, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SIG_SETMASK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(arguments[0])),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    start();
    OK(cuModuleLoadData(&handle, unreadable()));
    OK(cuModuleGetFunction(&handle, handle, unreadable()));
    touch(0);
}

SCENARIO(refused_unload) {
    CUdeviceptr buffer = 0;
    start();
    Handle function = kernel("touch");
    OK(launch(function, (void *[]){&buffer}));
    FAILS(cuModuleUnload(module));
    OK(launch(function, (void *[]){&buffer}));
    touch(buffer);
}

/* The child has not seen the handles given out. */
SCENARIO(inherited_kernels) {
    CUdeviceptr buffer = 0;
    start();
    Handle nothing = kernel("nothing"), number = kernel("number");
    pid_t child = fork();
    if (child == 0) {
        OK(launch(nothing, NULL));
        OK(launch(number, (void *[]){&buffer}));
        OK(launch(nothing, NULL));
        mark(1);
        _exit(0);
    }
    reap(child);
}

/* Prints the number that a new file gets before and after a launch. */
SCENARIO(next_descriptor) {
    start();
    for (int i = 0; i < 2; i++) {
        int number = dup(0);
        printf("%d\n", number);
        close(number);
        touch(allocate(256));
    }
}

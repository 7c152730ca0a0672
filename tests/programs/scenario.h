/* What every test program shares. Its first argument names the scenario to play. */
#pragma once
#define _GNU_SOURCE
#include "driver_api.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition);              \
            _exit(99);                                                                             \
        }                                                                                          \
    } while (0)
#define OK(call) REQUIRE((call) == SUCCESS)
#define FAILS(call) REQUIRE((call) != SUCCESS)
/* The largest that the processor's kernels use. */
#ifdef __aarch64__
#define PAGE 65536
#else
#define PAGE 4096
#endif

static struct {
    const char *name;
    void (*play)(void);
} scenarios[64];
static int scenario_count;
/* The arguments after the scenario's name. */
static char **arguments;

#define SCENARIO(name)                                                                             \
    static void play_##name(void);                                                                 \
    __attribute__((constructor)) static void list_##name(void) {                                   \
        scenarios[scenario_count++] = (typeof(*scenarios)){#name, play_##name};                    \
    }                                                                                              \
    static void play_##name(void)

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    arguments = words + 2;
    for (int i = 0; count > 1 && i < scenario_count; i++) {
        if (strcmp(words[1], scenarios[i].name) == 0) {
            scenarios[i].play();
            return 0;
        }
    }
    REQUIRE(!"the scenario exists");
}

extern const char KERNELS[];
__asm__(".pushsection .rodata\n.globl KERNELS\nKERNELS: .incbin \"kernels.ptx\"\n.byte 0\n.popsection");

/* The mistake is at line 6, column 5. */
static const char BAD_PTX[] = ".version 8.0\n.target sm_80\n.address_size 64\n"
                              ".visible .entry bad() {\n    .reg .f32 %f;\n"
                              "    mull.f32 %f, %f, %f;\n    ret;\n}\n";

static Handle context, module;

static inline void start(void) {
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
}

/* One of the kernels of kernels.ptx. */
static inline Handle kernel(const char *name) {
    Handle function;
    if (!module) OK(cuModuleLoadData(&module, KERNELS));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUresult launch(Handle function, void **params) {
    return cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, params, NULL);
}

static inline void touch(CUdeviceptr buffer) { OK(launch(kernel("touch"), (void *[]){&buffer})); }

static inline CUdeviceptr allocate(size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, size));
    return address;
}

/* A call that carries a number for the test to find. It takes no lock in the simulated driver. */
static inline void mark(uintptr_t number) {
    unsigned version;
    OK(cuCtxGetApiVersion((Handle)number, &version));
}

static inline void marks(uintptr_t first, uintptr_t last) {
    for (uintptr_t number = first; number <= last; number++) mark(number);
}

/* A copy of the bytes that ends at an unreadable page, so that reading too far faults. */
static inline void *at_edge(const void *bytes, size_t size) {
    size_t room = (size / PAGE + 1) * PAGE;
    char *pages = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    REQUIRE(pages != MAP_FAILED && mprotect(pages + room, PAGE, PROT_NONE) == 0);
    return memcpy(pages + room - size, bytes, size);
}
#define AT_EDGE(value) ((typeof(value) *)at_edge(&(value), sizeof(value)))
#define TEXT_AT_EDGE(text) ((char *)at_edge(text, strlen(text) + 1))

/* A file's bytes, ending at an unreadable page. */
static inline void *file_at_edge(const char *path, size_t *size) {
    struct stat status;
    int file = open(path, O_RDONLY);
    REQUIRE(file >= 0 && fstat(file, &status) == 0);
    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    REQUIRE(bytes != MAP_FAILED && close(file) == 0);
    if (size) *size = status.st_size;
    return at_edge(bytes, status.st_size);
}

/* A thread's stack of this size, or of the least that glibc allows: on aarch64, 128 KiB. */
static inline size_t allowed_stack(size_t size) {
    size_t least = sysconf(_SC_THREAD_STACK_MIN);
    return size > least ? size : least;
}

static inline pthread_t spawn(void *(*body)(void *), uintptr_t argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, body, (void *)argument) == 0);
    return thread;
}

static inline void reap(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/* Launches from under frames of every kind, and prints each stack as the C library finds it. */
#include "scenario.h"
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>

#define FRAME(flags) static __attribute__((noinline, optimize("O2", "no-optimize-sibling-calls", flags)))
#define PLAIN FRAME("omit-frame-pointer")

static Handle function;
static volatile size_t some = 100;

/* Prints its callers' addresses as their files have them. */
PLAIN void launch_here(void) {
    void *frames[100];
    Dl_info file;
    for (int i = 1, count = backtrace(frames, 100); i < count; i++)
        printf("%lu ", (uintptr_t)frames[i] - (dladdr(frames[i], &file) ? (uintptr_t)file.dli_fbase : 0));
    puts("");
    OK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&(int64_t){0}}, NULL));
}

PLAIN void growing(void (*next)(void)) {
    volatile char *room = alloca(some += 48);
    room[0] = 1, next(), room[1] = 1;
}

FRAME("no-omit-frame-pointer") void with_a_pointer(void) { growing(launch_here); }

PLAIN void aligned(void) {
    _Alignas(256) volatile char fixed[8];
    volatile char *room = alloca(some);
    fixed[0] = room[0] = 1, launch_here();
}

PLAIN int compare(const void *a, const void *b) { return growing(with_a_pointer), 0; }
PLAIN void handle(int signal) { with_a_pointer(); }
PLAIN void *in_a_thread(void *unused) { return cuCtxSetCurrent(context), with_a_pointer(), NULL; }

SCENARIO(every_kind) {
    pthread_t thread;
    start();
    function = kernel("number");
    signal(SIGUSR1, handle);
    for (volatile int round = 0; round < 2; round++) {
        qsort((int[]){1, 2}, 2, sizeof(int), compare);
        aligned();
        raise(SIGUSR1);
        REQUIRE(!pthread_create(&thread, NULL, in_a_thread, NULL) && !pthread_join(thread, NULL));
    }
}

PLAIN void inner(size_t bytes) {
    volatile char *room = alloca(bytes);
    room[0] = 1, launch_here(), room[1] = 1;
}

PLAIN void one_way(size_t bytes) { inner(bytes), some += 1; }
PLAIN void another_way(size_t bytes) { inner(bytes), some += 2; }

PLAIN void outer(size_t bytes, void (*next)(size_t)) {
    volatile char *room = alloca(bytes);
    room[0] = 1, next(4096 - bytes), room[1] = 1;
}

/* All launches have one stack pointer. A large room still holds the frames of the launch before. */
SCENARIO(look_alikes) {
    static void (*volatile const WAYS[])(size_t) = {one_way, another_way};
    start();
    function = kernel("number");
    for (volatile int turn = 0; turn < 24; turn++) outer(turn % 3 ? 2048 : 64, WAYS[turn % 2]);
}

static void launch_quietly(void) { OK(launch(function, (void *[]){&(int64_t){0}})); }

/* Launches from under each library that its arguments name. Each takes the place of the one before. */
SCENARIO(replaced_libraries) {
    start();
    function = kernel("number");
    void *apart = dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW);
    launch_quietly();
    REQUIRE(apart && dlclose(apart) == 0);
    for (char **name = arguments; *name; name++) {
        void *library = dlopen(*name, RTLD_NOW);
        ((void (*)(void (*)(void)))dlsym(library, "caller"))(launch_quietly);
        REQUIRE(dlclose(library) == 0);
    }
}

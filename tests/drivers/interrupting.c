/* Preloaded: once its variable is set, a signal arrives inside one of these functions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

int posix_fallocate(int file, off_t at, off_t size) {
    if (getenv("INTERRUPT")) raise(SIGTERM);
    return ((typeof(&posix_fallocate))dlsym(RTLD_NEXT, "posix_fallocate"))(file, at, size);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (getenv("INTERRUPT_CLOCK")) raise(SIGALRM);
    return ((typeof(&clock_gettime))dlsym(RTLD_NEXT, "clock_gettime"))(clock, now);
}

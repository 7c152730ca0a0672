/* Preloaded: once its variable is set, a signal arrives inside one of these functions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int posix_fallocate(int file, off_t at, off_t size) {
    if (getenv("INTERRUPT")) raise(SIGTERM);
    return ((typeof(&posix_fallocate))dlsym(RTLD_NEXT, "posix_fallocate"))(file, at, size);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (getenv("INTERRUPT_CLOCK")) raise(SIGALRM);
    return ((typeof(&clock_gettime))dlsym(RTLD_NEXT, "clock_gettime"))(clock, now);
}

int rename(const char *from, const char *to) {
    if (getenv("KILL_WHILE_SAVING") && strstr(to, "/images/")) raise(SIGKILL);
    return ((typeof(&rename))dlsym(RTLD_NEXT, "rename"))(from, to);
}

/* Preloaded: once `INTERRUPT` is set, a signal arrives while a file is being given space. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>

int posix_fallocate(int file, off_t at, off_t size) {
    if (getenv("INTERRUPT")) raise(SIGTERM);
    return ((typeof(&posix_fallocate))dlsym(RTLD_NEXT, "posix_fallocate"))(file, at, size);
}

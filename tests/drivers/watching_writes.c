/* Preloaded: says so when a file in the trace is written through a low descriptor. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void watch(int number) {
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", number);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/trace/"))
        printf("%s %s\n", number < 256 ? "low" : "high", strrchr(path, '/') + 1);
}

ssize_t write(int number, const void *bytes, size_t size) {
    watch(number);
    return syscall(SYS_write, number, bytes, size);
}

ssize_t pwrite64(int number, const void *bytes, size_t size, off64_t at) {
    watch(number);
    return syscall(SYS_pwrite64, number, bytes, size, at);
}

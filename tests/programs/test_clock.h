/* Lets the `timing` driver decide what CLOCK_MONOTONIC tells the recorder, so that a busy machine
 * changes no GPU time. The program defines `test_clock`, and a `clock_gettime` that obeys it. */
#pragma once
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    /* What the recorder's watchdog reads. A hold is overdue only once this has passed it. */
    _Atomic int64_t watchdog_ns;
    /* What the main thread reads, unless it is 0. */
    int64_t stopped_ns;
} TestClock;

static inline int64_t real_ns(void) {
    struct timespec time;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

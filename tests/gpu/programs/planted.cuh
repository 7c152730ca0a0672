// A kernel that does the deed that its argument names, and the clock that bounds its hang.
#pragma once
#undef NDEBUG
#include <assert.h>

enum Deed { NOTHING, ILLEGAL, ASSERT, HANG };

__device__ inline unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__device__ inline void spin(unsigned long long time) {
    for (unsigned long long start = nanoseconds(); nanoseconds() - start < time;) {}
}

__device__ inline void commit(int deed, int hang_seconds) {
    if (deed == ILLEGAL) *(volatile int *)16 = 1;
    assert(deed != ASSERT);
    if (deed == HANG) spin(hang_seconds * 1000000000ull);
}

/* Stands for PyTorch's libc10.so: has the profiler's two functions, and counts what they are told. */
#include <stddef.h>
#include <stdint.h>

long c10_reports, c10_reported_bytes;

void report_usage(void *, int64_t, size_t, size_t, uint16_t) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_usage(void *address, int64_t size, size_t used, size_t reserved, uint16_t device) {
    c10_reports++;
    c10_reported_bytes += size;
    if (device == 1 && (used != (size_t)c10_reported_bytes || reserved < used)) __builtin_trap();
}

void report_shortage(int64_t, size_t, size_t, uint16_t) __asm__(
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
void report_shortage(int64_t size, size_t used, size_t reserved, uint16_t device) { c10_reports++; }

/* A tensor on the CPU is reported from inside this library. */
void c10_use_cpu(void) {
    report_usage(&c10_reports, 8, 0, 0, 0);
    report_usage(&c10_reports, -8, 0, 0, 0);
}

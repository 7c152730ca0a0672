/* The simulated driver, which prints how many bytes each scan reads. With LATE_SCANS set, each runs
 * on a thread of its own once the program has had time to go on. */
#include "wrapping.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    Handle function, context;
    uint64_t words[3];
    struct {
        uint32_t address[2], bytes, others[5];
    } rows[32];
} Scan;

static void *run_late(void *given) {
    Scan *scan = given;
    void *params[] = {scan->words, scan->words + 1, scan->words + 2, scan->rows};
    usleep(100000);
    SIMULATED(cuCtxSetCurrent)(scan->context);
    SIMULATED(cuLaunchKernel)(scan->function, 1, 1, 1, 1, 1, 1, 0, NULL, params, NULL);
    if (SIMULATED(cuStreamSynchronize)(NULL)) fputs("a scan faulted\n", stderr);
    free(scan);
    return NULL;
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    const char *name = "";
    SIMULATED(cuFuncGetName)(&name, function);
    if (strcmp(name, "cutape_scan") == 0) {
        Scan scan = {function};
        size_t bytes = 0;
        pthread_t thread;
        SIMULATED(cuCtxGetCurrent)(&scan.context);
        for (int i = 0; i < 3; i++) scan.words[i] = *(uint64_t *)params[i];
        memcpy(scan.rows, params[3], sizeof scan.rows);
        for (int i = 0; i < 32; i++) bytes += scan.rows[i].bytes;
        fprintf(stderr, "scanned %zu\n", bytes);
        if (getenv("LATE_SCANS"))
            return pthread_create(&thread, NULL, run_late,
                                  memcpy(malloc(sizeof scan), &scan, sizeof scan));
    }
    return SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
}

/* The simulated driver with a GPU that takes time: `number` runs for as many microseconds as its
 * argument says, after the work before it. A launch call takes 50 us before its kernel is queued and
 * as long after. The first waits until the GPU can go on, and spends 30 ms loading its code. Like
 * the real driver, it minds calls on events during a capture, and events that outlive a context. */
#include "wrapping.h"
#include "capturing.h"
#include "../programs/test_clock.h"
#include <stdlib.h>

enum { NOT_READY = 600, NOT_SUPPORTED = 801 };
static int64_t busy_until;
static int events, loaded, has_just_started;

/* The program's takes its place. `cutape run` also loads the driver, and has none. */
TestClock test_clock;

static void spend(int64_t nanoseconds) {
    for (int64_t end = real_ns() + nanoseconds; real_ns() < end;) continue;
}

/* An event to record, or else a kernel to run. */
static struct Work {
    int64_t *event, nanoseconds;
} queued[8];
static int queued_count;
static volatile uint32_t *awaited_word;
static uint32_t awaited_value;

static int is_held(void) { return awaited_word && (int32_t)(*awaited_word - awaited_value) < 0; }

static void start_queued(int64_t at) {
    if (queued_count && busy_until < at) busy_until = at;
    for (int i = 0; i < queued_count; i++) {
        busy_until += queued[i].nanoseconds;
        if (queued[i].event) *queued[i].event = busy_until;
    }
    awaited_word = NULL;
    queued_count = 0;
}

/* Starts the queued work, unless the GPU is waiting for a word. */
static int go_on(void) {
    if (is_held()) return 0;
    start_queued(real_ns());
    return 1;
}

static void enqueue(int64_t *event, int64_t nanoseconds) {
    go_on();
    if (queued_count == 8) abort();
    if (event) *event = INT64_MAX;
    queued[queued_count++] = (struct Work){event, nanoseconds};
    go_on();
}

static void drain(void) {
    while (!go_on() || busy_until >= real_ns()) usleep(100);
}

/* A launch that waits for a held stream goes on only when the watchdog finds the hold overdue. */
static void block(void) {
    if (!go_on()) {
        usleep(2000);
        test_clock.watchdog_ns = real_ns();
        while (is_held()) usleep(100);
        start_queued(test_clock.watchdog_ns);
    }
    drain();
}

static void complain_if(int wrong, const char *what) {
    if (wrong) printf("driver: %s\n", what);
}

CUresult cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, Handle stream, void **params,
                        void **extra) {
    CUresult status =
        SIMULATED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
    int is_first = !loaded++;
    if (is_first) block(), usleep(30000);
    spend(50000);
    if (!capturing && !status) {
        int64_t nanoseconds = 1000 * *(int64_t *)params[0];
        enqueue(NULL, nanoseconds + (getenv("EVENTS_TAKE_TIME") ? 1000 : 0));
        /* No hold is left to time it by, so the recorder sees the call return as the kernel starts. */
        if (is_first) test_clock.stopped_ns = busy_until - nanoseconds, has_just_started = 1;
    }
    spend(50000);
    /* As under a debugger, which nothing announces. */
    if (getenv("LAUNCHES_BLOCK")) block();
    return status;
}

CUresult cuStreamWaitValue32_v2(Handle stream, CUdeviceptr word, uint32_t value, unsigned flags) {
    complain_if(capturing, "a stream was held during a capture");
    complain_if(!go_on(), "a stream was left waiting");
    if (getenv("REFUSES_WAITS")) return NOT_SUPPORTED;
    if (getenv("REPORTS_WAITS")) fprintf(stderr, "driver: held\n");
    awaited_word = (uint32_t *)word;
    awaited_value = value;
    return SUCCESS;
}

CUresult cuGraphLaunch(Handle graph, Handle stream) {
    enqueue(NULL, 200000000);
    return SIMULATED(cuGraphLaunch)(graph, stream);
}

CUresult cuEventCreate(Handle *event, unsigned flags) {
    events++;
    *event = malloc(sizeof busy_until);
    return SUCCESS;
}

CUresult cuEventDestroy_v2(Handle event) {
    events--;
    free(event);
    return SUCCESS;
}

CUresult cuEventRecord(Handle event, Handle stream) {
    complain_if(capturing, "an event was recorded during a capture");
    if (test_clock.stopped_ns)
        *(int64_t *)event = busy_until;
    else
        enqueue(event, getenv("EVENTS_TAKE_TIME") ? 2500 : 0);
    test_clock.stopped_ns = 0;
    return SUCCESS;
}

CUresult cuEventQuery(Handle event) {
    complain_if(capturing, "an event was queried during a capture");
    go_on();
    return *(int64_t *)event > real_ns() ? NOT_READY : SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, Handle first, Handle second) {
    if (cuEventQuery(first) || cuEventQuery(second)) return NOT_READY;
    *milliseconds = (*(int64_t *)second - *(int64_t *)first) / 1e6;
    return SUCCESS;
}

CUresult cuStreamQuery(Handle stream) {
    if (has_just_started) return has_just_started = 0, NOT_READY;
    return !go_on() || busy_until > real_ns() ? NOT_READY : SUCCESS;
}

static CUresult wait_for(const char *what) {
    printf("driver: waited for %s\n", what);
    drain();
    return SUCCESS;
}

CUresult cuCtxSynchronize(void) { return wait_for("the context"); }
CUresult cuStreamSynchronize(Handle stream) { return wait_for("a stream"); }
CUresult cuEventSynchronize(Handle event) { return wait_for("an event"); }

CUresult cuDevicePrimaryCtxReset_v2(int device) {
    complain_if(events, "events outlived their context");
    return SUCCESS;
}

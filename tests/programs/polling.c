/* Programs that wait by polling, over the `unready` driver. */
#include "scenario.h"
#include <time.h>

static Handle event(long index) { return (Handle)(0x7f0000001000 + 0x230 * index * index); }

/* Between marks 1 and 2: so many rounds of a query that succeeds, and of queries of so many events. */
SCENARIO(events) {
    int device;
    start();
    mark(1);
    for (long round = atol(arguments[0]), events = atol(arguments[1]); round--;) {
        OK(cuCtxGetDevice(&device));
        for (long index = 0; index < events; index++) FAILS(cuEventQuery(event(index)));
    }
    mark(2);
}

/* So many times: launches, polls until the stream is done, and marks. */
SCENARIO(waits) {
    start();
    Handle nothing = kernel("nothing");
    for (long step = 1; step <= atol(arguments[0]); step++) {
        OK(launch(nothing, NULL));
        while (cuStreamQuery(NULL) != SUCCESS) continue;
        mark(step);
    }
}

/* Polls three events in turn, and counts in the file `returned`, until SIGKILL comes after the
 * given microseconds. */
SCENARIO(killed) {
    timer_t timer;
    int file = open("returned", O_RDWR | O_CREAT, 0600);
    REQUIRE(file >= 0 && ftruncate(file, sizeof(uint64_t)) == 0);
    volatile uint64_t *returned = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    start();
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec delay = {.it_value.tv_nsec = atol(arguments[0]) * 1000};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &kill, &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &delay, NULL) == 0);
    for (;; ++*returned) cuEventQuery(event(*returned % 3));
}

/* Threads whose calls follow one another as closely as they can. */
#include "scenario.h"
#include <sched.h>

static long turn = 1;

static void *take_turns(void *first) {
    for (long number = (long)first; number <= atol(arguments[0]); number += 2) {
        for (int tries = 0; __atomic_load_n(&turn, __ATOMIC_ACQUIRE) != number; tries++) {
            if (tries > 1000) sched_yield();
        }
        mark(number);
        __atomic_store_n(&turn, number + 1, __ATOMIC_RELEASE);
    }
    return NULL;
}

/* Marks 1 to the argument: one thread the odd numbers, and the other the even ones. */
SCENARIO(two_threads) {
    start();
    pthread_t other = spawn(take_turns, 2);
    take_turns((void *)1);
    pthread_join(other, NULL);
}

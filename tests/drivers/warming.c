/* No driver, but a library whose constructor waits for a thread that calls back into the program. */
#include <pthread.h>
#include <signal.h>

static void *call_back(void *unused) { return raise(SIGUSR1), NULL; }

__attribute__((constructor)) static void warm(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, call_back, NULL);
    pthread_join(thread, NULL);
}

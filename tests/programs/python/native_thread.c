/* Launches from a thread that Python does not know, as autograd does. */
#include "../driver_api.h"
#include <pthread.h>

static Handle context, kernel;
static void (*hook)(void);

static void *launch(void *stream) {
    unsigned long value = 0;
    cuCtxSetCurrent(context);
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&value}, 0);
    if (hook) {
        hook();
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&value}, 0);
    }
    return 0;
}

/* The thread then calls it between two launches. */
void set_hook(void (*given)(void)) { hook = given; }

void launch_natively(Handle in_context, Handle function, Handle stream) {
    pthread_t thread;
    context = in_context, kernel = function;
    pthread_create(&thread, 0, launch, stream);
    pthread_join(thread, 0);
}

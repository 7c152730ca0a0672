/* Launches from hard places. Usage: hardship KERNELS small-stack|full-heap|full-heap-later|handler */
#include "driver.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>

static CUcontext context;
static CUfunction tidy_write;
static CUdeviceptr buffer;

static void *launch_some(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    for (int i = 1; i <= 20000; i++) CHECK(launch_write(tidy_write, buffer, 0, i, NULL));
    return unused;
}

static void ask(int signal) {
    CUdevice device;
    (void)signal;
    CHECK(cuDeviceGet(&device, 0));
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    context = open_device();
    tidy_write = find_kernel(load_module(argv[1]), "tidy_write");
    buffer = allocate_zeros(256);
    if (!strcmp(argv[2], "small-stack")) {
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, 16 << 10);
        if (pthread_create(&thread, &attributes, launch_some, NULL)) return 2;
        pthread_join(thread, NULL);
    } else if (strstr(argv[2], "full-heap")) {
        struct rlimit old;
        if (strstr(argv[2], "later")) CHECK(launch_write(tidy_write, buffer, 0, 0, NULL));
        getrlimit(RLIMIT_AS, &old);
        setrlimit(RLIMIT_AS, &(struct rlimit){4096, old.rlim_max});
        launch_some(NULL);
        setrlimit(RLIMIT_AS, &old);
    } else {
        signal(SIGALRM, ask);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
        launch_some(NULL);
        signal(SIGALRM, SIG_IGN);
    }
    printf("%d\n", read_int(buffer));
    CHECK(cuMemFree(buffer));
    return 0;
}

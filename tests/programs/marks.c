/* Plays a script of launches, whose kernels the simulated driver acts out by their names. */
#include "scenario.h"

CUresult cuStreamWaitEvent(Handle, Handle, unsigned);
CUresult cuCtxCreate_v2(Handle *, unsigned, int);
CUresult cuDevicePrimaryCtxReset_v2(int), cuProfilerStart(void), cuProfilerStop(void);
enum { ATTRIBUTE_DEPENDENT = 6 };

static Handle streams[200], stream, event;

/* Each kernel has a module of its own. One called `primary` lets its dependents start early. */
static Handle named(const char *name) {
    static struct {
        char name[64];
        Handle function;
    } known[16];
    int i = 0;
    while (known[i].function && strcmp(known[i].name, name) != 0) i++;
    if (!known[i].function) {
        char text[256];
        Handle own;
        sprintf(text, ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry %s() { %s ret; }\n",
                name, strstr(name, "primary") ? "griddepcontrol.launch_dependents;" : "");
        OK(cuModuleLoadData(&own, text));
        OK(cuModuleGetFunction(&known[i].function, own, strcpy(known[i].name, name)));
    }
    return known[i].function;
}

static void *run(void *function) {
    OK(cuCtxSetCurrent(context));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    return NULL;
}

static void run_dependent(Handle function) {
    LaunchAttribute attribute = {ATTRIBUTE_DEPENDENT, .value.words = {1}};
    LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, stream, &attribute, 1};
    OK(cuLaunchKernelEx(&config, function, NULL, NULL));
}

/* A word is a command, or a kernel with a count: `k*3`. `+k` is a dependent launch, and `^k` is
 * made by another thread. */
static void play(char *word) {
    Handle graph;
    if (*word == '@') {
        Handle *chosen = &streams[atoi(word + 1)];
        if (!*chosen) OK(cuStreamCreate(chosen, 1));
        stream = *chosen;
    } else if (strcmp(word, "renew") == 0) {
        OK(cuStreamDestroy_v2(stream));
        OK(cuStreamCreate(&stream, 1));
    } else if (strcmp(word, "context") == 0) {
        OK(cuCtxCreate_v2(&context, 0, 0));
    } else if (strcmp(word, "reset") == 0) {
        OK(cuDevicePrimaryCtxReset_v2(0));
    } else if (strcmp(word, "finish") == 0) {
        OK(cuStreamSynchronize(stream));
    } else if (strcmp(word, "record") == 0) {
        OK(cuEventRecord(event, stream));
    } else if (strcmp(word, "follow") == 0) {
        OK(cuStreamWaitEvent(stream, event, 0));
    } else if (strcmp(word, "capture") == 0) {
        OK(cuStreamBeginCapture_v2(stream, 0));
    } else if (strcmp(word, "end") == 0) {
        OK(cuStreamEndCapture(stream, &graph));
    } else if (strcmp(word, "replay") == 0) {
        OK(cuStreamEndCapture(stream, &graph));
        OK(cuGraphInstantiateWithFlags(&graph, graph, 0));
        OK(cuGraphLaunch(graph, stream));
    } else if (strcmp(word, "copy") == 0) {
        OK(cuMemcpyHtoDAsync_v2(allocate(8), &graph, 8, stream));
    } else if (strcmp(word, "open") == 0) {
        OK(cuProfilerStart());
    } else if (strcmp(word, "close") == 0) {
        OK(cuProfilerStop());
    } else if (strcmp(word, "sleep") == 0) {
        printf("waiting in %d\n", getpid());
        pause();
    } else if (strcmp(word, "leave") == 0) {
        pthread_exit(NULL);
    } else if (strcmp(word, "query") == 0) {
        printf("%d\n", cuStreamQuery(stream));
        _exit(1);
    } else if (strcmp(word, "wait") == 0) {
        printf("waiting in %d\n", getpid());
        if (cuCtxSynchronize() != SUCCESS) _exit(1);
    } else {
        char *star = strchr(word, '*');
        int count = star ? (*star = 0, atoi(star + 1)) : 1;
        Handle function = named(word + strspn(word, "+^"));
        while (count--) {
            if (*word == '+') run_dependent(function);
            else if (*word == '^') pthread_join(spawn(run, (uintptr_t)function), NULL);
            else run(function);
        }
    }
}

SCENARIO(script) {
    start();
    OK(cuEventCreate(&event, 0));
    for (char *word = strtok(arguments[0], " "); word; word = strtok(NULL, " ")) play(word);
}

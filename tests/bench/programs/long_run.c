/* Makes about CALLS calls in the manner of a training job, the same each time, on two threads.
 * Usage: long_run CALLS QUERIES [changed], with QUERIES before each launch. A changed run passes one
 * other scalar early, makes 100 more calls half way, and has a failure at its end. */
#include "../../programs/driver_api.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAUNCHES_A_PASS = 150, BUFFERS = 64, BUFFER_BYTES = 1 << 20, INSERTED = 100 };

static const char KERNELS[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry _Z4axpyifPKfPf(.param .u32 n, .param .f32 a, .param .u64 x, .param .u64 y)"
    " { ret; }\n"
    ".visible .entry elementwise(.param .u32 n, .param .align 8 .b8 functor[24]) { ret; }\n"
    ".visible .entry reduce(.param .align 8 .b8 plan[256]) { ret; }\n";

static Handle context, stream, kernels[3];
static CUdeviceptr buffers[BUFFERS];
static long queries, steps, step;
static int changed;
static sem_t forward_done, backward_done;

#define CHECK(call) ((call) ? fprintf(stderr, "long_run: %s failed\n", #call), exit(3) : (void)0)

static void pass(int is_changed) {
    for (int i = 0; i < LAUNCHES_A_PASS; i++) {
        for (int asked = 0, device, active; asked < queries; asked++) {
            unsigned flags;
            CHECK(asked % 2 ? cuDevicePrimaryCtxGetState(0, &flags, &active) : cuCtxGetDevice(&device));
        }
        int count = 1024 + i;
        float factor = is_changed && i == 0 ? -1 : step;
        CUdeviceptr x = buffers[i % BUFFERS] + 512 * i, y = buffers[(i + step) % BUFFERS];
        CUdeviceptr fields[32] = {x, y, step, count};
        void *params[3][4] = {{&count, &factor, &x, &y}, {&count, fields}, {fields}};
        CHECK(cuLaunchKernel(kernels[i % 3], 1 + i, 1, 1, 256, 1, 1, 0, stream, params[i % 3], NULL));
    }
}

static void *backward(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    for (long i = 0; i < steps; i++) {
        sem_wait(&forward_done);
        pass(0);
        sem_post(&backward_done);
    }
    return NULL;
}

static void train(Handle event) {
    static char batch[64];
    CUdeviceptr scratch;
    CHECK(cuMemAlloc_v2(&scratch, 4096));
    CHECK(cuMemcpyHtoDAsync_v2(scratch, batch, sizeof batch, stream));
    pass(changed && step == 2);
    sem_post(&forward_done);
    sem_wait(&backward_done);
    CHECK(cuEventRecord(event, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemFree_v2(scratch));
}

int main(int count, char **words) {
    CHECK(count < 3);
    queries = atol(words[2]);
    steps = atol(words[1]) / (2 * LAUNCHES_A_PASS * (1 + queries) + 5) + 1;
    changed = count > 3;

    Handle module, event;
    pthread_t thread;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 0));
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuModuleLoadData(&module, KERNELS));
    const char *names[] = {"_Z4axpyifPKfPf", "elementwise", "reduce"};
    for (int i = 0; i < 3; i++) CHECK(cuModuleGetFunction(&kernels[i], module, names[i]));
    for (int i = 0; i < BUFFERS; i++) {
        CHECK(cuMemAlloc_v2(&buffers[i], BUFFER_BYTES));
        CHECK(cuMemsetD8_v2(buffers[i], 0, BUFFER_BYTES));
    }
    CHECK(sem_init(&forward_done, 0, 0) || sem_init(&backward_done, 0, 0));
    CHECK(pthread_create(&thread, NULL, backward, NULL));
    for (step = 0; step < steps; step++) {
        train(event);
        for (int i = 0; changed && step == steps / 2 && i < INSERTED; i++)
            CHECK(cuMemsetD8_v2(buffers[0], 0, 1 + i));
    }
    pthread_join(thread, NULL);
    return (cuMemFree_v2(changed ? 8 : buffers[0]) != SUCCESS) != changed;
}

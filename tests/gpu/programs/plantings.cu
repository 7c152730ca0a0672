// Plants a fault or a hang in one of many launches: plantings DEED LAYOUT SEED HANG_SECONDS.
//
// LAYOUT holds any of the words `streams`, `graph` and `long`. A long run has used up the marks that
// a process starts with. It prints which launch of `planted` is guilty, and then its statuses.
#include "planted.cuh"
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STREAMS = 3, LAUNCHES = 120, HEALTHY_ROUNDS = 2 };

// The host arms a launch through memory, so that a graph is the same in its healthy rounds.
extern "C" __global__ void planted(const int *deed, bool is_guilty, int hang_seconds) {
    commit(is_guilty ? *deed : NOTHING, hang_seconds);
}
extern "C" __global__ void neighbour(int time) { spin(time); }
extern "C" __global__ void bystander(int time) { spin(time); }

static cudaStream_t streams[STREAMS];
static cudaEvent_t event;
static int *deed, stream_count, hang_seconds, guilty, planted_in_a_round;

static void follow(cudaStream_t later, cudaStream_t earlier) {
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
}

// The first stream has `planted` and `neighbour`, and the others `bystander`.
static void enqueue_round(unsigned seed) {
    srand(seed);
    int place = rand() % LAUNCHES;
    planted_in_a_round = 0;
    for (int i = 1; i < stream_count; i++) follow(streams[i], streams[0]);
    for (int i = 0; i < LAUNCHES; i++) {
        int other = rand() % stream_count, time = rand() % 3 * 4000;
        if (other && rand() % 16 == 0) follow(streams[other], streams[0]);
        if (other) bystander<<<2, 32, 0, streams[other]>>>(time);
        if (i == place || rand() % 3 == 0) {
            planted<<<1, 1, 0, streams[0]>>>(deed, i == place, hang_seconds);
            planted_in_a_round++;
            if (i == place) guilty = planted_in_a_round;
        } else {
            neighbour<<<2, 32, 0, streams[0]>>>(time);
        }
    }
    for (int i = 1; i < stream_count; i++) follow(streams[0], streams[i]);
}

int main(int, char **arguments) {
    const char *layout = arguments[2];
    int chosen = atoi(arguments[1]), seed = atoi(arguments[3]);
    hang_seconds = atoi(arguments[4]);
    stream_count = strstr(layout, "streams") ? STREAMS : 1;
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaMalloc(&deed, sizeof *deed);
    cudaMemset(deed, 0, sizeof *deed);
    cudaDeviceSynchronize();
    for (int i = 0; strstr(layout, "long") && i < 5000; i++) neighbour<<<1, 1, 0, streams[0]>>>(0);

    cudaGraphExec_t executable = nullptr;
    if (strstr(layout, "graph")) {
        cudaGraph_t graph;
        cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
        enqueue_round(seed);
        cudaStreamEndCapture(streams[0], &graph);
        cudaGraphInstantiate(&executable, graph);
    }
    auto round = [&] { executable ? (void)cudaGraphLaunch(executable, streams[0]) : enqueue_round(seed); };
    for (int i = 0; i < HEALTHY_ROUNDS; i++) round();
    printf("{\"kernel\": \"^planted$\", \"launch\": %d}\n", HEALTHY_ROUNDS * planted_in_a_round + guilty);
    printf("healthy: %s\n", cudaGetErrorName(cudaStreamQuery(0)));
    fflush(stdout);
    cudaMemsetAsync(deed, chosen, 1, streams[0]);
    round();
    round();
    cudaError_t status = cudaDeviceSynchronize();
    printf("%s\n", cudaGetErrorName(status));
    return status != cudaSuccess;
}

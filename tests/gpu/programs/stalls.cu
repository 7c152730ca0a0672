// Comes to a halt, for `why` and `top`. Every kernel ends by itself after 20 s.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

extern "C" __global__ void step(int *out, int turn, int stuck_turn) {
    for (auto start = now(); turn == stuck_turn && now() - start < 20'000'000'000;) __nanosleep(100000);
    *out = turn;
}

extern "C" __global__ void tail(int *out) { *out += 1; }

// Takes `streams` or `graph`. The launch of `step` in turn 7 does not end.
int main(int, char **words) {
    int *out;
    cudaStream_t first, second;
    cudaMalloc(&out, 1 << 20);
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    // Loading a kernel lazily would wait for the one that hangs.
    tail<<<1, 1, 0, first>>>(out);
    bool is_graph = strcmp(words[1], "graph") == 0;
    if (is_graph) cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    for (int turn = 1; turn <= 9; turn++) step<<<1, 1, 0, first>>>(out, turn, 7);
    tail<<<1, 1, 0, first>>>(out);
    if (is_graph) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamEndCapture(first, &graph);
        cudaGraphInstantiate(&executable, graph);
        cudaGraphLaunch(executable, first);
    } else {
        step<<<1, 1, 0, second>>>(out + 1, 41, 41);
    }
    puts("launched");
    fflush(stdout);
    cudaDeviceSynchronize();
}

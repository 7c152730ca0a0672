// Faults in the third launch of `guilty`, in thread 37 of block 2. A comment names each fault's line.
#include <cassert>
#include <cstdio>
#include <cstring>

enum Fault { NONE, STORE, LOAD, ASSERTION, TRAP, MISALIGNED };

__device__ __forceinline__ void put(int *place, int value) {
    *place = value; // store
}

extern "C" __global__ void innocent(int *data) { data[threadIdx.x] = 1; }

extern "C" __global__ void guilty(int *data, int *stray, Fault fault, int turn) {
    bool is_chosen = blockIdx.x == 2 && threadIdx.x == 37;
    if (fault == STORE) put(is_chosen ? stray : data, turn); // its caller
    if (fault == LOAD) turn += *(volatile int *)(is_chosen ? stray : data); // load
    if (fault == ASSERTION) assert(!is_chosen); // assertion
    if (fault == TRAP && is_chosen) asm volatile("trap;"); // trap
    if (fault == MISALIGNED) turn += *(volatile int *)((char *)data + is_chosen); // misaligned
    data[threadIdx.x] = turn;
}

// Takes a fault's name, and then perhaps `graph`.
int main(int count, char **words) {
    const char *names[] = {"none", "store", "load", "assertion", "trap", "misaligned"};
    int *data, fault = 0;
    while (strcmp(words[1], names[fault]) != 0) fault++;
    cudaStream_t stream, other;
    cudaMalloc(&data, 4096);
    cudaStreamCreate(&stream);
    cudaStreamCreate(&other);
    innocent<<<1, 32, 0, other>>>(data);
    if (count > 2) cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    for (int turn = 1; turn <= 5; turn++) {
        guilty<<<4, 64, 0, stream>>>(data, (int *)0x1230, turn == 3 ? Fault(fault) : NONE, 100 + turn);
    }
    if (count > 2) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&executable, graph);
        cudaGraphLaunch(executable, stream);
    }
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}

// Kernels use memory that the host rewrites between launches, and streams share a pool.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

enum { COUNT = 100000 };
struct Link {
    float *values;
};
__constant__ float factor;
__device__ float total;
__managed__ float step;

extern "C" __global__ void scale(float *to, const float *from) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < COUNT) to[at] = from[at] * factor + 3.0f;
    if (at == 0) total += to[0];
}

extern "C" __global__ void follow(Link *link) { link->values[threadIdx.x] += step; }

static void fill(float *values) {
    for (int i = 0; i < COUNT; i++) values[i] = rand() % 1000;
}

static void forget(void *results) { ((float *)results)[0] = -1; }

int main() {
    srand(getpid());
    size_t bytes = COUNT * sizeof(float);
    float *pinned, *results, *managed, *registered = (float *)aligned_alloc(4096, 1 << 19);
    float *pooled, number = rand() % 7 + 2;
    cudaStream_t streams[2];
    for (auto &stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMallocHost(&pinned, bytes), cudaMallocHost(&results, bytes);
    cudaMallocManaged(&managed, bytes + sizeof(Link));
    cudaHostRegister(registered, bytes, cudaHostRegisterMapped);
    cudaMemcpyToSymbol(factor, &number, sizeof number);
    cudaDeviceSynchronize();
    Link *link = (Link *)(managed + COUNT);
    link->values = managed;
    for (int turn = 0; turn < 6; turn++) {
        cudaStream_t stream = streams[turn % 2];
        fill(pinned);
        step = rand() % 5;
        if (turn % 3 == 0) fill(registered), fill(managed);
        cudaMallocAsync(&pooled, bytes, stream);
        scale<<<400, 256, 0, stream>>>(pooled, pinned);
        scale<<<400, 256, 0, stream>>>(managed, managed);
        follow<<<1, 32, 0, stream>>>(link);
        scale<<<400, 256, 0, stream>>>(registered, registered);
        cudaMemcpyAsync(results, pooled, bytes, cudaMemcpyDeviceToHost, stream);
        cudaFreeAsync(pooled, stream);
        if (turn == 4) cudaLaunchHostFunc(stream, forget, results);
        if (turn % 2) cudaStreamSynchronize(stream);
        while (cudaStreamQuery(stream) == cudaErrorNotReady) usleep(100);
        forget(results);
    }
    cudaMemcpyFromSymbol(&number, total, sizeof number);
    printf("%s\n", cudaGetErrorName(cudaGetLastError()));
}

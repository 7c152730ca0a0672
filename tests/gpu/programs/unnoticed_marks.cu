// Does what a mark in the wrong place would disturb, and prints what came of it.
#include "planted.cuh"
#include <cuda.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <thread>

enum { STREAMS = 24 };
// Long enough for a GPU that is shared with other programs.
constexpr unsigned long long PATIENCE = 2000000000;

__global__ void plain(int *count) { atomicAdd(count, 1); }

// Counts the kernels that were all running at one time.
__global__ void meet(int *counts, int expected) {
    atomicAdd(counts, 1);
    volatile int *arrived = counts;
    for (auto start = nanoseconds(); *arrived < expected && nanoseconds() - start < PATIENCE;) {}
    if (*arrived >= expected) atomicAdd(counts + 1, 1);
}

#ifdef DEPENDENTS
__global__ void primary(int *counts) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    volatile int *arrived = counts;
    for (auto start = nanoseconds(); !*arrived && nanoseconds() - start < PATIENCE;) {}
    counts[1] = *arrived;
#endif
}
#endif

static int *counts;

static void prepare() {
    cudaFuncAttributes loaded;
    cudaFuncGetAttributes(&loaded, plain);
    cudaFuncGetAttributes(&loaded, meet);
    cudaMalloc(&counts, 8);
    cudaMemset(counts, 0, 8);
    cudaDeviceSynchronize();
}

static void report(const char *what) {
    int found[2] = {};
    cudaError_t status = cudaDeviceSynchronize();
    cudaMemcpy(found, counts, 8, cudaMemcpyDeviceToHost);
    printf("%s: %d %d %s\n", what, found[0], found[1], cudaGetErrorName(status));
    cudaFree(counts);
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

int main() {
#ifdef DEPENDENTS
    prepare();
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {1, 1, 0, new_stream(), &attribute, 1};
    primary<<<1, 1, 0, config.stream>>>(counts);
    cudaLaunchKernelEx(&config, plain, counts);
    report("overlap");
#else
    // The first launch of the context comes while another thread captures in the global mode.
    prepare();
    cudaStream_t captured = new_stream(), other = new_stream();
    cudaGraph_t graph;
    size_t nodes = 0;
    cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 20; i++) plain<<<1, 1, 0, captured>>>(counts);
    std::thread([&] { for (int i = 0; i < 20; i++) plain<<<1, 1, 0, other>>>(counts); }).join();
    printf("capture: %s", cudaGetErrorName(cudaStreamEndCapture(captured, &graph)));
    cudaGraphGetNodes(graph, nullptr, &nodes);
    printf(", %zu nodes\n", nodes);
    report("beside it");

    cudaStream_t streams[STREAMS];
    for (auto &stream : streams) stream = new_stream();
    for (int count : {2, 6, (int)STREAMS}) {
        prepare();
        for (int i = 0; i < count; i++) meet<<<1, 1, 0, streams[i]>>>(counts, count);
        report("side by side");
    }

    for (int round = 0; round < 2; round++) {
        cudaDeviceReset();
        prepare();
        for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread, new_stream()}) {
            plain<<<1, 1, 0, stream>>>(counts);
        }
        report("after a reset");
        CUcontext context;
        cuCtxCreate(&context, nullptr, 0, 0);
        prepare();
        plain<<<1, 1>>>(counts);
        report("in another context");
        cuCtxDestroy(context);
    }

    prepare();
    CUdevResource resource;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUstream stream;
    cuDeviceGetDevResource(0, &resource, CU_DEV_RESOURCE_TYPE_SM);
    cuDevResourceGenerateDesc(&description, &resource, 1);
    cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0);
    plain<<<1, 1, 0, stream>>>(counts);
    cuStreamSynchronize(stream);
    cuStreamDestroy(stream);
    cuGreenCtxDestroy(green);
    plain<<<1, 1>>>(counts);
    report("in a green context");
#endif
}

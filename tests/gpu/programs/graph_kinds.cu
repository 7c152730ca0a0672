// Graphs with what only a real GPU has. The argument names the kind. It prints what it computes.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstdlib>
#include <string>

#define OK(call)                                                                                   \
    if (cudaError_t status = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(status)), exit(1)

__device__ unsigned factor = 3;

__device__ bool has_passed(long long start, double seconds) { return clock64() - start > seconds * 1e9; }

extern "C" {
__global__ void cublas_fold_in(unsigned *word, unsigned number) { *word = *word * factor + number + 1; }

__global__ void in_clusters(unsigned *words) {
    extern __shared__ unsigned room[];
    unsigned blocks = 0;
#if __CUDA_ARCH__ >= 900
    blocks = cooperative_groups::this_cluster().num_blocks();
#endif
    room[20000] = blocks;
    __syncthreads();
    words[8 + blockIdx.x] = room[20000] + words[0];
}

__global__ void cooperating(unsigned *words) {
    words[16 + blockIdx.x] = words[8 + blockIdx.x] + 1;
    cooperative_groups::this_grid().sync();
    words[24 + blockIdx.x] = words[16 + (blockIdx.x + 1) % gridDim.x];
}

// Lets its dependent start, and notes whether that does.
__global__ void primary(volatile unsigned *words, int pair) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (long long start = clock64(); !words[32 + pair] && !has_passed(start, 2);) {}
    words[1] += words[32 + pair];
}

__global__ void dependent(volatile unsigned *words, int pair) {
    words[32 + pair] = 1;
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

__global__ void wait_for_host(volatile unsigned *flags) {
    for (long long start = clock64(); !flags[0] && !has_passed(start, 10);) {}
    flags[1] = flags[0];
}

__global__ void release(volatile unsigned *flags) { flags[0] = 1; }
}

unsigned *words, *pinned;
cudaStream_t stream, side;

void fold(int count, cudaStream_t on = stream, unsigned *word = words) {
    for (int i = 0; i < count; i++) cublas_fold_in<<<1, 1, 0, on>>>(word, i);
}

template <class Kernel, class... Arguments>
void launch_with(cudaLaunchAttribute attribute, int blocks, int shared, Kernel kernel, Arguments... arguments) {
    cudaLaunchConfig_t config = {dim3(blocks), dim3(1), size_t(shared), stream, &attribute, 1};
    OK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

void every_node() {
    cudaEvent_t fork, join, outside;
    for (auto event : {&fork, &join, &outside}) OK(cudaEventCreate(event));
    OK(cudaMemsetAsync(words + 2, 1, 4, stream));
    fold(10);
    OK(cudaEventRecord(fork, stream));
    OK(cudaStreamWaitEvent(side, fork));
    fold(12, side, words + 2);
    OK(cudaEventRecord(join, side));
    OK(cudaMemcpyAsync(pinned, words, 4, cudaMemcpyDefault, stream));
    OK(cudaLaunchHostFunc(stream, [](void *) { pinned[0] += 5; }, nullptr));
    OK(cudaMemcpyAsync(words, pinned, 4, cudaMemcpyDefault, stream));
    OK(cudaEventRecordWithFlags(outside, stream, cudaEventRecordExternal));
    OK(cudaStreamWaitEvent(stream, outside, cudaEventWaitExternal));
    cudaLaunchAttribute clusters = {cudaLaunchAttributeClusterDimension};
    clusters.val.clusterDim = {2, 1, 1};
    launch_with(clusters, 4, 81 << 10, in_clusters, words);
    cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
    together.val.cooperative = 1;
    launch_with(together, 4, 0, cooperating, words);
    OK(cudaStreamWaitEvent(stream, join));
    fold(10);
}

void overlapping() {
    OK(cudaMemsetAsync(words + 32, 0, 64, stream));
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    for (int pair = 0; pair < 9; pair++) {
        fold(pair);
        primary<<<1, 1, 0, stream>>>(words, pair);
        launch_with(early, 1, 0, dependent, words, pair);
    }
}

void allocating() {
    unsigned *own;
    OK(cudaMallocAsync(&own, 4, stream));
    OK(cudaMemsetAsync(own, 0, 4, stream));
    fold(20, stream, own);
    OK(cudaMemcpyAsync(words, own, 4, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(own, stream));
}

int main(int, char **arguments) {
    std::string kind = arguments[1];
    OK(cudaMalloc(&words, 256));
    OK(cudaMemset(words, 0, 256));
    OK(cudaMallocHost(&pinned, 16));
    for (auto one : {&stream, &side}) OK(cudaStreamCreateWithFlags(one, cudaStreamNonBlocking));
    OK(cudaFuncSetAttribute(in_clusters, cudaFuncAttributeMaxDynamicSharedMemorySize, 81 << 10));
    fold(1);
    OK(cudaDeviceSynchronize());
    pinned[0] = pinned[1] = 0;
    if (kind == "beside-a-waiting-kernel") wait_for_host<<<1, 1, 0, side>>>(pinned);

    bool ends_waiting = kind == "ends-waiting";
    if (ends_waiting) release<<<1, 1, 0, side>>>(pinned + 2);

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    if (kind == "every-node") every_node();
    else if (kind == "overlapping") overlapping();
    else if (kind == "allocating") allocating();
    else fold(30);
    if (ends_waiting) wait_for_host<<<1, 1, 0, stream>>>(pinned);
    OK(cudaStreamEndCapture(stream, &graph));
    bool is_for_device = kind == "for-device";
    OK(cudaGraphInstantiate(&executable, graph, is_for_device ? cudaGraphInstantiateFlagDeviceLaunch : 0));
    size_t nodes, edges;
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
#if CUDART_VERSION >= 13000
    OK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
#else
    OK(cudaGraphGetEdges_v2(graph, nullptr, nullptr, nullptr, &edges));
#endif
    OK(cudaGraphDestroy(graph));
    if (ends_waiting) {
        OK(cudaGraphLaunch(executable, stream));
        release<<<1, 1, 0, side>>>(pinned);
    } else {
        *(volatile unsigned *)pinned = 1;
        for (auto on : {stream, side, stream}) OK(cudaGraphLaunch(executable, on));
    }
    OK(cudaDeviceSynchronize());

    unsigned results[32];
    OK(cudaMemcpy(results, words, sizeof results, cudaMemcpyDefault));
    printf("%zu nodes, %zu edges, %u overlaps, %u released:", nodes, edges, results[1], pinned[1]);
    for (unsigned result : results) printf(" %u", result);
    printf("\n");
}

// The source of the PTX files: a sum with shuffles, shared memory, a call, atomics and a fence.

__device__ unsigned blocks_done;

__device__ __noinline__ float warp_sum(float value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
    return value;
}

extern "C" __global__ void sum(const float *values, volatile float *parts, float *total) {
    __shared__ float block_sum;
    if (threadIdx.x == 0) block_sum = 0;
    __syncthreads();
    float part = warp_sum(values[blockIdx.x * blockDim.x + threadIdx.x]);
    if (threadIdx.x % 32 == 0) atomicAdd(&block_sum, part);
    __syncthreads();
    if (threadIdx.x != 0) return;
    parts[blockIdx.x] = block_sum;
    __threadfence();
    if (atomicInc(&blocks_done, gridDim.x - 1) != gridDim.x - 1) return;
#pragma unroll 1
    for (unsigned block = 0; block < gridDim.x; block++) *total += parts[block];
}

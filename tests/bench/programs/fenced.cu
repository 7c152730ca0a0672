// Kernels with fences that each run for over 100 microseconds, from bandwidth-bound to lock-bound.
#include <cstdio>

#define WAIT(condition) \
    for (int tries = 0; !(condition); tries++) if (tries > 20000000) __trap()
#define I (blockIdx.x * blockDim.x + threadIdx.x)
constexpr int WORDS = 1 << 26;

extern "C" __global__ void reduction(const int4 *in, int *partial, unsigned *count, int rounds) {
    __shared__ int sums[256];
    __shared__ bool is_last;
    int sum = 0;
    for (int round = 0; round < rounds; round++) {
        for (int i = I; i < WORDS / 4; i += gridDim.x * blockDim.x) {
            int4 four = in[i];
            sum += four.x + four.y + four.z + four.w;
        }
    }
    sums[threadIdx.x] = sum;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) {
        partial[blockIdx.x + 1] = sums[0];
        __threadfence();
        is_last = atomicInc(count, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    for (int i = threadIdx.x; is_last && i < gridDim.x; i += 256) atomicAdd(partial, partial[i + 1]);
}

extern "C" __global__ void streaming(const int *in, int *out) {
    out[I] = 3 * in[I] + 1;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) out[I] += out[I + 255];
}

extern "C" __global__ void smoothing(int *data, int rounds) {
    for (int round = 0; round < rounds; round++) {
        int value = data[I] + data[I ^ 37] + 1;
        __syncthreads();
        data[I] = value;
        __threadfence();
        __syncthreads();
    }
}

extern "C" __global__ void stencil(int *a, int *b, int *count, int rounds) {
    int size = gridDim.x * blockDim.x;
    for (int round = 1; round <= rounds; round++) {
        int *from = round % 2 ? a : b, *to = round % 2 ? b : a;
        to[I] = from[(I + 1) % size] + from[I] + from[(I + size - 1) % size] + 1;
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(count, 1);
            WAIT(*(volatile int *)count >= round * gridDim.x);
            __threadfence();
        }
        __syncthreads();
    }
}

template <bool is_shared> __device__ void count_under_locks(int *locks, int *table, int rounds) {
    if (threadIdx.x % 32) return;
    for (int round = 0; round < rounds; round++) {
        unsigned slot = is_shared ? (I + round) * 2654435761u >> 22 : blockIdx.x;
        WAIT(atomicCAS(locks + slot, 0, 1) == 0);
        __threadfence();
        table[slot] += round;
        __threadfence();
        atomicExch(locks + slot, 0);
    }
}

extern "C" __global__ void hash_table(int *locks, int *table, int rounds) {
    count_under_locks<true>(locks, table, rounds);
}

extern "C" __global__ void block_locks(int *locks, int *table, int rounds) {
    count_under_locks<false>(locks, table, rounds);
}

extern "C" __global__ void chained_scan(const int *in, int *out, int *state) {
    __shared__ int ticket, total, before;
    if (threadIdx.x == 0) ticket = atomicAdd(state, 1), total = 0;
    __syncthreads();
    int value = in[ticket * 256 + threadIdx.x] + 1, sum = value;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
    __syncthreads();
    if (threadIdx.x == 0) {
        int *link = state + 2 + 2 * ticket;
        if (ticket) WAIT(*(volatile int *)link);
        __threadfence();
        before = link[1];
        link[3] = before + total;
        __threadfence();
        atomicExch(link + 2, 1);
    }
    __syncthreads();
    out[ticket * 256 + threadIdx.x] = before + value;
}

extern "C" __global__ void tiled_product(const float *a, const float *b, float *c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 1;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x], right[y][x] = b[(start + y) * n + column];
        __threadfence();
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

template <typename Type = int> Type *zeros(size_t words) {
    Type *memory;
    cudaMalloc(&memory, 4 * words), cudaMemset(memory, 0, 4 * words);
    return memory;
}

int main() {
    int blocks;
    cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, 0);
    blocks *= 4;
    reduction<<<1024, 256>>>(zeros<int4>(WORDS), zeros(1025), zeros<unsigned>(1), 2);
    streaming<<<WORDS / 512, 256>>>(zeros(WORDS / 2), zeros(WORDS / 2));
    smoothing<<<4096, 256>>>(zeros(1 << 20), 50);
    stencil<<<blocks, 256>>>(zeros(blocks * 256), zeros(blocks * 256), zeros(1), 100);
    hash_table<<<blocks, 256>>>(zeros(1024), zeros(1024), 20);
    block_locks<<<blocks, 256>>>(zeros(blocks), zeros(blocks), 20);
    chained_scan<<<512, 256>>>(zeros(512 * 256), zeros(512 * 256), zeros(2048));
    tiled_product<<<dim3(64, 64), dim3(16, 16)>>>(zeros<float>(1 << 20), zeros<float>(1 << 20), zeros<float>(1 << 20), 1024);
    cudaError_t status = cudaDeviceSynchronize();
    if (status) puts(cudaGetErrorName(status));
    return status != cudaSuccess;
}

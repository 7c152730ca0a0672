// Kernels with known verdicts: each fence's line ends with the one that it must get.
// With no argument all are launched; else those that are named.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda/atomic>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(int *data, int *flags, int *out)
// A wait that fails in the end, so that no mistake can hang the GPU.
#define WAIT(condition) \
    for (int tries = 0; !(condition); tries++) if (tries > 20000000) __trap()
#define VOLATILE(pointer) ((volatile int *)(pointer))
#define T threadIdx.x
#define B blockIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define NEXT ((blockIdx.x + 1) % gridDim.x * blockDim.x + threadIdx.x)
constexpr int WORDS = 1 << 19;

// Controls, which must get no advice.

KERNEL(message_passing) {
    if (B == 0) {
        data[0] = 42;
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[B] = data[0];
    }
}

KERNEL(spin_lock) {
    WAIT(atomicCAS(flags, 0, 1) == 0);
    __threadfence(); // needed
    data[0] += B;
    __threadfence(); // needed
    atomicExch(flags, 0);
}

KERNEL(last_block) {
    __shared__ bool is_last;
    data[I] = I;
    __threadfence(); // needed
    __syncthreads();
    if (T == 0) is_last = atomicAdd(flags, 1) == gridDim.x - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence(); // needed
    int sum = 0;
    for (int block = 0; block < gridDim.x; block++) sum += data[block * blockDim.x + T];
    out[T] = sum;
}

__device__ __forceinline__ void wait_for_grid(int *counter, int round) {
    __syncthreads();
    if (T == 0) {
        __threadfence(); // needed in grid_barrier full_grid
        atomicAdd(counter, 1);
        WAIT(*VOLATILE(counter) >= round * gridDim.x);
        __threadfence(); // needed in grid_barrier full_grid
    }
    __syncthreads();
}

// The thread that fences touches no data, so a rule for single threads would narrow both fences.
KERNEL(grid_barrier) {
    if (T > 0) data[I] = I;
    wait_for_grid(flags, 1);
    if (T > 0) out[I] = data[NEXT];
}

// It fills the GPU with blocks of 1,024 threads, which must all still fit.
KERNEL(full_grid) {
    int value = I;
    for (int round = 0; round < 4; round++) {
        if (T > 0) data[I] = value;
        wait_for_grid(flags, 2 * round + 1);
        if (T > 0) value += data[NEXT];
        wait_for_grid(flags, 2 * round + 2);
    }
    if (T == 1) out[B] = value;
}

KERNEL(fences_on_both_sides) {
    if (T > 0) data[I] = I;
    __threadfence(); // needed
    __syncthreads();
    if (T == 0) {
        __threadfence(); // needed
        atomicAdd(flags, 1);
        WAIT(*VOLATILE(flags) == gridDim.x);
        __threadfence(); // needed
    }
    __syncthreads();
    if (T == 0) return;
    __threadfence(); // needed
    out[I] = data[NEXT];
}

// Thread `writer` of block 0 stores, `hand_over` orders that with thread 0, and back in block 1.
#define THROUGH(writer, hand_over, release, acquire) \
    if (B == 0) { \
        if (T == writer) data[0] = 7; \
        hand_over(writer, 0); \
        if (T == 0) release, atomicExch(flags, 1); \
    } else { \
        if (T == 0) { WAIT(atomicAdd(flags, 0)); acquire; } \
        hand_over(0, writer); \
        if (T == writer) out[0] = data[0]; \
    }
#define WARP_BARRIER(from, to) __syncwarp()
#define HALF_WARP_BARRIER(from, to) if (T < 16) __syncwarp(0xffff)
#define NAMED_BARRIER(from, to) \
    if (T / 32 == from / 32) asm volatile("bar.arrive 1, 64;" ::: "memory"); \
    else asm volatile("bar.sync 1, 64;" ::: "memory")
#define SHARED_FLAG(from, to) \
    if (T == from) __threadfence_block(), ready = 1; \
    if (T == to) { WAIT(ready); __threadfence_block(); }
#define MBARRIER(from, to) \
    if (T == from) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory"); \
    if (T == to) WAIT(has_passed(at))

__device__ bool has_passed(unsigned at) {
    int done;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(at) : "memory");
    return done;
}

KERNEL(warp_barrier) {
    THROUGH(5, WARP_BARRIER, __threadfence(), __threadfence()) // needed
}

KERNEL(half_warp_barrier) {
    THROUGH(5, HALF_WARP_BARRIER, __threadfence(), __threadfence()) // needed
}

KERNEL(named_barrier) {
    THROUGH(40, NAMED_BARRIER, __threadfence(), __threadfence()) // needed
}

KERNEL(shared_flag) {
    __shared__ volatile int ready;
    ready = 0;
    __syncthreads();
    THROUGH(40, SHARED_FLAG, __threadfence(), __threadfence()) // needed
}

KERNEL(memory_barrier) {
    __shared__ long long barrier;
    unsigned at = __cvta_generic_to_shared(&barrier);
    if (T == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at) : "memory");
    __syncthreads();
    THROUGH(40, MBARRIER, __threadfence(), __threadfence()) // needed
}

// Block 1 may overwrite the word only when block 0 has read it.
KERNEL(write_after_read) {
    if (B == 0) {
        out[0] = data[0];
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        data[0] = 9;
    }
}

KERNEL(vectors) {
    if (B == 0) {
        ((int4 *)data)[1] = make_int4(1, 2, 3, 4);
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[0] = ((char *)data)[29];
    }
}

KERNEL(reduction_instruction) {
    asm volatile("red.global.add.u32 [%0], 1;" ::"l"(data) : "memory");
    __threadfence(); // needed
    if (atomicAdd(flags, 1) == gridDim.x - 1) out[0] = *VOLATILE(data);
}

__device__ int mailbox, mailbox_flag;

KERNEL(device_variables) {
    if (B == 0) {
        mailbox = 5;
        cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_device); // needed
        *VOLATILE(&mailbox_flag) = 1;
    } else {
        WAIT(*VOLATILE(&mailbox_flag));
        cuda::atomic_thread_fence(cuda::memory_order_seq_cst, cuda::thread_scope_device); // needed
        out[0] = mailbox;
    }
}

__device__ __noinline__ void put(int *at, int value) { *at = value; }
__device__ __noinline__ void put_twice(int *at, int value) { *at = 2 * value; }
__device__ __noinline__ int get(int *at, int depth) { return depth ? get(at, depth - 1) * 3 + get(at, 0) : *at; }
__device__ __noinline__ void raise_flag(int *flag) {
    __threadfence(); // needed in functions
    atomicExch(flag, 1);
}

KERNEL(functions) {
    __shared__ int near;
    int own;
    auto store = flags[1] ? put : put_twice;
    store(&near, 1), store(&own, 2);
    if (B == 0) {
        store(data, near + own);
        raise_flag(flags);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[0] = get(data, 3 + flags[1]) + get(&near, 0);
    }
}

// Which block does which part changes from run to run.
KERNEL(chained_tickets) {
    int ticket = atomicAdd(flags, 1);
    if (ticket > 0) WAIT(*VOLATILE(flags + ticket));
    __threadfence(); // needed
    data[ticket + 1] = data[ticket] + ticket;
    __threadfence(); // needed
    atomicExch(flags + ticket + 1, 1);
}

KERNEL(asynchronous_copy) {
    __shared__ __align__(16) int tile[4];
    if (B == 0) {
        data[3] = 8;
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        unsigned to = __cvta_generic_to_shared(tile);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"(to), "l"(data) : "memory");
        out[0] = tile[3];
    }
}

KERNEL(matrix_load) {
    using namespace nvcuda::wmma;
    if (B == 0 && T == 0) {
        data[15 * 32 + 15] = 1;
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else if (B == 1) {
        WAIT(*VOLATILE(flags));
        __syncwarp();
        __threadfence(); // needed
        fragment<accumulator, 16, 16, 16, int> tile;
        load_matrix_sync(tile, data, 32, mem_row_major);
        store_matrix_sync(out, tile, 16, mem_row_major);
    }
}

// The buffer is large and ends as it began, so it is first taken to be read-only.
KERNEL(restored_buffer) {
    if (B == 0) {
        data[WORDS - 1] = 3;
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[0] = data[WORDS - 1];
        data[WORDS - 1] = 0;
    }
}

KERNEL(cooperative) {
    data[I] = I;
    __threadfence(); // needed
    cooperative_groups::this_grid().sync();
    out[I] = data[NEXT];
}

// The reader looks at the counter again once it has read the data.
KERNEL(sequence_lock) {
    if (B == 0) {
        atomicAdd(flags, 1);
        __threadfence(); // needed
        data[0] = 0;
    } else {
        int value = data[0];
        __threadfence(); // needed
        out[0] = value * *VOLATILE(flags);
    }
}

// The first fence follows the store only by chance, so the second must stay.
KERNEL(heard_early) {
    __shared__ int count;
    if (B == 0 && T == 32) data[0] = 1, atomicAdd(&count, 1);
    if (B == 0 && T == 0) {
        for (long long start = clock64(); clock64() - start < 1000000;) {}
        out[1] = *VOLATILE(&count) * flags[1];
        __threadfence(); // needed
    }
    __syncthreads();
    if (B == 0 && T == 0) {
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else if (T == 0) {
        WAIT(atomicAdd(flags, 0));
        out[0] = *VOLATILE(data);
    }
}

// The two blocks differ only in z, and the two threads only in y.
KERNEL(three_dimensions) {
    if (blockIdx.x || blockIdx.y) return;
    if (blockIdx.z == 0 && threadIdx.y == 1) data[T] = 4;
    __syncthreads();
    if (blockIdx.z == 0 && T + threadIdx.y == 0) {
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else if (blockIdx.z == 1) {
        WAIT(*VOLATILE(flags));
        __threadfence(); // needed
        out[T] = data[T];
    }
}

KERNEL(million_blocks) {
    if (B % 65536 == 0) data[B / 65536] = 1;
    __threadfence(); // needed
    if (B % 65536 == 0 && atomicAdd(flags, 1) == 15) {
        for (int i = 0; i < 16; i++) out[i] = *VOLATILE(data + i);
    }
}

struct Shape {
    __device__ virtual void put(int *at) = 0;
};
template <int value> struct Constant : Shape {
    __device__ void put(int *at) override { *at = value; }
};

KERNEL(virtual_calls) {
    Constant<1> one;
    Constant<2> two;
    (flags[1] ? (Shape *)&one : &two)->put(data + B);
    __threadfence(); // needed
    if (atomicAdd(flags, 1) == 1) out[0] = *VOLATILE(data) + *VOLATILE(data + 1);
}

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define FROM_SM_90(...) __VA_ARGS__
#else
#define FROM_SM_90(...)
#endif

KERNEL(sm_90_bulk_copy) {
    __shared__ __align__(16) int tile[64];
    if (B == 0) {
        for (int i = 0; i < 64; i++) tile[i] = i;
        unsigned from = __cvta_generic_to_shared(tile);
        FROM_SM_90(asm volatile("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;"
                                "cp.async.bulk.commit_group;" ::"l"(data), "r"(from) : "memory"));
        __threadfence(); // needed
        FROM_SM_90(asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async;" ::: "memory"));
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[0] = data[63];
    }
}

// Variant 1.

KERNEL(only_atomics) {
    if (B == 0) {
        atomicExch(data, 42);
        __threadfence(); // not-guaranteed
        atomicExch(flags, 1);
    } else {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // not-guaranteed
        out[B] = atomicAdd(data, 0);
    }
}

KERNEL(volatile_lock) {
    WAIT(atomicCAS(flags, 0, 1) == 0);
    __threadfence(); // not-guaranteed
    *VOLATILE(data) += B;
    __threadfence(); // needed
    atomicExch(flags, 0);
}

KERNEL(acquire_loads) {
    cuda::atomic_ref<int, cuda::thread_scope_device> flag(*flags), value(*data);
    if (B == 0) {
        value.store(6, cuda::memory_order_relaxed);
        __threadfence(); // needed
        flag.store(1, cuda::memory_order_release);
    } else {
        WAIT(flag.load(cuda::memory_order_acquire));
        __threadfence(); // not-guaranteed
        out[0] = value.load(cuda::memory_order_relaxed);
    }
}

// Narrowing both would leave the atomics unordered.
KERNEL(two_in_a_row) {
    atomicExch(data, 1);
    __threadfence(); // not-guaranteed
    out[I] = 1;
    __threadfence(); // block-scope
    atomicExch(flags, 1);
}

// Variant 2.

KERNEL(before_barrier) {
    data[I] = I;
    __threadfence(); // remove
    __syncthreads();
    out[I] = data[I ^ 33];
}

KERNEL(after_barrier) {
    __shared__ int tile[256];
    tile[T] = I;
    __syncthreads();
    __threadfence(); // remove
    out[I] = tile[T ^ 33];
}

KERNEL(barrier_in_loop) {
    int value = I;
    for (int round = 0; round < 10 + flags[0]; round++) {
        data[I] = value;
        if (T % 2) __threadfence(); // remove
        __syncthreads();
        value += data[I ^ 65];
        __syncthreads();
    }
    out[I] = value;
}

KERNEL(all_shared_memory) {
    __shared__ int tile[12288];
    for (int i = T; i < 12288; i += blockDim.x) tile[i] = i;
    __threadfence(); // remove
    out[I] = __syncthreads_count(T % 3) + tile[12287 - T];
}

// Variant 3.

KERNEL(message_in_block) {
    if (T == 0) {
        data[B] = B;
        __threadfence(); // block-scope
        atomicExch(flags + B, 1);
    } else if (T == 32) {
        WAIT(atomicAdd(flags + B, 0));
        __threadfence(); // block-scope
        out[B] = data[B];
    }
}

KERNEL(lock_in_block) {
    if (T % 32) return;
    WAIT(atomicCAS(flags + B, 0, 1) == 0);
    __threadfence(); // block-scope
    data[B] += T;
    __threadfence(); // block-scope
    atomicExch(flags + B, 0);
}

KERNEL(shared_input) {
    out[I] = data[T] + flags[0] + 1;
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_device); // block-scope
    out[I] += data[T + 1];
}

KERNEL(total_at_the_end) {
    data[I] = I;
    __threadfence(); // block-scope
    atomicAdd(out, __shfl_xor_sync(~0, *VOLATILE(data + I), 1));
}

// It counts on the lanes of a warp staying in step, as old code does.
KERNEL(lockstep) {
    volatile int *sums = data + 64 * B;
    sums[T] = T;
    __threadfence(); // block-scope
    for (int step = 16; step; step /= 2) sums[T] += sums[T + step];
    if (T == 0) out[B] = sums[0];
}

KERNEL(managed) {
    data[I] = I;
    __threadfence(); // block-scope
    out[I] = *VOLATILE(data + I);
}

// More fences than one run follows.
KERNEL(many_fences) {
#define FOUR(code) code code code code
#define ONE data[I] += 1; asm volatile("membar.gl;" ::: "memory");
    FOUR(FOUR(ONE ONE ONE)) // block-scope
    atomicAdd(flags + 1, 1);
    *VOLATILE(flags) = 1;
    __threadfence(); // needed
}

// One warp talks to another block. No barrier joins it to the other warp.
KERNEL(mixed) {
    if (T == 0 && B == 0) {
        data[0] = 1;
        __threadfence(); // needed
        atomicExch(flags, 1);
    } else if (T == 0) {
        WAIT(atomicAdd(flags, 0));
        __threadfence(); // needed
        out[0] = data[0];
    } else if (T == 32) {
        data[8 + B] = 2;
        __threadfence(); // block-scope
        out[8 + B] = 3;
    }
}

// The last block's private word has another owner in each run.
KERNEL(early_private_phase) {
    out[1 + B] = B;
    __threadfence(); // block-scope
    if (atomicAdd(flags, 1) == gridDim.x - 1) {
        out[0] = 1;
        __threadfence(); // block-scope
        data[0] = 1;
    }
}

// No verdict either way.

KERNEL(never_runs) {
    out[I] = 1;
    if (flags[0]) __threadfence(); // not-exercised
    asm volatile("{.reg .pred p; setp.ne.s32 p, %0, 0; @p membar.gl;}" ::"r"(flags[1]) : "memory"); // not-exercised
    out[I] += 1;
}

// The receiver looks once, long before the flag is raised.
KERNEL(missed_flag) {
    if (B == 0) {
        for (long long start = clock64(); clock64() - start < 10000000;) {}
        data[0] = 1;
        __threadfence(); // withheld
        atomicExch(flags, 1);
    } else if (atomicAdd(flags, 0)) {
        __threadfence(); // not-exercised
        out[0] = data[0];
    }
}

KERNEL(missed_flag_without_fence) {
    if (B == 0) {
        for (long long start = clock64(); clock64() - start < 10000000;) {}
        data[0] = 1;
        __threadfence(); // withheld
        atomicExch(flags, 1);
    } else if (*VOLATILE(flags)) {
        out[0] = *VOLATILE(data);
    }
}

KERNEL(system_scope) {
    out[I] = 1;
    __threadfence_system(); // system-scope
    __syncthreads();
}

// The first fence passes the data on to the host, by way of another block's fence.
KERNEL(for_the_host) {
    data[B] = 1;
    __threadfence(); // withheld
    if (atomicAdd(flags, 1) == gridDim.x - 1) {
        __threadfence_system(); // system-scope
        *VOLATILE(out) = 1;
    }
}

KERNEL(heap) {
    data[B] = 1;
    __threadfence(); // block-scope
    int *own = (int *)malloc(4);
    *VOLATILE(own) = 1;
    __threadfence(); // withheld
    out[B] = *VOLATILE(own);
    free(own);
    if (B == 0) printf("heap\n");
}

KERNEL(pinned) {
    data[B] = 1;
    __threadfence(); // withheld
    *VOLATILE(flags + B) = 1;
}

extern "C" __global__ void surface(cudaSurfaceObject_t image, int *out) {
    out[B] = 1;
    __threadfence(); // block-scope
    surf1Dwrite(7, image, 4 * B);
    __threadfence(); // withheld
    out[B] += 1;
}

// Block 0's fence also carries what block 1 stored before the cluster's barrier.
KERNEL(sm_90_cluster_barrier) {
    if (B == 1) data[0] = 3;
    FROM_SM_90(cooperative_groups::this_cluster().sync());
    if (B == 0) {
        __threadfence(); // withheld
        atomicExch(flags, 1);
    } else if (B == 2) {
        WAIT(atomicAdd(flags, 0));
        out[0] = *VOLATILE(data);
    }
}

KERNEL(sm_90_cluster_memory) {
    __shared__ int own;
    own = B;
    __threadfence(); // withheld
    FROM_SM_90(auto cluster = cooperative_groups::this_cluster(); cluster.sync();
               out[B] = *cluster.map_shared_rank(&own, 0); cluster.sync());
}

extern "C" __global__ void textured(cudaTextureObject_t texture, int *data, int *out) {
    data[I] = 1;
    __threadfence(); // withheld
    out[I] = tex1Dfetch<int>(texture, WORDS - 1);
}

// Launched twice: first each block keeps to itself, then it reads its neighbour's word.
extern "C" __global__ void two_inputs(int *data, int *flags, int *out, int distance) {
    int other = (B + distance) % gridDim.x;
    data[B] = B + 1;
    __threadfence(); // needed
    atomicExch(flags + B, 1);
    WAIT(atomicAdd(flags + other, 0));
    __threadfence(); // needed
    out[B] = data[other];
}

// It runs for several seconds, and only if it is named.
KERNEL(slow) {
    for (long long start = clock64(); clock64() - start < 10000000000;) __threadfence();
}

int main(int count, char **names) {
    auto is_wanted = [&](const char *name) {
        for (int i = 1; i < count; i++) {
            if (!strcmp(names[i], name)) return true;
        }
        return count == 1;
    };
    int *data, *flags, *out, processors, resident;
    auto clear = [&] {
        cudaMemset(data, 0, 4 * WORDS), cudaMemset(flags, 0, 4096), cudaMemset(out, 0, 1 << 16);
    };
    cudaMalloc(&data, 4 * WORDS), cudaMalloc(&flags, 4096), cudaMalloc(&out, 1 << 16);
    cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, full_grid, 1024, 0);
#define LAUNCH(name, blocks, threads) \
    if (is_wanted(#name)) clear(), name<<<blocks, threads>>>(data, flags, out)
    LAUNCH(message_passing, 2, 1);
    LAUNCH(spin_lock, 16, 1);
    LAUNCH(last_block, 32, 128);
    LAUNCH(grid_barrier, 8, 128);
    LAUNCH(full_grid, min(processors * resident, WORDS / 1024), 1024);
    LAUNCH(fences_on_both_sides, 8, 128);
    LAUNCH(warp_barrier, 2, 32);
    LAUNCH(half_warp_barrier, 2, 32);
    LAUNCH(named_barrier, 2, 64);
    LAUNCH(shared_flag, 2, 64);
    LAUNCH(memory_barrier, 2, 64);
    LAUNCH(write_after_read, 2, 1);
    LAUNCH(vectors, 2, 1);
    LAUNCH(reduction_instruction, 8, 1);
    LAUNCH(device_variables, 2, 1);
    LAUNCH(functions, 2, 1);
    LAUNCH(chained_tickets, 200, 1);
    LAUNCH(asynchronous_copy, 2, 1);
    LAUNCH(matrix_load, 2, 32);
    LAUNCH(restored_buffer, 2, 1);
    LAUNCH(heard_early, 2, 64);
    LAUNCH(sequence_lock, 2, 1);
    LAUNCH(three_dimensions, dim3(2, 3, 2), dim3(8, 2));
    LAUNCH(million_blocks, 1 << 20, 1);
    LAUNCH(virtual_calls, 2, 1);
    LAUNCH(lockstep, 8, 32);
    LAUNCH(only_atomics, 2, 1);
    LAUNCH(volatile_lock, 16, 1);
    LAUNCH(acquire_loads, 2, 1);
    LAUNCH(two_in_a_row, 4, 1);
    LAUNCH(before_barrier, 8, 256);
    LAUNCH(after_barrier, 8, 256);
    LAUNCH(barrier_in_loop, 8, 256);
    LAUNCH(all_shared_memory, 4, 1024);
    LAUNCH(message_in_block, 8, 64);
    LAUNCH(lock_in_block, 8, 256);
    LAUNCH(shared_input, 8, 64);
    LAUNCH(total_at_the_end, 8, 64);
    LAUNCH(many_fences, 4, 32);
    LAUNCH(mixed, 2, 64);
    LAUNCH(early_private_phase, 64, 1);
    LAUNCH(never_runs, 2, 32);
    LAUNCH(missed_flag, 2, 1);
    LAUNCH(missed_flag_without_fence, 2, 1);
    LAUNCH(system_scope, 2, 32);
    LAUNCH(for_the_host, 4, 1);
    LAUNCH(heap, 2, 1);
    if (count > 1) LAUNCH(slow, 1, 1);
    if (is_wanted("cooperative")) {
        void *arguments[] = {&data, &flags, &out};
        clear(), cudaLaunchCooperativeKernel((void *)cooperative, 8, 64, arguments);
    }
    for (int distance = 0; distance < 2 * is_wanted("two_inputs"); distance++) {
        clear(), two_inputs<<<4, 1>>>(data, flags, out, distance);
    }
    int major, *elsewhere;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    if (major >= 9) {
        LAUNCH(sm_90_bulk_copy, 2, 1);
        cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
        pairs.val.clusterDim = {2, 1, 1};
        cudaLaunchConfig_t config = {4, 1, 0, nullptr, &pairs, 1};
        for (auto kernel : {sm_90_cluster_barrier, sm_90_cluster_memory}) {
            if (is_wanted("clusters")) clear(), cudaLaunchKernelEx(&config, kernel, data, flags, out);
        }
    }
    cudaMallocManaged(&elsewhere, 4096);
    if (is_wanted("managed")) managed<<<4, 32>>>(elsewhere, flags, out);
    cudaMallocHost(&elsewhere, 4096);
    if (is_wanted("pinned")) pinned<<<4, 1>>>(elsewhere, elsewhere + 8, out);
    if (is_wanted("surface")) {
        cudaResourceDesc resource = {cudaResourceTypeArray};
        cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
        cudaMallocArray(&resource.res.array.array, &format, 4, 0, cudaArraySurfaceLoadStore);
        cudaSurfaceObject_t image;
        cudaCreateSurfaceObject(&image, &resource);
        surface<<<4, 1>>>(image, out);
        cudaDeviceSynchronize(), cudaDestroySurfaceObject(image);
    }
    if (is_wanted("textured")) {
        cudaResourceDesc resource = {cudaResourceTypeLinear};
        resource.res.linear = {data, cudaCreateChannelDesc<int>(), 4 * WORDS};
        cudaTextureDesc sampling = {};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
        clear(), textured<<<2, 32>>>(texture, data, out);
    }
    cudaError_t status = cudaDeviceSynchronize();
    if (!status) status = cudaGetLastError();
    puts(cudaGetErrorName(status));
    return status != cudaSuccess;
}

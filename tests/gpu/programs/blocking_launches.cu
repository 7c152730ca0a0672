// Launch calls that wait for the GPU, or for a thread that does. Prints each part and its seconds.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

__device__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) continue;
}

// Each is loaded at its first launch.
template <int> __global__ void wait(long long cycles) { spin(cycles); }

// The driver has to grow every thread's local memory for it.
__global__ void deep(int index) {
    volatile char local[16384];
    local[index] = 1;
    spin(local[index]);
}

__global__ void speak() { printf("from the GPU\n"); }

template <class Work> void part(const char *name, Work work) {
    auto start = std::chrono::steady_clock::now();
    work();
    cudaError_t status = cudaDeviceSynchronize();
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    printf("%s: %s\n", name, cudaGetErrorName(status));
    fprintf(stderr, "%s %.4f s\n", name, taken.count());
}

int main() {
    setvbuf(stdout, NULL, _IOLBF, 0);
    cudaFree(0);
    part("first launches", [] {
        wait<0><<<1, 1>>>(400000);
        wait<1><<<1, 1>>>(400000);
        wait<2><<<1, 1>>>(400000);
    });
    part("local memory", [] { deep<<<1, 1>>>(0); });
    part("printf", [] { speak<<<1, 1>>>(); });
    part("full queue", [] {
        wait<0><<<1, 1>>>(100000000);
        for (int i = 0; i < 3000; i++) wait<0><<<1, 1>>>(0);
    });
    part("another thread frees", [] {
        std::atomic<bool> done(false);
        std::thread other([&] {
            for (void *buffer; !done; usleep(200)) cudaMalloc(&buffer, 4 << 20), cudaFree(buffer);
        });
        for (int i = 0; i < 1000; i++) wait<0><<<1, 1>>>(0);
        done = true;
        other.join();
    });
    part("after a fork", [] {
        pid_t child = fork();
        if (child == 0) usleep(20000), _exit(0);
        wait<0><<<1, 1>>>(0);
        waitpid(child, NULL, 0);
    });
    part("after a reset", [] {
        cudaDeviceReset();
        wait<0><<<1, 1>>>(0);
    });
}

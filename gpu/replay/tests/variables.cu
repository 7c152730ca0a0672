// One variable of each kind. The cubin beside it: nvcc -arch=sm_90 -cubin, version 13.0.
__constant__ int table[4];
__device__ int counter;
static __device__ int hidden = 5;
__managed__ int shared_with_host;

extern "C" __global__ void use(int i) {
    __shared__ int tile[4];
    tile[i] = table[i] + hidden++ + shared_with_host;
    __syncthreads();
    counter = tile[0];
}

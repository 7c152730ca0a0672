// A kernel with inlined calls and a real one, for the tests of core dumps.
__device__ __forceinline__ void put(int *place, int value) {
    *place = value;
}

__device__ __forceinline__ void put_thrice(int *place, int value) {
    put(place, 3 * value);
}

__device__ __noinline__ void put_later(int *place, int value) {
    place[8] = value;
}

extern "C" __global__ void illegal(int *data, int turn) {
    put_thrice(data, turn);
    put_later(data, turn);
}

/* One planted bug a scenario, then correct code that looks like those bugs. */
#include "scenario.h"

static char host[4 << 20];

static CUdeviceptr filled(size_t size) {
    start();
    kernel("touch");
    CUdeviceptr buffer = allocate(size);
    OK(cuMemsetD8_v2(buffer, 1, size));
    return buffer;
}

static CUdeviceptr freed(void) {
    CUdeviceptr buffer = filled(256);
    OK(cuMemFree_v2(buffer));
    return buffer;
}

static CUresult copy_rows(CUdeviceptr to, size_t pitch, size_t width, size_t height) {
    return cuMemcpy2D_v2(&(Copy2D){{.type = MEMORY_HOST, .host = host, .pitch = width},
                                   {.type = MEMORY_DEVICE, .device = to, .pitch = pitch},
                                   width,
                                   height});
}

/* Two mappings of 2 MiB, side by side. */
static CUdeviceptr mapped(void) {
    CUdeviceptr address;
    uint64_t physical;
    start();
    OK(cuMemAddressReserve(&address, 4 << 20, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemCreate(&physical, 2 << 20, &(MemoryProperties){1, 0, 1}, 0));
        OK(cuMemMap(address + i * (2 << 20), 2 << 20, 0, physical, 0));
        OK(cuMemRelease(physical));
    }
    return address;
}

SCENARIO(copy_after_free) { FAILS(cuMemcpyHtoD_v2(freed(), host, 16)); }

SCENARIO(launch_after_free) { touch(freed() + 8); }

SCENARIO(launch_after_unmap) {
    CUdeviceptr address = mapped();
    OK(cuMemUnmap(address, 4 << 20));
    touch(address + (3 << 20));
}

SCENARIO(double_free) { FAILS(cuMemFree_v2(freed())); }

SCENARIO(copy_too_long) { FAILS(cuMemcpyDtoH_v2(host, filled(256) + 1, 256)); }

SCENARIO(memset_too_long) { FAILS(cuMemsetD32_v2(filled(256), 0, 65)); }

SCENARIO(too_many_rows) { FAILS(copy_rows(filled(256), 64, 16, 5)); }

SCENARIO(host_pointer) {
    filled(256);
    touch((CUdeviceptr)host);
}

SCENARIO(destroyed_stream) {
    Handle stream;
    start();
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamDestroy_v2(stream));
    FAILS(cuStreamSynchronize(stream));
}

SCENARIO(destroyed_event) {
    Handle event;
    start();
    OK(cuEventCreate(&event, 0));
    OK(cuEventDestroy_v2(event));
    FAILS(cuEventRecord(event, NULL));
}

SCENARIO(unloaded_kernel) {
    start();
    Handle nothing = kernel("nothing");
    OK(cuModuleUnload(module));
    FAILS(launch(nothing, NULL));
}

SCENARIO(never_written) {
    start();
    OK(cuMemcpyDtoH_v2(host, allocate(256), 256));
}

SCENARIO(never_written_at_reused_address) {
    CUdeviceptr old = freed();
    REQUIRE(allocate(256) == old);
    OK(cuMemcpyDtoH_v2(host, old, 256));
}

SCENARIO(held_at_exit) { filled(12345); }

SCENARIO(all_freed) { freed(); }

SCENARIO(null_pointer) {
    filled(256);
    touch(0);
    OK(cuMemFree_v2(0));
    OK(cuMemFree_v2(0));
}

SCENARIO(one_past_the_end) { touch(filled(256) + 256); }

SCENARIO(one_past_the_end_beside_freed) {
    CUdeviceptr live = filled(512), next = allocate(512);
    REQUIRE(next == live + 512);
    OK(cuMemFree_v2(next));
    touch(next);
}

/* The end of one allocation, before and after the next is freed. */
SCENARIO(end_pointer_outlives_neighbour) {
    CUdeviceptr live = filled(512), next = allocate(512);
    REQUIRE(next == live + 512);
    touch(next);
    OK(cuMemFree_v2(next));
    touch(next);
}

static void fault_on(CUdeviceptr pointer) {
    OK(launch(kernel("faulting"), (void *[]){&pointer}));
    FAILS(cuCtxSynchronize());
}

static CUdeviceptr freed_beside_live(void) {
    CUdeviceptr live = filled(512), next = allocate(512);
    REQUIRE(next == live + 512);
    OK(cuMemFree_v2(next));
    return next;
}

SCENARIO(fault_beside_live) { fault_on(freed_beside_live()); }

SCENARIO(fault_of_another_kernel) {
    touch(freed_beside_live());
    fault_on(0);
}

/* A pointer a little before its array may be right, for indices that do not start at 0. */
static CUdeviceptr before_start(void) { return filled(256) - 16; }

SCENARIO(fault_after_doubtful_pointer) {
    touch(before_start());
    fault_on(0);
}

SCENARIO(fault_after_clean_run) {
    CUdeviceptr pointer = before_start();
    touch(pointer);
    OK(cuCtxSynchronize());
    touch(pointer);
    fault_on(0);
}

SCENARIO(fault_after_clean_graph) {
    CUdeviceptr pointer = before_start();
    Handle stream, graph, executable, touching = kernel("touch");
    OK(cuStreamCreate(&stream, 0));
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuLaunchKernel(touching, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&pointer}, NULL));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuGraphLaunch(executable, stream));
    fault_on(0);
}

SCENARIO(fault_among_others) {
    CUdeviceptr pointer = freed_beside_live();
    touch(0);
    fault_on(pointer);
}

/* The end of a range is the start of its neighbour, before and after that is freed. */
SCENARIO(range_beside_freed) {
    CUdeviceptr begin = filled(512), end = allocate(512);
    REQUIRE(end == begin + 512);
    void *range[] = {&(int){1}, &(float){1}, &begin, &end};
    OK(launch(kernel("axpy"), range));
    OK(cuMemFree_v2(end));
    OK(launch(kernel("axpy"), range));
    OK(launch(kernel("faulting"), (void *[]){&begin}));
    cuCtxSynchronize();
}

SCENARIO(stale_pointer_in_struct) {
    uint64_t fields[] = {freed(), (uint64_t)host, 7};
    OK(launch(kernel("by_value"), (void *[]){fields}));
}

SCENARIO(large_number) {
    filled(256);
    OK(launch(kernel("number"), (void *[]){&(uint64_t){0x7f1234567000}}));
}

SCENARIO(reused_address) {
    CUdeviceptr old = freed();
    REQUIRE(allocate(256) == old);
    touch(old);
    OK(cuMemFree_v2(old));
}

SCENARIO(reused_stream) {
    Handle old, new;
    start();
    OK(cuStreamCreate(&old, 0));
    OK(cuStreamDestroy_v2(old));
    OK(cuStreamCreate(&new, 0));
    REQUIRE(old == new);
    OK(cuStreamSynchronize(new));
}

SCENARIO(exact_fits) {
    CUdeviceptr buffer = filled(208);
    OK(cuMemcpyDtoH_v2(host, buffer + 8, 200));
    OK(cuMemsetD32_v2(buffer, 0, 52));
    OK(copy_rows(buffer, 64, 16, 4));
    OK(cuMemcpyHtoD_v2(buffer + 208, host, 0));
}

SCENARIO(across_mappings) { OK(cuMemcpyHtoD_v2(mapped() + 16, host, 3 << 20)); }

SCENARIO(written_by_kernel) {
    start();
    CUdeviceptr direct = allocate(256), in_struct = allocate(256);
    uint64_t fields[] = {0, in_struct, 0};
    touch(direct);
    OK(launch(kernel("by_value"), (void *[]){fields}));
    OK(cuMemcpyDtoH_v2(host, direct, 256));
    OK(cuMemcpyDtoH_v2(host, in_struct, 256));
}

/* The kernel finds the buffer through a table of pointers in device memory. */
SCENARIO(written_through_table) {
    start();
    CUdeviceptr buffer = allocate(256), table = allocate(8);
    OK(cuMemcpyHtoD_v2(table, &buffer, 8));
    touch(table);
    OK(cuMemcpyDtoH_v2(host, buffer, 256));
}

SCENARIO(written_elsewhere) {
    CUdeviceptr managed, global, source = filled(4), copy = allocate(4);
    OK(cuMemAllocManaged(&managed, 4, 1));
    *(int *)managed = 1;
    OK(cuModuleGetGlobal_v2(&global, NULL, module, "counter"));
    OK(cuMemcpyDtoD_v2(copy, source, 4));
    OK(cuMemcpyDtoH_v2(host, managed, 4));
    OK(cuMemcpyDtoH_v2(host, global, 4));
    OK(cuMemcpyDtoH_v2(host, copy, 4));
}

SCENARIO(bad_ptx) {
    start();
    cuModuleLoadData(&module, BAD_PTX);
}

/* Pairs of runs in which equal work looks different, and different work looks equal.
 * The first argument is 1 or 2, the run. The second names what the second run does differently. */
#include "scenario.h"
#include <sys/mman.h>

#define RUN (arguments[0][0] - '1')
static int has(const char *variant) { return strcmp(arguments[1], variant) == 0; }
static int changes(const char *variant) { return RUN && has(variant); }

static Handle own_kernel(const char *name) {
    static Handle loaded;
    Handle function;
    const char *code = ".version 8.0\n.target sm_80\n.address_size 64\n"
                       ".entry opaque(.param .align 8 .b8 p[640], .param .u64 seed) { ret; }\n"
                       ".entry flagged(.param .align 4 .b8 p[8], .param .b8 on[1]) {\n"
                       "  .reg .b32 %r; ld.param.u8 %r, [p]; ld.param.f32 %r, [p+4];\n"
                       "  ld.param.u8 %r, [on]; ret; }\n"
                       ".entry empty(.param .b8 p[1]) { ret; }\n";
    if (!loaded) OK(cuModuleLoadData(&loaded, code));
    OK(cuModuleGetFunction(&function, loaded, name));
    return function;
}

/* A struct with members and with padding, which holds what real padding does. */
SCENARIO(structs) {
    struct {
        CUdeviceptr buffer, bias;
        float rate;
        uint32_t after_rate;
        int count;
        uint32_t unset;
        double scale;
        uint64_t seed, table[73], last;
    } fields = {0};
    start();
    CUdeviceptr x = allocate(4096), y = allocate(4096);
    Handle opaque = own_kernel("opaque");
    /* Each run has its own fixed address: the lower half of a random one may look like a float. */
    uintptr_t local = RUN ? 0x600190003000 : 0x600090001000;
    void *host = mmap((void *)local, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(host == (void *)local);
    OK(cuMemcpyHtoD_v2(x, host, 16));
    for (int step = 0; step < 20; step++) {
        int here = step == 12;
        uint64_t seed = changes("seed") ? 120000000000002 : 100000000000001;
        if (has("host_pointer")) seed = local;
        fields.buffer = here && changes("pointer") ? y : x;
        fields.bias = here && changes("null") ? 0 : y;
        fields.rate = here && changes("rate") ? 10 : 0.001f;
        if (has("schedule")) fields.rate = (RUN ? 0.7f : 0.3f) / (step + 7);
        fields.after_rate = local >> 32;
        fields.count = here && changes("count") ? 4 : 3;
        fields.unset = has("erratic") ? (step * step + 1) * (RUN ? 2654435761u : 40503u) : 0;
        if (has("stride")) fields.unset = 123456 + step * (RUN ? 8 : 4);
        fields.scale = here && changes("scale") ? 0.25 : 0.5;
        fields.seed = changes("inner_seed") ? 120000000000002 : 100000000000001;
        for (int i = 0; i < 73; i++) fields.table[i] = local + 16 * i;
        fields.table[30] = has("slot") ? 10 + RUN : 0;
        if (here && has("once_no_address")) fields.table[72] = 5 + RUN;
        fields.last = changes("counter") ? step + 100 : step;
        OK(launch(opaque, (void *[]){&fields, &seed}));
    }
}

SCENARIO(bytes) {
    unsigned char fields[8] = {1, changes("unread") ? 0xad : 0}, on = !changes("read");
    start();
    OK(launch(own_kernel("flagged"), (void *[]){fields, &on}));
    char only = has("flag") ? RUN : changes("empty_class") ? 0x41 : 0x2d;
    OK(launch(own_kernel("empty"), (void *[]){&only}));
}

static void copy_four(CUdeviceptr from, CUdeviceptr to) {
    OK(launch(kernel("copy_four"), (void *[]){&from, &to}));
}

/* Passes data through tensors in two segments. The second run has them in another order. */
SCENARIO(pool) {
    enum { SEGMENT = 2 << 20 };
    unsigned char data[16] = {7, changes("input")}, result[16];
    start();
    CUdeviceptr segments[2] = {allocate(SEGMENT), allocate(SEGMENT)}, at[4];
    for (int i = 0; i < 2; i++) OK(cuMemsetD8_v2(segments[i], 0, SEGMENT));
    for (int step = 0; step < 4; step++) {
        int turn = RUN ? 1 + (has("reused") || has("reused_source") ? step : 0) : 0;
        for (int i = 0; i < 4; i++) {
            int place = (i + turn) % 4;
            at[i] = segments[place / 2] + 512 * (place + 1);
        }
        int here = step == 1;
        data[2] = step;
        OK(cuMemcpyHtoD_v2(at[0], data, sizeof data));
        copy_four(at[0], at[1]);
        copy_four(here && changes("other_tensor") ? at[0] : at[1], at[2]);
        copy_four(at[2], here && changes("in_place") ? at[2] : at[3]);
        OK(cuMemcpyDtoH_v2(result, here && changes("reused_source") ? at[1] : at[3], sizeof result));
    }
}

/* Reads another part of data that one copy brought. */
SCENARIO(slice) {
    static char data[1 << 17];
    start();
    CUdeviceptr all = allocate(sizeof data);
    OK(cuMemcpyHtoD_v2(all, data, sizeof data));
    touch(all + (RUN ? 2048 : 1024));
}

/* Uses another part of an allocation that no allocator divides. */
SCENARIO(plain) {
    start();
    CUdeviceptr part = allocate(has("segment_sized") ? 4 << 20 : 1 << 20) + (RUN ? 2048 : 1024);
    if (has("memset") || has("used_twice")) OK(cuMemsetD8_v2(part, 0, 256));
    if (!has("memset")) touch(part);
}

/* Fills only the start of each buffer. */
SCENARIO(unfilled) {
    char data[16] = {1};
    start();
    CUdeviceptr from = allocate(64), to = allocate(64);
    OK(cuMemcpyHtoD_v2(from, data, sizeof data));
    copy_four(from, to);
    copy_four(from, to);
}

SCENARIO(ending) {
    start();
    if (changes("crash")) raise(SIGKILL);
    if (changes("code")) exit(3);
}

/* More calls than a small trace holds. */
SCENARIO(long_run) {
    start();
    CUdeviceptr buffer = allocate(1 << 16);
    for (unsigned i = 0; i < 200000; i++) {
        int here = (i == 5 && changes("early")) || (i == 100000 && changes("middle"));
        OK(cuMemsetD8_v2(buffer + i % 1021, here ? 255 : i % 200, 1 + i % 13));
    }
}

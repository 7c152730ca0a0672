/* Computes with the kernels that the simulated driver acts out, for `--checksums`.
 *
 * With BLOCKS set, arrays come from the stand-in for PyTorch's allocator in the current folder.
 * With STALE set as well, its memory starts full of NaNs, and the arrays lie elsewhere. */
#include "scenario.h"
#include <dlfcn.h>

CUresult cuProfilerStart(void), cuProfilerStop(void), cuDevicePrimaryCtxReset_v2(int);
CUresult cuStreamWaitEvent(Handle, Handle, unsigned);

#define FLOATS "_Z10arithmeticPfPKfii"
#define HALVES "_Z10arithmeticP6__halfPKS_ii"
#define INTEGERS "_Z10arithmeticPiPKiii"
#define UNTYPED "arithmetic"
#define IN_A_STRUCT "_Z10arithmetic4PairIfEii"
#define SCALER "_Z39arithmetic_non_finite_check_and_unscalePfPKfii"
#define REST ".param .u32 size, .param .u32 operation) { ret; }\n"
#define ENTRY(name) ".visible .entry " name "(.param .u64 to, .param .u64 from, " REST
static const char CODE[] = ".version 7.0\n.target sm_70\n.address_size 64\n" //
    ENTRY(FLOATS) ENTRY(HALVES) ENTRY(INTEGERS) ENTRY(UNTYPED) ENTRY(SCALER) ENTRY("illegal")
        ENTRY("spin_for_ever") ".visible .entry " IN_A_STRUCT "(.param .align 8 .b8 pair[16], " REST;

enum { COPY = '=', LOG = 'l', SQUARE = 's', TIMES_ZERO = 'z', CLEAN = 'c', FLIP = 'f', LAST_NAN = 'n' };
enum { COUNT = 1000, BYTES = 4 * COUNT };
static CUdeviceptr (*array)(size_t) = allocate;
static void (*drop)(CUdeviceptr);
static Handle stream;

static void give_back(CUdeviceptr address) { OK(cuMemFree_v2(address)); }

static void set_up(void) {
    drop = give_back;
    if (getenv("BLOCKS")) {
        void *torch = dlopen("./libc10_cuda.so", RTLD_NOW);
        REQUIRE(torch);
        array = dlsym(torch, "c10_allocate");
        drop = dlsym(torch, "c10_free");
    }
    start();
    OK(cuModuleLoadData(&module, CODE));
    OK(cuStreamCreate(&stream, 0));
    if (getenv("STALE")) {
        CUdeviceptr all = array(16 << 20);
        OK(cuMemsetD32_v2(all, 0xffffffff, 2 << 20));
        OK(cuMemsetD32_v2(all, 0x7fc00000, 1 << 10));
        OK(cuMemsetD32_v2(all + (8 << 20), 0x7fc00000, 2 << 20));
        drop(all);
        array(1536);
    }
}

static CUdeviceptr into(CUdeviceptr to, const char *name, int operation, CUdeviceptr from, int size) {
    CUdeviceptr pair[] = {to, from};
    void *plain[] = {&to, &from, &size, &operation}, *packed[] = {pair, &size, &operation};
    void **params = strcmp(name, IN_A_STRUCT) ? plain : packed;
    OK(cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, params, NULL));
    return to;
}

static CUdeviceptr apply(int operation, CUdeviceptr from) {
    return into(array(BYTES), FLOATS, operation, from, BYTES);
}

/* The numbers from 2 on, with another in place of number 21. */
static CUdeviceptr fill(CUdeviceptr to, float special) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = i == 21 ? special : i + 2;
    OK(cuMemcpyHtoD_v2(to, values, BYTES));
    return to;
}

static CUdeviceptr numbers(float special) { return fill(array(BYTES), special); }

static void print(CUdeviceptr from) {
    uint32_t words[COUNT], hash = 0;
    OK(cuMemcpyDtoH_v2(words, from, BYTES));
    for (int i = 0; i < COUNT; i++) hash = 31 * hash + words[i];
    printf("%08x\n", hash);
}

static float given(void) { return strtof(arguments[0], NULL); }

/* Launch 2 takes the logarithm of the argument. */
SCENARIO(logarithm) {
    set_up();
    CUdeviceptr logarithms = apply(LOG, apply(COPY, numbers(given()))), copy = array(BYTES);
    OK(cuMemcpyDtoD_v2(copy, into(logarithms, FLOATS, SQUARE, logarithms, BYTES), BYTES));
    print(into(array(BYTES), UNTYPED, COPY, copy, BYTES));
}

SCENARIO(overflow) {
    set_up();
    print(apply(TIMES_ZERO, apply(COPY, apply(SQUARE, numbers(1e30f)))));
}

SCENARIO(infinity) {
    set_up();
    print(apply(COPY, apply(SQUARE, numbers(1e30f))));
}

/* Three NaNs: one is cleaned away, a loss scaler finds one, and the last reaches the host. */
SCENARIO(harmless_first) {
    set_up();
    CUdeviceptr negative = numbers(-1);
    print(apply(CLEAN, apply(LOG, negative)));
    CUdeviceptr gradient = apply(COPY, apply(LOG, negative));
    print(apply(SQUARE, into(gradient, SCALER, COPY, gradient, BYTES)));
    print(apply(LOG, negative));
}

/* The first argument names a kernel, whose output has the bits of a NaN at its end.
 * The others are that output's size, and the word that fills the input. */
SCENARIO(typed) {
    set_up();
    CUdeviceptr input = array(BYTES);
    OK(cuMemsetD32_v2(input, strtoul(arguments[2], NULL, 10), COUNT));
    into(array(BYTES), arguments[0], LAST_NAN, input, atoi(arguments[1]));
}

/* Arrays that are written in part or in two steps, of sizes on both sides of each limit. */
SCENARIO(partly_written) {
    set_up();
    CUdeviceptr source = array(3 << 20);
    OK(cuMemsetD32_v2(source, 0x3c003800, 3 << 18));
    int sizes[] = {2, 1002, 100002, (2 << 20) + 2};
    for (int i = 0; i < 4; i++) {
        CUdeviceptr one = into(array(sizes[i] + 300), HALVES, COPY, source, sizes[i]);
        into(one, HALVES, i == atoi(arguments[0]) ? FLIP : COPY, one, sizes[i]);
        CUdeviceptr two = into(array(2 * sizes[i]), HALVES, COPY, one, sizes[i]);
        into(two + sizes[i], HALVES, COPY, one, sizes[i]);
        uint16_t *halves = malloc(2 * sizes[i]);
        OK(cuMemcpyDtoH_v2(halves, two, 2 * sizes[i]));
        drop(one);
    }
}

/* Two arrays are given to a launch before their first write. Among stale NaNs, that changes fewer words. */
SCENARIO(given_early) {
    set_up();
    CUdeviceptr negative = array(BYTES), first = array(BYTES), second = array(BYTES);
    OK(cuMemsetD32_v2(negative, 0xbf800000, COUNT));
    drop(first);
    OK(cuMemsetD32_v2(first, getenv("STALE") ? 0x7fffffff : 0, COUNT / 2));
    first = array(BYTES);
    into(first, FLOATS, COPY, second, 0);
    print(into(second, FLOATS, COPY, into(first, FLOATS, LOG, negative, BYTES), BYTES));
}

/* Equal arrays are filled, in places that are one further in some runs. The last call is only in those. */
SCENARIO(uploads) {
    set_up();
    int is_shifted = !!getenv("SPECIAL");
    array(is_shifted ? 2 * 4096 : 4096);
    for (int i = 0; i < 8; i++) {
        numbers(1);
        OK(cuStreamSynchronize(stream));
    }
    if (is_shifted) OK(cuMemsetD8_v2(numbers(1), 0, 4));
}

SCENARIO(uninitialised) {
    set_up();
    print(apply(SQUARE, array(BYTES)));
}

/* The second launch flips a bit in some runs. The numbers come from the environment. */
SCENARIO(flip) {
    set_up();
    print(apply(SQUARE, apply(FLIP, apply(COPY, numbers(atoi(getenv("SPECIAL") ?: "1"))))));
}

/* Three launches read one large array, and write small ones. */
SCENARIO(weights) {
    set_up();
    CUdeviceptr weights = array(4 << 20);
    for (int i = 0; i < 3; i++) into(array(512), FLOATS, COPY, weights, 512);
}

/* The graph's second kernel takes a logarithm, whose argument is negative from its third launch on. */
SCENARIO(graph) {
    set_up();
    Handle graph, executable;
    CUdeviceptr input = numbers(1), output = array(BYTES);
    CUdeviceptr first = getenv("BLOCKS") ? 0 : array(BYTES), second = first ? array(BYTES) : 0;
    OK(cuStreamBeginCapture_v2(stream, 0));
    first = into(first ?: array(BYTES), FLOATS, FLIP, input, BYTES);
    second = into(second ?: array(BYTES), FLOATS, LOG, first, BYTES);
    if (getenv("BLOCKS")) drop(first), first = array(BYTES);
    into(output, FLOATS, COPY, into(first, FLOATS, SQUARE, second, BYTES), BYTES);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int turn = 1; turn <= 5; turn++) {
        fill(input, turn >= 3 ? given() : 2);
        OK(cuGraphLaunch(executable, stream));
        print(output);
    }
}

/* A node is given other arrays, and one that it never reads is freed between two launches. */
SCENARIO(changed_graph) {
    set_up();
    Handle graph, node, idle, executable;
    CUdeviceptr to = array(BYTES), from = numbers(1), unused = array(BYTES);
    int size = BYTES, none = 0, operation = LOG;
    KernelNode work = {kernel(FLOATS), {1, 1, 1}, {1, 1, 1}}, nothing = work;
    work.params = (void *[]){&to, &from, &size, &operation};
    nothing.params = (void *[]){&unused, &unused, &none, &operation};
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode_v2(&idle, graph, NULL, 0, &nothing));
    OK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &work));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    to = array(BYTES), from = numbers(-1);
    drop(unused);
    OK(cuGraphExecKernelNodeSetParams_v2(executable, node, &work));
    OK(cuGraphLaunch(executable, stream));
    print(to);
}

/* The argument says how the program ends, right after it has made a NaN. */
SCENARIO(ending) {
    set_up();
    CUdeviceptr result = apply(LOG, numbers(-1));
    if (strcmp(arguments[0], "reset") == 0) {
        OK(cuDevicePrimaryCtxReset_v2(0));
        set_up();
        print(numbers(1));
    } else if (strcmp(arguments[0], "fault") == 0) {
        into(result, "illegal", COPY, result, 0);
        FAILS(cuStreamSynchronize(stream));
        abort();
    } else {
        puts("ready");
        pause();
    }
}

/* A kernel of another stream never ends. */
SCENARIO(beside_a_hang) {
    set_up();
    CUdeviceptr negative = numbers(-1), flag = array(4);
    into(flag, "spin_for_ever", COPY, flag, 0);
    OK(cuStreamCreate(&stream, 1));
    apply(LOG, negative);
}

/* A launch holds an old pointer to memory that is unmapped at once, and then again. */
SCENARIO(unmapped) {
    set_up();
    CUdeviceptr address;
    uint64_t piece;
    OK(cuMemAddressReserve(&address, 2 << 20, 0, 0, 0));
    OK(cuMemCreate(&piece, 2 << 20, &(MemoryProperties){1, 0, 1}, 0));
    OK(cuMemMap(address, 2 << 20, 0, piece, 0));
    into(address, FLOATS, COPY, address, 0);
    OK(cuMemUnmap(address, 2 << 20));
    into(address, FLOATS, COPY, address, 0);
}

/* A NaN is made before the window, and another inside it. */
SCENARIO(window) {
    set_up();
    CUdeviceptr negative = numbers(-1), early = apply(LOG, negative);
    OK(cuProfilerStart());
    print(apply(COPY, early));
    print(apply(LOG, negative));
    OK(cuProfilerStop());
}

/* A kernel with no type copies a NaN that the kernel before made. Then another such NaN reaches the host. */
SCENARIO(passed_on) {
    set_up();
    print(into(array(BYTES), UNTYPED, COPY, apply(LOG, numbers(given())), BYTES));
    print(apply(LOG, numbers(-1)));
}

/* A kernel copies the environment's number, which the host has put in pinned memory. */
SCENARIO(pinned) {
    set_up();
    float *host;
    CUdeviceptr output = array(BYTES);
    OK(cuMemHostAlloc((void **)&host, BYTES, 2));
    for (int i = 0; i < COUNT; i++) host[i] = strtof(getenv("SPECIAL"), NULL);
    OK(cuMemsetD8_v2(output, 0, BYTES));
    print(into(output, FLOATS, COPY, (CUdeviceptr)host, BYTES));
}

/* Each of 30 launches has an argument that depends on the environment. */
SCENARIO(other_arguments) {
    set_up();
    CUdeviceptr input = numbers(1), output = array(BYTES);
    for (int i = 0; i < 30; i++) {
        drop(output), output = array(BYTES);
        OK(cuMemsetD8_v2(output, 0, BYTES));
        into(output, FLOATS, getenv("SPECIAL") ? SQUARE : COPY, input, BYTES);
    }
}

/* Memory is freed in the order of another stream, behind a kernel that never ends. */
SCENARIO(freed_behind_a_hang) {
    set_up();
    Handle other, event;
    CUdeviceptr pooled;
    OK(cuStreamCreate(&other, 1));
    OK(cuEventCreate(&event, 2));
    OK(cuMemAllocAsync(&pooled, BYTES, stream));
    into(pooled, "spin_for_ever", COPY, pooled, 0);
    OK(cuEventRecord(event, stream));
    OK(cuStreamWaitEvent(other, event, 0));
    OK(cuMemFreeAsync(pooled, other));
}

/* A NaN is made in the middle of so many healthy launches, and copied after them. */
SCENARIO(long_ago) {
    set_up();
    CUdeviceptr small = array(4), other = array(4), result = 0;
    for (int turn = atoi(arguments[0]); turn > 0; turn--) {
        if (turn == atoi(arguments[0]) * 3 / 4) result = apply(LOG, numbers(-1));
        into(small, FLOATS, COPY, other, 4);
    }
    print(apply(COPY, result));
}

/* So many healthy launches, and then a NaN. */
SCENARIO(long_run) {
    set_up();
    CUdeviceptr small = array(4), other = array(4), negative = numbers(-1);
    for (int turn = atoi(arguments[0]); turn > 0; turn--) into(small, FLOATS, COPY, other, 4);
    print(apply(LOG, negative));
}

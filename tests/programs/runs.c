/* Runs to replay. Each gives the GPU its input, or gets its results, in another way. */
#include "scenario.h"
#include <dlfcn.h>

CUresult cuProfilerStop(void), cuMemcpyDtoHAsync_v2(void *, CUdeviceptr, size_t, Handle);
CUresult cuFuncSetAttribute(Handle, int, int), cuMemAddressFree(CUdeviceptr, size_t);

#define HEAD ".version 7.0\n.target sm_70\n.address_size 64\n"
#define REST ".param .u32 size, .param .u32 operation) { ret; }\n"
#define ENTRY(name) ".visible .entry " name "(.param .u64 to, .param .u64 from, " REST
static const char CODE[] = HEAD ".visible .global .f32 table[1000];\n" ENTRY("arithmetic")
    ENTRY("illegal") ENTRY("spin_for_ever");

enum { COPY = '=', SQUARE = 's', FLIP = 'f', RACE = 'r', COUNT = 1000, BYTES = 4 * COUNT };
static Handle stream;

static void set_up(void) {
    start();
    OK(cuModuleLoadData(&module, CODE));
    OK(cuStreamCreate(&stream, 0));
}

static CUdeviceptr run(const char *name, CUdeviceptr to, int operation, CUdeviceptr from) {
    void *params[] = {&to, &from, &(int){BYTES}, &operation};
    OK(cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, params, NULL));
    return to;
}

static CUdeviceptr into(CUdeviceptr to, int operation, CUdeviceptr from) {
    return run("arithmetic", to, operation, from);
}

/* Numbers that no other run has. */
static float *fill(float *values) {
    static int fills;
    fills++;
    for (int i = 0; i < COUNT; i++) values[i] = 1 + (getpid() % 1000 + fills + i) / 65536.f;
    return values;
}

static CUdeviceptr upload(CUdeviceptr to) {
    OK(cuMemcpyHtoD_v2(to, fill((float[COUNT]){0}), BYTES));
    return to;
}

static void download(CUdeviceptr from) { OK(cuMemcpyDtoH_v2((float[COUNT]){0}, from, BYTES)); }

static float *pinned(void) {
    float *host;
    OK(cuMemHostAlloc((void **)&host, BYTES, 2));
    return host;
}

static void square_in(CUdeviceptr memory) { download(into(memory, SQUARE, upload(memory))); }

SCENARIO(device_memory) {
    set_up();
    CUdeviceptr plain = allocate(BYTES), pooled, pitched, global, mapped;
    size_t pitch;
    uint64_t piece;
    square_in(plain);
    OK(cuMemFree_v2(plain));
    OK(cuMemAllocAsync(&pooled, BYTES, stream));
    square_in(pooled);
    OK(cuMemFreeAsync(pooled, stream));
    OK(cuMemAddressReserve(&mapped, 4 << 20, 0, 0, 0));
    OK(cuMemCreate(&piece, 2 << 20, &(MemoryProperties){1, 0, 1}, 0));
    OK(cuMemMap(mapped, 2 << 20, 0, piece, 0));
    square_in(mapped);
    OK(cuMemUnmap(mapped, 2 << 20));
    OK(cuMemAddressFree(mapped, 4 << 20));
    OK(cuModuleGetGlobal_v2(&global, NULL, module, "table"));
    square_in(global);
    OK(cuMemAllocPitch_v2(&pitched, &pitch, 400, 10, 4));
    square_in(pitched);
}

/* The gaps between the host's rows hold other bytes in each process. */
SCENARIO(rows) {
    set_up();
    float in[COUNT], out[COUNT];
    CUdeviceptr device = allocate(BYTES);
    Copy2D copy = {{8, 1, MEMORY_HOST, fill(in), .pitch = 400}, {.type = MEMORY_DEVICE, .device = device, .pitch = 200}, 200, 8};
    OK(cuMemcpy2D_v2(&copy));
    into(device, SQUARE, device);
    copy.from = copy.to, copy.to = (typeof(copy.to)){16, 2, MEMORY_HOST, fill(out), .pitch = 320};
    OK(cuMemcpy2D_v2(&copy));
}

/* The argument is the size in MiB. The same bytes go up twice. */
SCENARIO(large) {
    set_up();
    size_t bytes = (size_t)atoi(arguments[0]) << 20;
    uint32_t *words = malloc(bytes);
    for (size_t i = 0; i < bytes / 4; i++) words[i] = random() ^ random() << 16;
    CUdeviceptr device = allocate(bytes);
    OK(cuMemcpyHtoD_v2(device, words, bytes));
    OK(cuMemcpyHtoD_v2(device, words, bytes));
    OK(cuMemcpyDtoH_v2(words, into(device, SQUARE, device), bytes));
}

static void spoil(void *results) { memset(results, 0, BYTES); }

/* The host overwrites each result as soon as it knows that it has come. */
SCENARIO(asynchronous) {
    set_up();
    Handle event;
    float *in = pinned(), *out = pinned();
    CUdeviceptr device = allocate(BYTES);
    OK(cuEventCreate(&event, 0));
    for (int turn = 0; turn < 3; turn++) {
        OK(cuMemcpyHtoDAsync_v2(device, fill(in), BYTES, stream));
        OK(cuMemcpyDtoHAsync_v2(out, into(device, SQUARE, device), BYTES, stream));
        OK(cuEventRecord(event, stream));
        OK(turn == 0 ? cuEventQuery(event) : turn == 1 ? cuLaunchHostFunc(stream, spoil, out) : SUCCESS);
        if (turn > 0) OK(cuStreamSynchronize(stream));
        spoil(out);
    }
}

/* Kernels read and write memory of the argument's kind, which the host rewrites between them. */
SCENARIO(host_memory) {
    set_up();
    float *host = aligned_alloc(PAGE, PAGE);
    if (!strcmp(arguments[0], "registered")) OK(cuMemHostRegister_v2(host, BYTES, 2));
    if (!strcmp(arguments[0], "pinned")) host = pinned();
    if (!strcmp(arguments[0], "managed")) OK(cuMemAllocManaged((CUdeviceptr *)&host, BYTES, 1));
    float first[COUNT];
    fill(first);
    for (int turn = 0; turn < 4; turn++) {
        if (turn != 2) memcpy(host, first, BYTES);
        into((CUdeviceptr)host, SQUARE, (CUdeviceptr)host);
        OK(cuStreamSynchronize(stream));
    }
}

/* A graph copies from pinned memory and back, and one of its nodes is changed. */
SCENARIO(graph) {
    set_up();
    Handle graph, node, captured, built;
    float *in = pinned(), *out = pinned();
    CUdeviceptr device = allocate(BYTES), other = allocate(BYTES);
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuMemcpyHtoDAsync_v2(device, in, BYTES, stream));
    OK(cuMemcpyDtoHAsync_v2(out, into(device, SQUARE, device), BYTES, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&captured, graph, 0));
    int operation = COPY;
    KernelNode work = {kernel("arithmetic"), {1, 1, 1}, {1, 1, 1}};
    work.params = (void *[]){&other, &device, &(int){BYTES}, &operation};
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &work));
    OK(cuGraphInstantiateWithFlags(&built, graph, 0));
    for (int turn = 0; turn < 2; turn++) {
        fill(in);
        OK(cuGraphLaunch(captured, stream));
        OK(cuGraphLaunch(built, stream));
        download(other);
        operation = SQUARE;
        OK(cuGraphExecKernelNodeSetParams_v2(built, node, &work));
    }
}

static void *square(void *memory) {
    OK(cuCtxSetCurrent(context));
    return (void *)into((CUdeviceptr)memory, SQUARE, (CUdeviceptr)memory);
}

SCENARIO(threads) {
    set_up();
    CUdeviceptr device = upload(allocate(BYTES));
    for (int turn = 0; turn < 5; turn++) pthread_join(spawn(square, device), NULL);
    download(device);
}

/* Two chains of launches that share nothing. The argument is the operation of the last launch of the short one. */
SCENARIO(chains) {
    set_up();
    CUdeviceptr one = upload(allocate(BYTES)), other = upload(allocate(BYTES));
    download(into(one, SQUARE, one));
    for (int turn = 0; turn < 40; turn++) into(other, COPY, other);
    download(other);
    download(into(allocate(BYTES), arguments[0][0], one));
}

/* Fifty steps that build on each other. Step 40 is in a window, and the last runs the argument's kernel. */
SCENARIO(steps) {
    set_up();
    CUdeviceptr weights = upload(allocate(BYTES)), batch = allocate(BYTES);
    for (int step = 1; step <= 50; step++) {
        if (step == 40) OK(cuProfilerStart());
        into(batch, COPY, into(upload(batch), SQUARE, weights));
        if (step == 50) run(arguments[0], weights, COPY, weights);
        if (step == 50) puts("ready");
        if (cuStreamSynchronize(stream) != SUCCESS) return;
        download(into(weights, step % 20 ? COPY : SQUARE, weights));
        if (step == 40) OK(cuProfilerStop());
    }
}

/* As the runtime and cuFFT do, it gets its context and its kernel past the recorder. */
SCENARIO(unannounced) {
    char path[4096] = "/.";
    void *driver = dlopen(strcat(path, getenv("DRIVER")), RTLD_NOW);
    Handle function, idle;
    OK(cuInit(0));
    OK(((typeof(cuDevicePrimaryCtxRetain) *)dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuModuleLoadData(&module, CODE));
    typeof(cuModuleGetFunction) *find = dlsym(driver, "cuModuleGetFunction");
    OK(find(&function, module, "arithmetic"));
    OK(find(&idle, module, "illegal"));
    OK(cuFuncSetAttribute(function, 8, 1024));
    OK(cuFuncSetAttribute(idle, 8, 1024));
    CUdeviceptr device = upload(allocate(BYTES));
    OK(launch(function, (void *[]){&device, &device, &(int){BYTES}, &(int){SQUARE}}));
    download(device);
}

/* The size of the global is not asked for. Its second half is written, and all of it is used in a window. */
SCENARIO(global) {
    set_up();
    CUdeviceptr table;
    OK(cuModuleGetGlobal_v2(&table, NULL, module, "table"));
    OK(cuMemcpyHtoD_v2(table + BYTES / 2, fill((float[COUNT]){0}), BYTES / 2));
    OK(cuProfilerStart());
    download(into(allocate(BYTES), SQUARE, table));
}

/* The host changes a word that a kernel has been given, before it waits. Then it ends abruptly. */
SCENARIO(signal) {
    set_up();
    uint32_t *word;
    CUdeviceptr device = upload(allocate(BYTES));
    OK(cuMemHostAlloc((void **)&word, 4, 2));
    OK(launch(kernel("arithmetic"), (void *[]){&device, &word, &(int){4}, &(int){COPY}}));
    *word = getpid();
    OK(cuCtxSynchronize());
    download(device);
    _exit(0);
}

/* The simulated driver frees memory after a fault without a word, where a replay waits first. */
SCENARIO(late_report) {
    set_up();
    CUdeviceptr device = upload(allocate(BYTES));
    OK(cuMemFree_v2(run("illegal", device, COPY, device)));
    FAILS(cuStreamSynchronize(stream));
}

SCENARIO(imported) {
    set_up();
    CUdeviceptr foreign;
    square_in(allocate(BYTES));
    OK(cuIpcOpenMemHandle_v2(&foreign, (IpcHandle){{'s', 'h', 'a', 'r', 'e', 'd', [63] = 63}}, 1));
}

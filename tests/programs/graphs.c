/* Graphs that are captured, built, nested and updated. It runs on a real GPU too.
 *
 * Each kernel that ends in `fold_in` triples one word and adds a number, so that the word shows what
 * ran and in which order. Those that start with `cublas` pass for a library's. */
#include "scenario.h"

typedef struct {
    int result;
    Handle node, from_node;
} UpdateResult;

CUresult cuGraphClone(Handle *, Handle), cuGraphExecDestroy(Handle);
CUresult cuGraphGetNodes(Handle, Handle *, size_t *);
CUresult cuGraphNodeGetDependencies_v2(Handle, Handle *, void *, size_t *);
CUresult cuGraphAddDependencies_v2(Handle, const Handle *, const Handle *, const void *, size_t);
CUresult cuGraphAddEmptyNode(Handle *, Handle, const Handle *, size_t);
CUresult cuGraphChildGraphNodeGetGraph(Handle, Handle *);
CUresult cuGraphExecUpdate_v2(Handle, Handle, UpdateResult *);
CUresult cuGraphExecChildGraphNodeSetParams(Handle, Handle, Handle);
CUresult cuGraphNodeSetEnabled(Handle, Handle, unsigned);
CUresult cuGraphConditionalHandleCreate(uint64_t *, Handle, Handle, unsigned, unsigned);
CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t, Handle);

#define ENTRY(name, body)                                                                          \
    ".visible .entry " name "(.param .u64 word, .param .u32 number) {\n"                           \
    ".reg .u64 %at; .reg .u32 %old, %new; .reg .pred %again;\n"                                    \
    "ld.param.u64 %at, [word]; ld.param.u32 %new, [number];\n" body "ret; }\n"
#define FOLD "ld.global.u32 %old, [%at]; mad.lo.u32 %new, %old, 3, %new; st.global.u32 [%at], %new;"
#define STRAY "mov.u64 %at, 8; st.global.u32 [%at], %new;"
#define SPIN "again: ld.volatile.global.u32 %old, [%at+4]; setp.eq.u32 %again, %old, 0; @%again bra again;"
static const char CODE[] = ".version 7.0\n.target sm_70\n.address_size 64\n" //
    ENTRY("own_fold_in", FOLD) ENTRY("cublas_fold_in", FOLD) ENTRY("own_illegal", STRAY)
        ENTRY("cublas_illegal", STRAY) ENTRY("own_spin_for_ever", SPIN);

enum { MOST = 128, LENGTH = 40 };
static CUdeviceptr word;
static Handle stream;

static void set_up(void) {
    start();
    OK(cuModuleLoadData(&module, CODE));
    OK(cuStreamCreate(&stream, 1));
    word = allocate(8);
    OK(cuMemsetD32Async(word, 0, 2, stream));
    OK(cuStreamSynchronize(stream));
}

/* Valid until the next call. */
static KernelNode *work(const char *name, unsigned number) {
    static unsigned kept;
    static void *params[] = {&word, &kept};
    static KernelNode node;
    kept = number;
    node = (KernelNode){kernel(name), {1, 1, 1}, {1, 1, 1}, .params = params};
    return &node;
}

static void launch_now(const char *name, unsigned number) {
    KernelNode *node = work(name, number);
    OK(cuLaunchKernel(node->function, 1, 1, 1, 1, 1, 1, 0, stream, node->params, NULL));
}

static Handle new_graph(void) {
    Handle graph;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

static Handle add(Handle graph, Handle after, const char *name, unsigned number) {
    Handle node;
    OK(cuGraphAddKernelNode_v2(&node, graph, &after, after != NULL, work(name, number)));
    return node;
}

static Handle nest(Handle graph, Handle after, Handle child) {
    Handle node;
    OK(cuGraphAddChildGraphNode(&node, graph, &after, after != NULL, child));
    return node;
}

static void connect(Handle graph, Handle from, Handle to) {
    OK(cuGraphAddDependencies_v2(graph, &from, &to, NULL, 1));
}

/* Kernels one behind another, whose numbers count from `first`. The one at `place` is `odd`. */
static Handle chain(unsigned first, int length, int place, const char *odd) {
    Handle graph = new_graph(), last = NULL;
    for (int i = 1; i <= length; i++) {
        last = add(graph, last, i == place ? odd : "cublas_fold_in", first + i - 1);
    }
    return graph;
}

static Handle captured_chain(int length, int place, const char *odd) {
    Handle graph;
    OK(cuStreamBeginCapture_v2(stream, 0));
    for (int i = 1; i <= length; i++) launch_now(i == place ? odd : "cublas_fold_in", i);
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static Handle instantiate(Handle graph) {
    Handle executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

/* Counted from 1. */
static Handle node_at(Handle graph, size_t place) {
    Handle nodes[MOST];
    size_t count = MOST;
    OK(cuGraphGetNodes(graph, nodes, &count));
    return place <= count ? nodes[place - 1] : NULL;
}

static size_t place_of(Handle graph, Handle node) {
    size_t place = 1;
    while (node_at(graph, place) && node_at(graph, place) != node) place++;
    return node_at(graph, place) ? place : 0;
}

static void print_shape(Handle graph) {
    for (size_t place = 1; node_at(graph, place); place++) {
        Handle needs[MOST];
        uint64_t data[MOST];
        size_t count = MOST;
        OK(cuGraphNodeGetDependencies_v2(node_at(graph, place), needs, data, &count));
        printf("(");
        for (size_t i = 0; i < count; i++) printf(" %zu", place_of(graph, needs[i]));
        printf(")");
    }
    printf("\n");
}

static void run(const char *what, Handle executable) {
    unsigned value;
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuMemcpyDtoH_v2(&value, word, 4));
    printf("%s: %u\n", what, value);
}

static void update(const char *what, Handle executable, Handle graph) {
    UpdateResult info = {0};
    CUresult status = cuGraphExecUpdate_v2(executable, graph, &info);
    REQUIRE(!info.node || place_of(graph, info.node));
    REQUIRE(!info.from_node || place_of(graph, info.from_node));
    printf("status %d, result %d\n", status, info.result);
    print_shape(graph);
    run(what, executable);
}

/* Two kernels, 20 nested ones, an empty node beside those, and a last kernel. */
static Handle nesting(unsigned first) {
    Handle graph = new_graph(), beside;
    Handle second = add(graph, add(graph, NULL, "cublas_fold_in", first), "own_fold_in", first + 1);
    Handle child = nest(graph, second, chain(first + 2, 20, 11, "own_fold_in"));
    OK(cuGraphAddEmptyNode(&beside, graph, &second, 1));
    connect(graph, beside, add(graph, child, "cublas_fold_in", first + 22));
    return graph;
}

SCENARIO(changes) {
    set_up();
    Handle graph = captured_chain(20, 7, "own_fold_in"), executable = instantiate(graph), copy;
    print_shape(graph);
    OK(cuGraphClone(&copy, graph));
    print_shape(copy);
    run("captured", executable);
    run("clone", instantiate(copy));
    OK(cuGraphExecKernelNodeSetParams_v2(executable, node_at(graph, 3), work("own_fold_in", 77)));
    run("set", executable);
    OK(cuGraphNodeSetEnabled(executable, node_at(graph, 9), 0));
    run("turned off", executable);
    update("updated", executable, chain(100, 20, 15, "own_fold_in"));

    Handle backwards = new_graph(), next = NULL;
    for (int i = 0; i < 20; i++) {
        Handle node = add(backwards, NULL, "cublas_fold_in", 200 + i);
        if (next) connect(backwards, node, next);
        next = node;
    }
    update("made backwards", executable, backwards);
    for (int length = 19; length < 28; length += length == 19 ? 2 : 1) {
        update("another length", executable, chain(1, length, 0, NULL));
    }
    Handle forked = chain(1, 19, 0, NULL);
    add(forked, node_at(forked, 5), "cublas_fold_in", 1);
    update("another shape", executable, forked);
    OK(cuGraphExecDestroy(executable));

    Handle inner;
    executable = instantiate(graph = nesting(300));
    OK(cuGraphChildGraphNodeGetGraph(node_at(graph, 3), &inner));
    print_shape(graph);
    print_shape(inner);
    run("nested", executable);
    OK(cuGraphExecKernelNodeSetParams_v2(executable, node_at(inner, 4), work("own_fold_in", 5)));
    run("set inside", executable);
    OK(cuGraphExecChildGraphNodeSetParams(executable, node_at(graph, 3), chain(400, 20, 0, NULL)));
    run("new child", executable);
    update("nested and updated", executable, nesting(500));
    OK(cuGraphDestroy(graph));
    run("without its graph", executable);
}

/* Launch N of own_fold_in is given the number N, up to 10. With an argument, that one faults. */
SCENARIO(counting) {
    set_up();
    if (getenv("FIRST_WORD")) OK(cuMemsetD32Async(word, atoi(getenv("FIRST_WORD")), 1, stream));
    launch_now("own_fold_in", 1);
    Handle graph;
    OK(cuStreamBeginCapture_v2(stream, 0));
    launch_now("own_fold_in", 2);
    OK(cuMemsetD32Async(word + 4, 1, 1, stream));
    launch_now("own_fold_in", 3);
    OK(cuStreamEndCapture(stream, &graph));
    run("captured", instantiate(graph));
    launch_now("own_fold_in", 4);

    graph = new_graph();
    Handle first = add(graph, NULL, "own_fold_in", 5);
    Handle last = add(graph, nest(graph, first, chain(6, 1, 1, "own_fold_in")), "own_fold_in", 7);
    Handle executable = instantiate(graph);
    run("nested", executable);
    OK(cuGraphExecKernelNodeSetParams_v2(executable, first, work("own_fold_in", 8)));
    OK(cuGraphExecChildGraphNodeSetParams(executable, node_at(graph, 2), chain(9, 1, 1, "own_fold_in")));
    OK(cuGraphNodeSetEnabled(executable, last, 0));
    run("changed", executable);
    if (arguments[0]) word = 8;
    OK(cuGraphExecKernelNodeSetParams_v2(executable, first, work("own_fold_in", 10)));
    OK(cuGraphLaunch(executable, stream));
    printf("%d\n", cuStreamSynchronize(stream));
}

static void launch_and_wait(Handle executable) {
    OK(cuGraphLaunch(executable, stream));
    printf("%d\n", cuStreamSynchronize(stream));
}

/* Arguments: how the graph comes about, the place of the odd kernel among 40, and its name. */
SCENARIO(planted) {
    set_up();
    const char *way = arguments[0], *odd = arguments[2];
    int place = atoi(arguments[1]);
    Handle executable;
    if (strcmp(way, "captured") == 0) {
        executable = instantiate(captured_chain(LENGTH, place, odd));
    } else if (strcmp(way, "nested") == 0) {
        Handle graph = new_graph(), last = NULL;
        for (int done = 0, length = 3; done < LENGTH; done += length, length = done < 20 ? 17 : 10) {
            last = nest(graph, last, chain(1, length, place - done, odd));
        }
        executable = instantiate(graph);
    } else {
        const char *healthy = odd[0] == 'o' ? "own_fold_in" : "cublas_fold_in";
        executable = instantiate(chain(1, LENGTH, place, healthy));
        run("healthy", executable);
        OK(cuGraphExecUpdate_v2(executable, chain(1, LENGTH, place, odd), &(UpdateResult){0}));
    }
    launch_and_wait(executable);
}

static int kernels_made;

/* Nodes with up to three random edges each. Some hold graphs. */
static Handle random_graph(int count, int depth, int guilty) {
    Handle graph = new_graph(), nodes[MOST];
    for (int i = 0; i < count; i++) {
        if (depth < 2 && rand() % 12 == 0) {
            nodes[i] = nest(graph, NULL, random_graph(1 + rand() % 14, depth + 1, guilty));
        } else {
            int is_own = rand() % 8 == 0;
            const char *healthy = is_own ? "own_fold_in" : "cublas_fold_in";
            const char *faulting = is_own ? "own_illegal" : "cublas_illegal";
            nodes[i] = add(graph, NULL, ++kernels_made == guilty ? faulting : healthy, 1);
        }
        for (int back = 1; back <= 3 && back <= i; back++) {
            if (rand() % 8 < (back == 1 ? 6 : 1)) connect(graph, nodes[i - back], nodes[i]);
        }
    }
    return graph;
}

/* Prints the place of the kernel that faults. */
SCENARIO(tangled) {
    set_up();
    srand(atoi(arguments[0]));
    int guilty = 1 + rand() % LENGTH;
    printf("%d\n", guilty);
    launch_and_wait(instantiate(random_graph(60, 0, guilty)));
}

/* Ten kernels, a conditional node whose body has the kernel that is named, and ten more. */
SCENARIO(conditional) {
    struct {
        uint64_t handle;
        unsigned type, bodies;
        Handle *graphs, context;
    } *condition;
    set_up();
    Handle graph = chain(1, 10, 0, NULL), last = node_at(graph, 10), node;
    NodeParams params = {.type = 13};
    condition = (void *)params.size;
    OK(cuGraphConditionalHandleCreate(&condition->handle, graph, context, 1, 1));
    condition->bodies = 1, condition->context = context;
    OK(cuGraphAddNode_v2(&node, graph, &last, NULL, 1, &params));
    add(condition->graphs[0], NULL, arguments[0], 1);
    for (int i = 0; i < 10; i++) node = add(graph, node, "cublas_fold_in", i);
    launch_and_wait(instantiate(graph));
}

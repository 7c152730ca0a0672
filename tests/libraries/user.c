/* Programs that call the libraries. */
#include "../programs/scenario.h"
#include "declarations.h"
#include <dlfcn.h>

static const float TWO = 2, HALF = 0.5;
static void *data;
static Object blas;

static void begin(void) {
    start();
    data = (void *)allocate(1 << 20);
    OK(cublasCreate_v2(&blas));
}

static int sgemm(int lda) { return cublasSgemm_v2(blas, OP_N, OP_T, 64, 32, 16, &TWO, data, lda, data, 32, &HALF, data, 64); }

/* Takes the leading dimension. */
SCENARIO(product) {
    begin();
    int status = sgemm(atoi(arguments[0]));
    printf("%d %g\n", status, cublasOfALaterRelease(1, 0.5, 2, 3, 4, 5, 6, 7));
    OK(cuCtxSynchronize());
    exit(status != 0);
}

SCENARIO(ignores_a_failure) {
    begin();
    FAILS(sgemm(63));
    OK(sgemm(64));
    OK(cuCtxSynchronize());
}

SCENARIO(unchecked_start) {
    start();
    exit(cublasCreate_v2(&blas));
}

SCENARIO(faults) {
    begin();
    data = NULL;
    OK(sgemm(64));
    exit(cuCtxSynchronize() != SUCCESS);
}

/* The scalars lie where the host could read them, as in managed memory. */
SCENARIO(pointer_modes) {
    begin();
    for (int mode = 0; mode < 3; mode++) {
        OK(cublasSetPointerMode_v2(blas, mode % 2));
        OK(sgemm(64));
        OK(cublasGemmEx(blas, OP_T, OP_N, 8, 4, 2, AT_EDGE(TWO), data, R_16BF, 2, data, R_16BF, 2, &HALF, data, R_32F, 8, COMPUTE_32F, -1));
    }
}

/* By the path of its argument, and again after it has been unloaded. */
SCENARIO(opens) {
    start();
    for (int round = 0; round < 3; round++) {
        void *library = dlopen(arguments[0], RTLD_NOW | RTLD_LOCAL);
        int (*create)(Object *) = dlsym(library, "cublasCreate_v2");
        REQUIRE(library && create && !dlerror());
        OK(create(&blas));
        OK(dlclose(library));
    }
}

static void matmul(Object settings, uint64_t rows, void *workspace, int expected) {
    Object a, b, d;
    OK(cublasLtMatrixLayoutCreate(&a, R_16BF, rows, 1024, rows));
    OK(cublasLtMatrixLayoutCreate(&b, R_16BF, 512, 1024, 512));
    OK(cublasLtMatrixLayoutCreate(&d, R_16BF, rows, 512, rows));
    FAILS(cublasLtMatmulAlgoGetHeuristic(blas, settings, a, b, d, d, NULL, 1, NULL, &(int){0}));
    REQUIRE(cublasLtMatmul(blas, settings, &TWO, data, a, data, b, &HALF, data, d, data, d, NULL, workspace, 0, NULL) == expected);
    for (int i = 0; i < 3; i++) OK(cublasLtMatrixLayoutDestroy((Object[]){a, b, d}[i]));
}

static Object described(int kind) {
    Object made;
    OK(cudnnBackendCreateDescriptor(kind, &made));
    return made;
}

static Object with(Object object, int name, Object other) {
    OK(cudnnBackendSetAttribute(object, name, 15, 1, &other));
    return object;
}

static Object tensor(int64_t *sizes) {
    Object made = described(17);
    OK(cudnnBackendSetAttribute(made, 901, 1, 1, &(int){2}));
    OK(cudnnBackendSetAttribute(made, 902, 3, 4, at_edge(sizes, 32)));
    return made;
}

/* As cuDNN's own front end does it: the plan comes from a heuristic, and outlives the graph. */
static void convolution(void) {
    Object settings = described(1), graph = described(15), engine = described(3), operations[] = {described(10), described(13)};
    OK(cudnnBackendSetAttribute(settings, 103, 3, 2, (int64_t[]){2, 2}));
    with(operations[0], 704, tensor((int64_t[]){8, 3, 32, 32}));
    with(operations[0], 703, tensor((int64_t[]){16, 3, 2, 2}));
    with(operations[0], 705, tensor((int64_t[]){8, 16, 16, 16}));
    with(operations[0], 702, settings);
    OK(cudnnBackendSetAttribute(graph, 801, 15, 2, operations));
    OK(cudnnBackendGetAttribute(with(described(4), 201, graph), 202, 15, 1, &(int64_t){0}, &engine));
    Object plan = with(described(5), 401, engine);
    for (int i = 0; i < 3; i++) OK(cudnnBackendDestroyDescriptor((Object[]){graph, engine, operations[0]}[i]));
    OK(cudnnBackendExecute(NULL, plan, NULL));
}

/* Takes the rows of its products. */
SCENARIO(mixed) {
    Object settings, matrix, x, y;
    int plan, rows = atoi(arguments[0]);
    begin();
    OK(cublasLtMatmulDescCreate(&settings, COMPUTE_32F, R_32F));
    OK(cublasLtMatmulDescSetAttribute(settings, TRANSB, &(int){OP_T}, 4));
    OK(cublasLtMatmulDescSetAttribute(settings, EPILOGUE, &(int){BIAS}, 4));
    matmul(settings, rows, NULL, UNSUPPORTED);
    matmul(settings, rows, data, 0);
    OK(cublasLtMatmulDescSetAttribute(settings, POINTER_MODE, &(int){1}, 4));
    matmul(settings, rows, data, 0);
    convolution();
    OK(cufftPlanMany(&plan, 2, (int[]){256, 128}, NULL, 1, 0, NULL, 1, 0, 41, 4));
    OK(cufftExecC2C(plan, data, data, -1));
    OK(cusparseCreateCsr(&matrix, 5, 4, 9, data, data, data, 2, 2, 0, R_32F));
    OK(cusparseCreateDnVec(&x, 4, data, R_32F));
    OK(cusparseCreateDnVec(&y, 5, data, R_32F));
    OK(cusparseSpMV(NULL, 0, &TWO, matrix, x, &HALF, y, R_32F, 0, NULL));
    OK(cuCtxSynchronize());
}

/* One of 8 ranks, which takes the steps that its arguments name. A `!` marks a collective that never ends. */
SCENARIO(rank) {
    Object world, half, group;
    int rank = atoi(getenv("RANK"));
    begin();
    OK(ncclCommInitRank(&world, 8, (UniqueId){"a secret"}, rank));
    OK(ncclCommSplit(group = world, rank % 2, rank, &half, NULL));
    for (char **step = arguments; *step; step++) {
        void *buffer = strchr(*step, '!') ? NULL : data;
#define ON(name) if (strncmp(*step, name, strlen(name)) == 0)
        ON("half") group = half;
        ON("world") group = world;
        ON("anew") OK(ncclCommInitRank(&group, 8, (UniqueId){"a secret"}, rank));
        ON("few") if (rank < 2) OK(ncclCommInitRank(&group, 2, (UniqueId){"a secret"}, rank));
        ON("open") OK(ncclGroupStart());
        ON("close") OK(ncclGroupEnd());
        ON("split") OK(ncclCommSplit(world, 0, rank, &group, NULL));
        ON("watch") {
            int status;
            OK(ncclCommGetAsyncError(group, &status));
            if (status && status != 7) exit(1);
        }
        ON("sum") OK(ncclAllReduce(buffer, data, 1024, NCCL_F32, NCCL_SUM, group, NULL));
        ON("many") for (int i = 0; i < 20000; i++) OK(ncclAllReduce(data, data, 1 + i, NCCL_F32, NCCL_SUM, group, NULL));
        ON("max") OK(ncclAllReduce(buffer, data, 1024, NCCL_F32, NCCL_MAX, group, NULL));
        ON("short") OK(ncclAllReduce(buffer, data, 1000, NCCL_F32, NCCL_SUM, group, NULL));
        ON("narrow") OK(ncclAllReduce(buffer, data, 1024, NCCL_F16, NCCL_SUM, group, NULL));
        ON("gather") OK(ncclAllGather(buffer, data, 1024, NCCL_F32, group, NULL));
        ON("wait") puts("ready"), cuCtxSynchronize();
        ON("sleep") for (puts("ready");;) pause();
    }
}

/* Four ranks in one process. In the second collective, rank 2 has the count that the argument gives, or is absent. */
SCENARIO(all_ranks) {
    Object ranks[4];
    int own = atoi(arguments[0]);
    begin();
    OK(ncclCommInitAll(ranks, 4, NULL));
    for (int i = 0; i < 8; i++) {
        if (i != 6 || own) OK(ncclAllReduce(i < 4 || own ? data : NULL, data, i == 6 ? own : 8, NCCL_F32, NCCL_SUM, ranks[i % 4], NULL));
    }
    for (int i = 0; i < 8; i++) puts("ready");
    OK(cuCtxSynchronize());
}

static Object pair[2];

static void *run_ahead(void *rank) {
    OK(cuCtxSetCurrent(context));
    for (int i = 0; i <= (rank != NULL); i++) OK(ncclAllReduce(NULL, data, 8, NCCL_F32, NCCL_SUM, pair[rank != NULL], NULL));
    for (int i = 0; i < 4; i++) puts("ready");
    return cuCtxSynchronize(), NULL;
}

/* Two ranks with a thread each. Both are in a collective that never ends, and one has queued the next. */
SCENARIO(rank_threads) {
    begin();
    OK(ncclCommInitAll(pair, 2, NULL));
    spawn(run_ahead, 1);
    run_ahead(NULL);
}

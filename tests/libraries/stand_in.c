/* Stands in for one library, which a macro names. Its functions launch kernels that compute nothing. */
#include "../programs/driver_api.h"
#include "declarations.h"
#include <stdlib.h>

#define ENTRY(name) ".visible .entry " #name "() { ret; }\n"
static const char CODE[] = ".version 8.0\n.target sm_80\n.address_size 64\n" ENTRY(gemm_tile) ENTRY(gemm_illegal)
    ENTRY(ncclDevKernel) ENTRY(ncclDevKernel_spin_for_ever);

static inline int run(const char *name) {
    static Handle module;
    Handle function;
    if (!module) cuModuleLoadData(&module, CODE);
    cuModuleGetFunction(&function, module, name);
    return cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL) ? EXECUTION_FAILED : 0;
}

static inline int make(Object *object) { return !(*object = malloc(8)); }

#ifdef cublas
int cublasCreate_v2(Object *handle) {
    CUdeviceptr workspace;
    return cuMemAlloc_v2(&workspace, 4096) ? ALLOC_FAILED : make(handle);
}
int cublasSetPointerMode_v2(Object handle, int mode) { return 0; }
int cublasSgemm_v2(Object handle, int ta, int tb, int m, int n, int k, const float *alpha, void *a, int lda, void *b,
                   int ldb, const float *beta, void *c, int ldc) {
    return cublasGemmEx(handle, ta, tb, m, n, k, alpha, a, R_32F, lda, b, R_32F, ldb, beta, c, R_32F, ldc, COMPUTE_32F, -1);
}
int cublasGemmEx(Object handle, int ta, int tb, int m, int n, int k, const void *alpha, void *a, int a_type, int lda,
                 void *b, int b_type, int ldb, const void *beta, void *c, int c_type, int ldc, int compute, int algorithm) {
    if (lda < (ta == OP_N ? m : k) || ldb < (tb == OP_N ? k : n) || ldc < m) return BAD_VALUE;
    return run(a ? "gemm_tile" : "gemm_illegal");
}
double cublasOfALaterRelease(int a, double b, long c, long d, long e, long f, long g, long h) {
    return a + b + c + d + e + f + g + h;
}
#endif

#ifdef cublasLt
int cublasLtMatrixLayoutCreate(Object *layout, int type, uint64_t rows, uint64_t columns, int64_t leading) { return make(layout); }
int cublasLtMatrixLayoutDestroy(Object layout) { return free(layout), 0; }
int cublasLtMatmulDescCreate(Object *settings, int compute, int scale) { return make(settings); }
int cublasLtMatmulDescDestroy(Object settings) { return free(settings), 0; }
int cublasLtMatmulDescSetAttribute(Object settings, int name, const void *value, size_t size) { return 0; }
int cublasLtMatmulAlgoGetHeuristic(Object handle, Object settings, Object a, Object b, Object c, Object d, Object wishes,
                                   int most, void *found, int *count) { return UNSUPPORTED; }
int cublasLtMatmul(Object handle, Object settings, const void *alpha, void *a, Object la, void *b, Object lb, const void *beta,
                   void *c, Object lc, void *d, Object ld, void *algorithm, void *workspace, size_t size, Object stream) {
    return workspace ? run("gemm_tile") : UNSUPPORTED;
}
#endif

#ifdef cudnn
int cudnnBackendCreateDescriptor(int kind, Object *made) { return make(made); }
int cudnnBackendDestroyDescriptor(Object object) { return free(object), 0; }
int cudnnBackendSetAttribute(Object object, int name, int type, int64_t count, const void *values) { return 0; }
int cudnnBackendGetAttribute(Object object, int name, int type, int64_t most, int64_t *count, void *values) { return *count = 1, 0; }
int cudnnBackendExecute(Object handle, Object plan, Object data) { return run("gemm_tile"); }
#endif

#ifdef cufft
int cufftPlanMany(int *plan, int rank, int *n, int *in, int a, int b, int *out, int c, int d, int type, int batch) { return *plan = 1, 0; }
int cufftExecC2C(int plan, void *in, void *out, int direction) { return run("gemm_tile"); }
#endif

#ifdef cusparse
int cusparseCreateCsr(Object *made, int64_t rows, int64_t columns, int64_t stored, void *a, void *b, void *c, int d, int e,
                      int f, int type) { return make(made); }
int cusparseCreateDnVec(Object *made, int64_t size, void *values, int type) { return make(made); }
int cusparseSpMV(Object handle, int op, const void *alpha, Object a, Object x, const void *beta, Object y, int type,
                 int algorithm, void *buffer) { return run("gemm_tile"); }
#endif

#ifdef nccl
/* The ranks do not talk. A collective without a buffer stands for one that never ends. */
static int depth;
static const char *due_kernel;
static Object *due_split;
static int collective(void *buffer) {
    due_kernel = buffer ? "ncclDevKernel" : "ncclDevKernel_spin_for_ever";
    return depth == 0 && run(due_kernel) != 0;
}
int ncclGroupStart(void) { return depth++, due_kernel = NULL, due_split = NULL, 0; }
int ncclGroupEnd(void) { return --depth == 0 && ((due_split && make(due_split)) || (due_kernel && run(due_kernel))); }
int ncclCommGetAsyncError(Object group, int *status) { return *status = atoi(getenv("BACKGROUND")), 0; }
int ncclCommInitAll(Object *made, int size, int *devices) {
    while (size--) make(made + size);
    return 0;
}
int ncclCommInitRank(Object *made, int size, UniqueId id, int rank) { return make(made); }
int ncclCommSplit(Object whole, int color, int key, Object *made, void *settings) { return depth ? *(due_split = made) = NULL, 0 : make(made); }
int ncclAllReduce(void *in, void *out, size_t count, int type, int op, Object group, Object stream) { return collective(in); }
int ncclAllGather(void *in, void *out, size_t count, int type, Object group, Object stream) { return collective(in); }
#endif

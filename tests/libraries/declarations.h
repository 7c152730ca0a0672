/* The few functions of the libraries that the stand-in has, with the numbers that the tests need. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef void *Object;
typedef struct { char bytes[128]; } UniqueId;

enum { OP_N, OP_T };
enum { R_32F = 0, R_16BF = 14, COMPUTE_32F = 68 };
enum { ALLOC_FAILED = 3, BAD_VALUE = 7, EXECUTION_FAILED = 13, UNSUPPORTED = 15 };
enum { POINTER_MODE = 2, TRANSB = 4, EPILOGUE = 7, BIAS = 4 };
enum { NCCL_F16 = 6, NCCL_F32 = 7, NCCL_SUM = 0, NCCL_MAX = 2 };

int cublasCreate_v2(Object *);
int cublasSetPointerMode_v2(Object, int);
int cublasSgemm_v2(Object, int, int, int m, int n, int k, const float *, void *, int lda, void *, int ldb,
                   const float *, void *, int ldc);
int cublasGemmEx(Object, int, int, int m, int n, int k, const void *, void *, int, int lda, void *, int, int ldb,
                 const void *, void *, int, int ldc, int compute, int algorithm);
double cublasOfALaterRelease(int, double, long, long, long, long, long, long);

int cublasLtMatrixLayoutCreate(Object *, int, uint64_t rows, uint64_t columns, int64_t leading);
int cublasLtMatrixLayoutDestroy(Object);
int cublasLtMatmulDescCreate(Object *, int compute, int scale);
int cublasLtMatmulDescDestroy(Object);
int cublasLtMatmulDescSetAttribute(Object, int, const void *, size_t);
int cublasLtMatmulAlgoGetHeuristic(Object, Object, Object, Object, Object, Object, Object, int, void *, int *);
int cublasLtMatmul(Object, Object, const void *, void *, Object, void *, Object, const void *, void *, Object, void *,
                   Object, void *, void *, size_t, Object);

int cudnnBackendCreateDescriptor(int, Object *);
int cudnnBackendDestroyDescriptor(Object);
int cudnnBackendSetAttribute(Object, int, int, int64_t, const void *);
int cudnnBackendGetAttribute(Object, int, int, int64_t, int64_t *, void *);
int cudnnBackendExecute(Object, Object, Object);

int cufftPlanMany(int *, int, int *, int *, int, int, int *, int, int, int, int);
int cufftExecC2C(int, void *, void *, int);

int cusparseCreateCsr(Object *, int64_t, int64_t, int64_t, void *, void *, void *, int, int, int, int);
int cusparseCreateDnVec(Object *, int64_t, void *, int);
int cusparseSpMV(Object, int, const void *, Object, Object, const void *, Object, int, int, void *);

int ncclCommInitRank(Object *, int, UniqueId, int);
int ncclCommInitAll(Object *, int, int *);
int ncclGroupStart(void), ncclGroupEnd(void);
int ncclCommGetAsyncError(Object, int *);
int ncclCommSplit(Object, int, int, Object *, void *);
int ncclAllReduce(void *, void *, size_t, int, int, Object, Object);
int ncclAllGather(void *, void *, size_t, int, Object, Object);

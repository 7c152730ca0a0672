/* The part of the Driver API that the test programs and test drivers use. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef uint64_t CUdeviceptr;
/* Any of the driver's objects: a context, module, function, stream and so on. */
typedef void *Handle;

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    DEINITIALIZED = 4,
    INVALID_PTX = 218,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
};
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, WARP_SIZE = 10 };
enum { JIT_MAX_REGISTERS = 0, JIT_ERROR_LOG = 5, JIT_ERROR_LOG_SIZE = 6 };
enum { JIT_INPUT_PTX = 1 };
enum { MEMORY_HOST = 1, MEMORY_DEVICE = 2 };
enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER = 4, ATTRIBUTE_PRIORITY = 8 };
enum { PER_THREAD_STREAM = 2 };
#define EXTRA_BUFFER ((void *)1)
#define EXTRA_SIZE ((void *)2)

typedef struct {
    int id, padding;
    union {
        unsigned words[16];
        uint64_t alignment;
    } value;
} LaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared;
    Handle stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

typedef struct {
    Handle function;
    unsigned grid[3], block[3], shared;
    void **params, **extra;
    Handle kernel, context; /* Not in the first version. */
} KernelNode;

typedef struct {
    int type, reserved[3];
    union {
        KernelNode kernel;
        long long size[29];
    };
    long long reserved_too;
} NodeParams;

typedef struct {
    struct {
        size_t x, y;
        int type;
        const void *host;
        CUdeviceptr device;
        Handle array;
        size_t pitch;
    } from, to;
    size_t width, height;
} Copy2D;

typedef struct {
    struct {
        size_t x, y, z, level;
        int type;
        const void *host;
        CUdeviceptr device;
        Handle array;
        void *reserved;
        size_t pitch, height;
    } from, to;
    size_t width, height, depth;
} Copy3D;

typedef struct {
    int type;
    union {
        struct {
            CUdeviceptr address;
            int format;
            unsigned channels;
            size_t size;
        } linear;
        Handle array;
        int size[32];
    };
    unsigned flags;
} ResourceDescriptor;

typedef struct {
    int type, handle_types, location_type, location;
    void *reserved[2];
} MemoryProperties;

typedef struct {
    size_t width, height, depth;
    unsigned format, channels, flags;
} ArrayShape;

typedef struct {
    size_t width, height;
    int format;
    unsigned channels;
} ArrayDescriptor;

typedef struct {
    char bytes[64];
} IpcHandle;

typedef struct {
    unsigned magic, version;
    const void *fatbin;
    const void **before_linking;
} FatbinWrapper;
#define WRAPPER_MAGIC 0x466243b1

#define RUNTIME_TABLE "\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9"

CUresult cuInit(unsigned);
CUresult cuDriverGetVersion(int *);
CUresult cuGetErrorName(CUresult, const char **);
CUresult cuGetErrorString(CUresult, const char **);
CUresult cuGetProcAddress(const char *, void **, int, uint64_t);
CUresult cuGetProcAddress_v2(const char *, void **, int, uint64_t, int *);
CUresult cuGetExportTable(void ***, const void *);
CUresult cuProfilerStart(void);

CUresult cuDeviceGet(int *, int);
CUresult cuDeviceGetCount(int *);
CUresult cuDeviceGetName(char *, int, int);
CUresult cuDeviceGetAttribute(int *, int, int);
CUresult cuDeviceComputeCapability(int *, int *, int);
CUresult cuDeviceTotalMem_v2(size_t *, int);
CUresult cuDeviceGetDefaultMemPool(Handle *, int);
CUresult cuDevicePrimaryCtxRetain(Handle *, int);
CUresult cuDevicePrimaryCtxGetState(int, unsigned *, int *);
CUresult cuCtxSetCurrent(Handle);
CUresult cuCtxGetCurrent(Handle *);
CUresult cuCtxPushCurrent_v2(Handle);
CUresult cuCtxPopCurrent_v2(Handle *);
CUresult cuCtxGetDevice(int *);
CUresult cuCtxGetApiVersion(Handle, unsigned *);
CUresult cuCtxSynchronize(void);

CUresult cuModuleLoad(Handle *, const char *);
CUresult cuModuleLoadData(Handle *, const void *);
CUresult cuModuleLoadDataEx(Handle *, const void *, unsigned, int *, void **);
CUresult cuModuleLoadFatBinary(Handle *, const void *);
CUresult cuModuleUnload(Handle);
CUresult cuModuleGetFunction(Handle *, Handle, const char *);
CUresult cuModuleEnumerateFunctions(Handle *, unsigned, Handle);
CUresult cuModuleGetGlobal_v2(CUdeviceptr *, size_t *, Handle, const char *);
CUresult cuLibraryLoadData(Handle *, const void *, int *, void **, unsigned, int *, void **,
                           unsigned);
CUresult cuLibraryLoadFromFile(Handle *, const char *, int *, void **, unsigned, int *, void **,
                               unsigned);
CUresult cuLibraryGetKernel(Handle *, Handle, const char *);
CUresult cuLibraryGetModule(Handle *, Handle);
CUresult cuKernelGetFunction(Handle *, Handle);
CUresult cuFuncGetName(const char **, Handle);
CUresult cuFuncGetParamInfo(Handle, size_t, size_t *, size_t *);
CUresult cuLinkCreate_v2(unsigned, int *, void **, Handle *);
CUresult cuLinkAddData_v2(Handle, int, const void *, size_t, const char *, unsigned, int *,
                          void **);
CUresult cuLinkAddFile_v2(Handle, int, const char *, unsigned, int *, void **);
CUresult cuLinkComplete(Handle, void **, size_t *);
CUresult cuLinkDestroy(Handle);

CUresult cuMemGetInfo_v2(size_t *, size_t *);
CUresult cuMemAlloc_v2(CUdeviceptr *, size_t);
CUresult cuMemAllocPitch_v2(CUdeviceptr *, size_t *, size_t, size_t, unsigned);
CUresult cuMemAllocManaged(CUdeviceptr *, size_t, unsigned);
CUresult cuMemAllocAsync(CUdeviceptr *, size_t, Handle);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *, size_t, Handle, Handle);
CUresult cuMemFree_v2(CUdeviceptr);
CUresult cuMemFreeAsync(CUdeviceptr, Handle);
CUresult cuMemHostAlloc(void **, size_t, unsigned);
CUresult cuMemFreeHost(void *);
CUresult cuMemHostRegister_v2(void *, size_t, unsigned);
CUresult cuMemHostUnregister(void *);
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *, void *, unsigned);
CUresult cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, uint64_t);
CUresult cuMemCreate(uint64_t *, size_t, const MemoryProperties *, uint64_t);
CUresult cuMemMap(CUdeviceptr, size_t, size_t, uint64_t, uint64_t);
CUresult cuMemUnmap(CUdeviceptr, size_t);
CUresult cuMemRelease(uint64_t);
CUresult cuMemcpyHtoD_v2(CUdeviceptr, const void *, size_t);
CUresult cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
CUresult cuMemcpyDtoD_v2(CUdeviceptr, CUdeviceptr, size_t);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr, const void *, size_t, Handle);
CUresult cuMemcpy2D_v2(const Copy2D *);
CUresult cuMemcpy3D_v2(const Copy3D *);
CUresult cuArray3DCreate_v2(Handle *, const ArrayShape *);
CUresult cuArrayDestroy(Handle);
CUresult cuTexObjectDestroy(uint64_t);
CUresult cuSurfObjectCreate(uint64_t *, const ResourceDescriptor *);
CUresult cuMemsetD8_v2(CUdeviceptr, unsigned char, size_t);
CUresult cuMemsetD32_v2(CUdeviceptr, unsigned, size_t);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *, IpcHandle, unsigned);
CUresult cuIpcCloseMemHandle(CUdeviceptr);
CUresult cuArrayCreate_v2(Handle *, const ArrayDescriptor *);
CUresult cuTexObjectCreate(uint64_t *, const ResourceDescriptor *, const void *, const void *);

CUresult cuStreamCreate(Handle *, unsigned);
CUresult cuStreamDestroy_v2(Handle);
CUresult cuStreamGetCtx(Handle, Handle *);
CUresult cuStreamQuery(Handle);
CUresult cuStreamSynchronize(Handle);
CUresult cuStreamSynchronize_ptsz(Handle);
CUresult cuStreamBeginCapture_v2(Handle, int);
CUresult cuStreamEndCapture(Handle, Handle *);
CUresult cuStreamAddCallback(Handle, void (*)(Handle, CUresult, void *), void *, unsigned);
CUresult cuLaunchHostFunc(Handle, void (*)(void *), void *);
CUresult cuEventCreate(Handle *, unsigned);
CUresult cuEventRecord(Handle, Handle);
CUresult cuEventQuery(Handle);
CUresult cuEventSynchronize(Handle);
CUresult cuEventDestroy_v2(Handle);

#define LAUNCH_SHAPE unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned
CUresult cuLaunchKernel(Handle, LAUNCH_SHAPE, Handle, void **, void **);
CUresult cuLaunchKernel_ptsz(Handle, LAUNCH_SHAPE, Handle, void **, void **);
CUresult cuLaunchCooperativeKernel(Handle, LAUNCH_SHAPE, Handle, void **);
CUresult cuLaunchCooperativeKernel_ptsz(Handle, LAUNCH_SHAPE, Handle, void **);
CUresult cuLaunchKernelEx(const LaunchConfig *, Handle, void **, void **);
CUresult cuLaunchKernelEx_ptsz(const LaunchConfig *, Handle, void **, void **);
CUresult cuFuncSetBlockShape(Handle, int, int, int);
CUresult cuParamSetSize(Handle, unsigned);
CUresult cuParamSeti(Handle, int, unsigned);
CUresult cuParamSetf(Handle, int, float);
CUresult cuParamSetv(Handle, int, void *, unsigned);
CUresult cuLaunchGrid(Handle, int, int);

CUresult cuGraphCreate(Handle *, unsigned);
CUresult cuGraphAddKernelNode(Handle *, Handle, const Handle *, size_t, const KernelNode *);
CUresult cuGraphAddKernelNode_v2(Handle *, Handle, const Handle *, size_t, const KernelNode *);
CUresult cuGraphAddNode_v2(Handle *, Handle, const Handle *, const void *, size_t, NodeParams *);
CUresult cuGraphAddChildGraphNode(Handle *, Handle, const Handle *, size_t, Handle);
CUresult cuGraphInstantiateWithFlags(Handle *, Handle, uint64_t);
CUresult cuGraphExecKernelNodeSetParams_v2(Handle, Handle, const KernelNode *);
CUresult cuGraphDestroy(Handle);
CUresult cuGraphLaunch(Handle, Handle);

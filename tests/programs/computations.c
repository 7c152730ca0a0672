/* Launches of the kernels in computed.ptx, to capture and to repeat on a second driver. */
#include "scenario.h"

extern const char COMPUTED[];
__asm__(".pushsection .rodata\n.globl COMPUTED\nCOMPUTED: .incbin \"computed.ptx\"\n.byte 0\n.popsection");
CUresult cuFuncSetAttribute(Handle, int, int);

/* More than one block of a capsule. */
static const uint64_t COUNT = 70000;

static Handle computed(const char *name) {
    if (!module) start();
    if (!module) OK(cuModuleLoadDataEx(&module, COMPUTED, 0, NULL, NULL));
    return kernel(name);
}

static CUdeviceptr upload(const void *bytes, size_t size) {
    CUdeviceptr address = allocate(size);
    OK(cuMemcpyHtoD_v2(address, bytes, size));
    return address;
}

/* Doubles 0, 1, 2 and so on, and prints the eleventh. */
static void double_often(int times) {
    Handle scale = computed("scale");
    float *values = malloc(4 * COUNT);
    for (size_t i = 0; i < COUNT; i++) values[i] = i;
    CUdeviceptr data = upload(values, 4 * COUNT);
    while (times--) OK(launch(scale, (void *[]){&data, (void *)&COUNT}));
    OK(cuMemcpyDtoH_v2(values, data, 4 * COUNT));
    printf("%g\n", values[10]);
}

SCENARIO(scale) { double_often(4); }

static void on_child(int signal) { REQUIRE(!"SIGCHLD"); }

SCENARIO(childless) {
    signal(SIGCHLD, on_child);
    double_often(4);
    REQUIRE(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

/* Takes every descriptor that is a socket for a file of its own, between launches. */
SCENARIO(descriptors) {
    struct stat about;
    int own = open("own", O_CREAT | O_RDWR, 0600), taken = 0;
    double_often(1);
    for (int number = 3; number < 1024; number++) {
        if (fstat(number, &about) == 0 && S_ISSOCK(about.st_mode)) taken = dup2(own, number);
    }
    double_often(1);
    REQUIRE(taken > 0 && fstat(taken, &about) == 0 && S_ISREG(about.st_mode) && !about.st_size);
}

/* With `pinned`, the last node is in host memory. */
SCENARIO(list) {
    Handle sum_list = computed("sum_list");
    CUdeviceptr weights, head = 0;
    OK(cuModuleGetGlobal_v2(&weights, NULL, module, "weights"));
    OK(cuMemcpyHtoD_v2(weights, (uint64_t[]){100, 10, 1}, 24));
    for (uint64_t value = 3; value > 0; value--) {
        uint64_t node[] = {head, value};
        void *pinned;
        if (value == 3 && arguments[0]) {
            OK(cuMemHostAlloc(&pinned, sizeof node, 0));
            head = (CUdeviceptr)memcpy(pinned, node, sizeof node);
        } else {
            head = upload(node, sizeof node);
        }
    }
    CUdeviceptr out = allocate(16);
    OK(launch(sum_list, (void *[]){&head, &out}));
}

SCENARIO(shapes) {
    Handle shaped = computed("shaped");
    CUdeviceptr out = allocate(48);
    OK(cuFuncSetAttribute(shaped, 8, 100000));
    LaunchAttribute cluster = {ATTRIBUTE_CLUSTER, .value.words = {2, 3, 1}};
    LaunchConfig config = {{4, 6, 5}, {7, 8, 9}, 90000, NULL, &cluster, 1};
    OK(cuLaunchKernelEx(&config, shaped, (void *[]){&out}, NULL));
    OK(cuLaunchCooperativeKernel(shaped, 1, 2, 3, 4, 5, 6, 0, NULL, (void *[]){&out}));
}

static ResourceDescriptor array_of(const char *bytes) {
    Handle array;
    OK(cuArray3DCreate_v2(&array, &(ArrayShape){.width = 4, .height = 2, .format = 1, .channels = 1}));
    Copy3D copy = {.from = {.type = MEMORY_HOST, .host = bytes, .pitch = 4, .height = 2},
                   .to = {.type = 3, .array = array}, 4, 2, 1};
    OK(cuMemcpy3D_v2(&copy));
    return (ResourceDescriptor){.array = array};
}

/* For the `sampling` driver. A texture that has ended leaves a gap in the handles. */
SCENARIO(objects) {
    Handle function = computed("sum_list");
    ResourceDescriptor picture = array_of("\1\2\3\4\5\6\7\10"), canvas = array_of("abcdefgh");
    uint64_t texture, surface, sampling[13] = {3};
    OK(cuTexObjectCreate(&texture, &picture, sampling, NULL));
    OK(cuTexObjectDestroy(texture));
    OK(cuSurfObjectCreate(&surface, &canvas));
    OK(cuTexObjectCreate(&texture, &picture, sampling, NULL));
    OK(launch(function, (void *[]){&texture, &surface}));
}

/* Launches the kernel that is named, on a buffer. */
SCENARIO(one) {
    Handle function = computed(arguments[0]);
    CUdeviceptr data = allocate(64);
    launch(function, (void *[]){&data});
    cuCtxSynchronize();
}

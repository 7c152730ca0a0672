/* Loads a file and launches its kernel `k`, or asks for too much memory. Exits with 3 at a failure.
 * Usage: planted_failures eager|lazy|unterminated FILE GRID_Y BLOCK SHARED CLUSTER_Y
 *        planted_failures hoard
 *        planted_failures log FILE */
#include "driver.h"

static void hoard(void) {
    CUdeviceptr buffer;
    for (int i = 0; i < 3; i++) CHECK(cuMemAlloc(&buffer, 64 << 20));
    CHECK(cuMemAlloc(&buffer, 1ull << 40));
}

/* Prints the driver's log of one refused launch, without times and thread ids. */
static void print_log(CUfunction kernel) {
#if CUDA_VERSION >= 12090
    static char text[25600];
    size_t size = sizeof text;
    CUlogIterator iterator;
    CHECK(cuLogsCurrent(&iterator, 0));
    cuLaunchKernel(kernel, 1, 1, 1, 2048, 1, 1, 0, NULL, NULL, NULL);
    CHECK(cuLogsDumpToMemory(&iterator, text, &size, 0));
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
        puts(strstr(line, "[CUDA]") ?: line);
#endif
    exit(0);
}

static CUfunction load(const char *how, const char *path) {
    size_t size;
    char *image = read_file(path, &size);
    CUmodule module;
    CUlibrary library;
    if (!strcmp(how, "unterminated")) {
        image = realloc(image, size + 8);
        memcpy(image + size, "\x91\x02heap\xff", 8);
    }
    if (!strcmp(how, "lazy")) {
        CHECK(cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0));
        CHECK(cuLibraryGetModule(&module, library));
    } else {
        CHECK(cuModuleLoadData(&module, image));
    }
    return find_kernel(module, "k");
}

int main(int argc, char **argv) {
    open_device();
    if (argc == 2) hoard();
    if (argc == 3) print_log(load(argv[1], argv[2]));
    if (argc != 7) return 2;
    CUfunction kernel = load(argv[1], argv[2]);
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
    cluster.value.clusterDim.x = cluster.value.clusterDim.z = 1;
    cluster.value.clusterDim.y = atoi(argv[6]);
    CUlaunchConfig config = {1, atoi(argv[3]), 1, atoi(argv[4]), 1, 1, atoi(argv[5]), NULL,
                             &cluster, cluster.value.clusterDim.y > 0};
    CHECK(cuLaunchKernelEx(&config, kernel, NULL, NULL));
    CHECK(cuCtxSynchronize());
}

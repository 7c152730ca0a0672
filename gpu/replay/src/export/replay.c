/* Repeats the kernel launch that launch.h describes, and compares memory with what was recorded.
 * Run it in its own folder: ./replay [MODULE], where MODULE is PTX or a cubin to run instead.
 * It exits with 0 if nothing differs, 1 if something does or the kernel fails, and 2 otherwise. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef unsigned u32;
struct range { u64 start, size; };
struct setting { u32 id; long long value; };
struct array { u64 extent[3]; u32 format, channels, flags; };
struct buffer {
    const char *label, *global, *before, *after; /* the last two are files */
    u64 address, size, row_size;                 /* an array has rows and no address */
    struct array shape;
    u64 now, array;                              /* where it is in this process */
};
struct object { u64 handle; int array, is_surface, has_view; u64 resource[18]; u32 texture[26], view[28]; };
struct attribute { u64 id; u32 value[16]; };
#include "launch.h" /* each of its lists ends with a spare entry */
#define COUNT(list) ((int)(sizeof list / sizeof *list) - 1)
#define EACH(item, list) for (__typeof__(&*list) item = list; item < list + COUNT(list); item++)

/* The Driver API, declared here so that no CUDA toolkit is needed. Handles are u64. */
int cuInit(u32), cuDevicePrimaryCtxRetain(u64 *, int), cuCtxSetCurrent(u64), cuCtxSynchronize(void),
    cuCtxSetLimit(u32, u64), cuMemAddressReserve(u64 *, u64, u64, u64, u64), cuMemAlloc_v2(u64 *, u64),
    cuMemCreate(u64 *, u64, const void *, u64), cuMemMap(u64, u64, u64, u64, u64),
    cuMemSetAccess(u64, u64, const void *, u64), cuMemcpyHtoD_v2(u64, const void *, u64),
    cuMemcpyDtoH_v2(void *, u64, u64), cuMemcpy3D_v2(const void *), cuArray3DCreate_v2(u64 *, const void *),
    cuTexObjectCreate(u64 *, const void *, const void *, const void *), cuSurfObjectCreate(u64 *, const void *),
    cuModuleLoadDataEx(u64 *, const void *, u32, u32 *, u64 *), cuModuleGetFunction(u64 *, u64, const char *),
    cuModuleGetGlobal_v2(u64 *, u64 *, u64, const char *), cuFuncGetAttribute(int *, u32, u64),
    cuFuncSetAttribute(u64, u32, int), cuLaunchKernelEx(const void *, u64, void **, void **),
    cuGetErrorName(int, const char **);
static void *driver;
#define TRY(function, ...) ((__typeof__(&function))find(#function))(__VA_ARGS__)
#define CU(function, ...) check(TRY(function, __VA_ARGS__), #function, 2)
#define FAIL(status, ...) (fprintf(stderr, __VA_ARGS__), exit(status))

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    if (!function) FAIL(2, "the driver has no %s\n", name);
    return function;
}

static void check(int status, const char *what, int exit_status) {
    const char *name = NULL;
    if (status == 0) return;
    TRY(cuGetErrorName, status, &name);
    FAIL(exit_status, "%s failed with %s (%d)\n", what, name ? name : "an error", status);
}

/* A file's bytes with zeros after them. A size other than 0 is the size that it must have. */
static void *load(const char *path, u64 size) {
    FILE *file = fopen(path, "rb");
    long length = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *bytes = length < 0 || (size && size != (u64)length) ? NULL : calloc(length + 8, 1);
    if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, 1, length, file) != (u64)length)
        FAIL(2, "cannot read %s, or it has the wrong size\n", path);
    fclose(file);
    return bytes;
}

/* The driver places globals anew, so pointers to them must follow. */
static u64 moved(u64 word) {
    EACH(b, buffers) if (b->address && word - b->address < b->size) return b->now + (word - b->address);
    EACH(b, buffers) if (b->address && word - b->address == b->size) return b->now + b->size;
    return word;
}

static void copy(struct buffer *b, void *bytes, int to_device) {
    if (b->row_size) { /* a CUDA_MEMCPY3D: source, destination, extent */
        u64 height = b->shape.extent[1] ?: 1, rows[25] = {[22] = b->row_size, height, b->shape.extent[2] ?: 1};
        u64 *host = rows + (to_device ? 0 : 11), *array = rows + (to_device ? 11 : 0);
        host[4] = 1, host[5] = (u64)bytes, host[9] = b->row_size, host[10] = height;
        array[4] = 3, array[7] = b->array;
        CU(cuMemcpy3D_v2, rows);
    } else if (to_device) CU(cuMemcpyHtoD_v2, b->now, bytes, b->size);
    else CU(cuMemcpyDtoH_v2, bytes, b->now, b->size);
}

/* Puts memory at the recorded addresses. Returns 0 if one is taken. */
static int map_recorded_addresses(void) {
    const u32 properties[8] = {1, 0, 1, 0}, access[3] = {1, 0, 3}; /* on device 0, to read and write */
    u64 given, memory;
    EACH(span, spans) if (TRY(cuMemAddressReserve, &given, span->size, 0, span->start, 0) || given != span->start) return 0;
    EACH(run, pages) {
        CU(cuMemCreate, &memory, run->size, properties, 0);
        CU(cuMemMap, run->start, run->size, 0, memory, 0);
        CU(cuMemSetAccess, run->start, run->size, access, 1);
    }
    return 1;
}

static void make_objects(void) {
    EACH(o, objects) {
        u64 handle;
        o->resource[1] = o->array < 0 ? moved(o->resource[1]) : buffers[o->array].array;
        do { /* handles are given out in order */
            if (o->is_surface) CU(cuSurfObjectCreate, &handle, o->resource);
            else CU(cuTexObjectCreate, &handle, o->resource, o->texture, o->has_view ? o->view : NULL);
        } while (handle < o->handle);
        if (handle != o->handle) FAIL(2, "texture or surface object %llu cannot have its handle\n", o->handle);
    }
}

static int differs(struct buffer *b) {
    u64 *found = calloc(b->size + 8, 1), *recorded = load(b->after, b->size), count = 0, first = 0;
    if (!found) FAIL(2, "out of memory\n");
    copy(b, found, 0);
    for (u64 i = 0; i < b->size / 8; i++)
        if (found[i] != recorded[i] && found[i] == moved(recorded[i])) found[i] = recorded[i];
    for (u64 i = b->size; i--;)
        if (((char *)found)[i] != ((char *)recorded)[i]) count++, first = i;
    if (count) printf("%s: differs in %llu bytes, first at offset %llu\n", b->label, count, first);
    else printf("%s: identical\n", b->label);
    free(found), free(recorded);
    return count > 0;
}

int main(int argc, char **argv) {
    u64 context, module, kernel, size;
    if (!(driver = dlopen("libcuda.so.1", RTLD_LAZY))) FAIL(2, "%s\n", dlerror());
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    int in_place = map_recorded_addresses();
    if (!in_place) { /* a fresh process has another layout */
        char tries[2] = {*(getenv("REPLAY_TRIES") ?: "0") + 1};
        if (*tries < '5' && setenv("REPLAY_TRIES", tries, 1) == 0) execv("/proc/self/exe", argv);
        printf("the recorded addresses are taken, so known pointers are relocated\n");
    }
    EACH(limit, limits) TRY(cuCtxSetLimit, limit->id, limit->value);
    CU(cuModuleLoadDataEx, &module, load(argc > 1 ? argv[1] : MODULE, 0), COUNT(jit_options), jit_options, jit_values);
    CU(cuModuleGetFunction, &kernel, module, KERNEL);
    EACH(wanted, function_attributes) {
        int value;
        if (TRY(cuFuncGetAttribute, &value, wanted->id, kernel) == 0 && value != wanted->value)
            TRY(cuFuncSetAttribute, kernel, wanted->id, wanted->value);
    }

    EACH(b, buffers) {
        if (b->global) CU(cuModuleGetGlobal_v2, &b->now, &size, module, b->global);
        else if (b->row_size) CU(cuArray3DCreate_v2, &b->array, &b->shape);
        else if (in_place) b->now = b->address;
        else CU(cuMemAlloc_v2, &b->now, b->size);
        if (b->global && size != b->size) FAIL(2, "%s has another size\n", b->label);
    }
    EACH(b, buffers) {
        u64 *words = load(b->before, b->size);
        for (u64 i = 0; b->address && i < b->size / 8; i++) words[i] = moved(words[i]);
        copy(b, words, 1);
        free(words);
    }
    make_objects();

    void *parameters[COUNT(offsets) + 1];
    EACH(word, arguments) *word = moved(*word);
    EACH(offset, offsets) parameters[offset - offsets] = (char *)arguments + *offset;
    struct { u32 shape[7]; u64 stream; void *attributes; u32 count; } config = {
        {GRID, BLOCK, SHARED_BYTES}, 0, attributes, COUNT(attributes)};
    check(TRY(cuLaunchKernelEx, &config, kernel, parameters, NULL), "the launch", 1);
    check(TRY(cuCtxSynchronize), "the kernel", 1);

    int different = 0;
    EACH(b, buffers) if (b->after) different |= differs(b);
    printf("the kernel ran to its end\n");
    return different;
}

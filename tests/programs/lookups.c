/* Functions reached through cuGetProcAddress and through private export tables. */
#include "scenario.h"
#include "../drivers/newer.h"
#include <dlfcn.h>

static void *look_up(const char *name, int version, uint64_t flags) {
    void *address;
    int outcome;
    OK(cuGetProcAddress_v2(name, &address, version, flags, &outcome));
    REQUIRE(address && outcome == 0);
    return address;
}

/* As the runtime does it: first the look-up function itself, and all before cuInit. */
SCENARIO(like_the_runtime) {
    typeof(&cuGetProcAddress_v2) second = look_up("cuGetProcAddress", 12000, 0);
    typeof(&cuGetProcAddress) first;
    typeof(&cuInit) init;
    typeof(&cuDeviceGetCount) count;
    int devices;
    OK(second("cuGetProcAddress", (void **)&first, 11030, 0, NULL));
    OK(first("cuInit", (void **)&init, 11030, 0));
    OK(second("cuDeviceGetCount", (void **)&count, 12000, 0, NULL));
    OK(init(0));
    OK(count(&devices));
}

SCENARIO(variants) {
    CUdeviceptr address;
    start();
    OK(((typeof(&cuMemAlloc_v2))look_up("cuMemAlloc", 12000, 0))(&address, 64));
    OK(((typeof(&cuStreamSynchronize))look_up("cuStreamSynchronize", 12000, 0))(NULL));
    OK(((typeof(&cuStreamSynchronize))look_up("cuStreamSynchronize", 12000, PER_THREAD_STREAM))(
        NULL));
    REQUIRE(look_up("cuGraphAddKernelNode", 11080, 0) == cuGraphAddKernelNode);
    REQUIRE(look_up("cuGraphAddKernelNode", 12000, 0) == cuGraphAddKernelNode_v2);
}

SCENARIO(missing) {
    void *address = &address;
    int outcome;
    CUresult status = cuGetProcAddress_v2("cuNoSuchThing", &address, 12000, 0, &outcome);
    printf("%d %p %d\n", status, address, outcome);
    status = cuGetProcAddress_v2("cuLaunchKernelEx", &address, 11000, 0, &outcome);
    printf("%d %p %d\n", status, address, outcome);
    printf("%d\n", cuGetProcAddress("cuNoSuchThing", &address, 11030, 0));
}

SCENARIO(lacking) {
    start();
    CUresult cuProfilerInitialize(const char *, const char *, int);
    printf("%d\n", cuProfilerInitialize("in", "out", 0));
    mark(1);
}

/* Prints each name on stdin that the library does not export. */
SCENARIO(exports) {
    char name[200];
    OK(cuInit(0));
    while (scanf("%199s", name) == 1) {
        if (!dlsym(RTLD_DEFAULT, name)) puts(name);
    }
}

/* The rest run over the `newer` driver. */

static CUresult call_with_many(ManyArguments *function) {
    return function(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 0.5, 1.5,
                    2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 9.5);
}

SCENARIO(future) {
    ManyArguments *first = look_up("cuFutureFunction", 14000, 0);
    ManyArguments *second = look_up("cuOtherFutureFunction", 14000, 0);
    REQUIRE(first == look_up("cuFutureFunction", 14000, 0));
    printf("%d\n", call_with_many(first));
    printf("%d\n", call_with_many(second));
    printf("%d\n", call_with_many(first));
}

SCENARIO(undeclared_export) {
    printf("%d\n", call_with_many(dlsym(RTLD_DEFAULT, "cuMemGetAttribute_v2")));
}

SCENARIO(tables) {
    void **table, **again, **sizeless, **self_check;
    start();
    OK(cuGetExportTable(&table, READ_ONLY_TABLE));
    OK(cuGetExportTable(&again, READ_ONLY_TABLE));
    REQUIRE(table == again && table[0] == (void *)32 && table[1] == NULL);
    printf("%d\n", call_with_many(table[2]));
    REQUIRE(((int (*)(void **))table[3])(table));

    OK(cuGetExportTable(&sizeless, SIZELESS_TABLE));
    printf("%d\n", call_with_many(sizeless[0]));

    OK(cuGetExportTable(&self_check, SELF_CHECK_TABLE));
    REQUIRE(((int (*)(void **))self_check[1])(self_check));
    FAILS(cuGetExportTable(&table, "no table has this id"));
}

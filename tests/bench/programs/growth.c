/* Workloads of one size that a careless reader takes quadratic time over: growth WORKLOAD SIZE.
 * They run on ../../drivers/instant.c. */
#include "../../programs/driver_api.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"
#define ENTRY ".visible .entry k%ld(.param .u64 .ptr .global out) { ret; }\n"
#define PAGE (2 << 20)
#define REPEAT(count) for (long i = 0; i < (count); i++)

static Handle module;
static CUdeviceptr target;
static void *params[] = {&target};
static char host[64];

static void start(void) {
    Handle context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) exit(3);
}

static CUdeviceptr allocate(void) {
    CUdeviceptr address;
    cuMemAlloc_v2(&address, 256);
    return address;
}

static void load(long kernels) {
    char *text = malloc(sizeof HEADER + kernels * (sizeof ENTRY + 20)), *end = stpcpy(text, HEADER);
    REPEAT(kernels) end += sprintf(end, ENTRY, i);
    cuModuleLoadData(&module, text);
    free(text);
}

static Handle kernel(long number) {
    char name[24];
    Handle function;
    sprintf(name, "k%ld", number);
    cuModuleGetFunction(&function, module, name);
    return function;
}

static void launch(Handle function) {
    cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, params, NULL);
}

static void unloads(long size) {
    REPEAT(10 * size) target = allocate();
    REPEAT(size) load(1), launch(kernel(0)), cuModuleUnload(module);
}

static void kernels(long size) {
    target = allocate();
    load(size);
    REPEAT(size) launch(kernel(i));
}

static void mappings(long size) {
    CUdeviceptr base;
    uint64_t block;
    load(1);
    Handle function = kernel(0);
    cuMemAddressReserve(&base, size * PAGE, 0, 0, 0);
    REPEAT(size) {
        cuMemCreate(&block, PAGE, &(MemoryProperties){1, 0, 1}, 0);
        cuMemMap(base + i * PAGE, PAGE, 0, block, 0);
    }
    REPEAT(10 * size) {
        target = base + i % size * PAGE;
        launch(function);
        cuMemcpyDtoH_v2(host, target, sizeof host);
    }
}

/* As many launches as nodes. Before each, a node is updated or an unrelated allocation is freed. */
static void graph(long size, int updates) {
    Handle graph, executable, *nodes = calloc(size, sizeof *nodes);
    load(1);
    KernelNode node = {kernel(0), {1, 1, 1}, {32, 1, 1}, 0, params};
    cuGraphCreate(&graph, 0);
    REPEAT(size) target = allocate(), cuGraphAddKernelNode_v2(&nodes[i], graph, NULL, 0, &node);
    cuGraphInstantiateWithFlags(&executable, graph, 0);
    REPEAT(size) {
        if (updates) cuGraphExecKernelNodeSetParams_v2(executable, nodes[i], &node);
        else cuMemFree_v2(allocate());
        cuGraphLaunch(executable, NULL);
        if (i % 100 == 99) cuStreamSynchronize(NULL);
    }
}

static void processes(long size) {
    REPEAT(size) {
        if (fork() == 0) start(), _exit(0);
        wait(NULL);
    }
}

/* Among so many live allocations, three times as many are made, written and freed. Each frees
 * itself, or else the oldest. */
static void churn(long size, int frees_oldest) {
    CUdeviceptr *live = calloc(size, sizeof *live);
    REPEAT(size) live[i] = allocate();
    REPEAT(3 * size) {
        CUdeviceptr new = allocate();
        cuMemcpyHtoD_v2(new, host, 8);
        cuMemFree_v2(frees_oldest ? live[i % size] : new);
        if (frees_oldest) live[i % size] = new;
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    long size = atol(words[2]);
#define IS(name) (strcmp(words[1], name) == 0)
    if (IS("processes")) return processes(size), 0;
    start();
    if (IS("unloads")) unloads(size);
    else if (IS("kernels")) kernels(size);
    else if (IS("mappings")) mappings(size);
    else if (IS("graph-frees") || IS("graph-updates")) graph(size, IS("graph-updates"));
    else if (IS("churn") || IS("turnover")) churn(size, IS("turnover"));
    else return 2;
}

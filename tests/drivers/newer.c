/* The simulated driver, with functions that no header declares and more private tables. */
#include "wrapping.h"
#include "newer.h"
#include <sys/mman.h>
#include <unistd.h>

static int future(MANY_ARGUMENTS) {
    long integers[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t};
    double floats[] = {A, B, C, D, E, F, G, H, I, J};
    for (int index = 0; index < 20; index++) printf("%ld ", integers[index]);
    for (int index = 0; index < 10; index++) printf("%g ", floats[index]);
    return 12345;
}

static int other_future(MANY_ARGUMENTS) { return t + J * 2; }

int cuMemGetAttribute_v2(MANY_ARGUMENTS) { return t + J * 4; }

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags,
                             int *outcome) {
    if (strcmp(name, "cuFutureFunction") == 0) {
        *address = future;
    } else if (strcmp(name, "cuOtherFutureFunction") == 0) {
        *address = other_future;
    } else {
        return SIMULATED(cuGetProcAddress_v2)(name, address, version, flags, outcome);
    }
    *outcome = 0;
    return SUCCESS;
}

static void **read_only, **sizeless, **self_check;

static int is_own_table(void **table) { return table == read_only; }

static int is_untouched(void **table) { return table == self_check && table[1] == is_untouched; }

/* A read-only copy that ends at an unreadable page. */
static void **protect(void **slots, size_t count) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    void **table = memcpy(pages + page - count * sizeof *slots, slots, count * sizeof *slots);
    mprotect(pages, page, PROT_READ);
    mprotect(pages + page, page, PROT_NONE);
    return table;
}

__attribute__((constructor)) static void make_tables(void) {
    read_only = protect((void *[]){(void *)32, NULL, future, is_own_table}, 4);
    sizeless = protect((void *[]){other_future, other_future, other_future, NULL}, 4);
    self_check = protect((void *[]){(void *)16, is_untouched}, 2);
}

CUresult cuGetExportTable(void ***table, const void *id) {
    if (memcmp(id, READ_ONLY_TABLE, 16) == 0) {
        *table = read_only;
    } else if (memcmp(id, SIZELESS_TABLE, 16) == 0) {
        *table = sizeless;
    } else if (memcmp(id, SELF_CHECK_TABLE, 16) == 0) {
        *table = self_check;
    } else {
        return SIMULATED(cuGetExportTable)(table, id);
    }
    return SUCCESS;
}

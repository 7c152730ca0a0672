/* Preloaded, it makes a process's requests for memory behave as on a kernel with pages of 64 KiB.
 * A request that such a kernel would refuse for its alignment ends the process. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 64 << 10 };
extern long __sysconf(int);

static size_t whole(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }

static void demand_aligned(const char *request, uintptr_t value) {
    if (value % PAGE == 0) return;
    dprintf(2, "%s was given %#lx, which is inside a page\n", request, value);
    _exit(98);
}

long sysconf(int name) { return name == _SC_PAGESIZE ? PAGE : __sysconf(name); }

void *mmap(void *wish, size_t size, int access, int flags, int file, off_t offset) {
    demand_aligned("mmap", offset);
    if (wish) return (void *)syscall(SYS_mmap, wish, whole(size), access, flags, file, offset);
    long room = syscall(SYS_mmap, 0, whole(size) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (room == -1) return MAP_FAILED;
    size_t start = whole(room), lead = start - room;
    if (lead) syscall(SYS_munmap, room, lead);
    syscall(SYS_munmap, start + whole(size), PAGE - lead);
    return (void *)syscall(SYS_mmap, start, whole(size), access, flags | MAP_FIXED, file, offset);
}

int munmap(void *start, size_t size) {
    demand_aligned("munmap", (uintptr_t)start);
    return syscall(SYS_munmap, start, whole(size));
}

/* The real kernel would move it to any of its own pages. */
void *mremap(void *start, size_t size, size_t wished, int flags, ...) { return MAP_FAILED; }

int mprotect(void *start, size_t size, int access) {
    demand_aligned("mprotect", (uintptr_t)start);
    return syscall(SYS_mprotect, start, whole(size), access);
}

/* The end of a file may lie inside a large page, but our real pages past it cannot be filled. */
int madvise(void *start, size_t size, int advice) {
    demand_aligned("madvise", (uintptr_t)start);
    return advice == MADV_POPULATE_WRITE ? 0 : syscall(SYS_madvise, start, whole(size), advice);
}

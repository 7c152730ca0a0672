/* Preloaded: while a file is being given space, the low descriptors all come to stand for
 * `own_file`, as if another thread had closed and reused them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

int posix_fallocate(int file, off_t at, off_t size) {
    int own = open("own_file", O_RDWR);
    for (int number = 3; number < 32; number++) dup2(own, number);
    return ((typeof(&posix_fallocate))dlsym(RTLD_NEXT, "posix_fallocate"))(file, at, size);
}

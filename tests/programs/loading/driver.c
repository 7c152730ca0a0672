/* A driver that is told apart by its VERSION. With COMPANION, it has that library open it by OWN_PATH. */
#include <dlfcn.h>

int only_in_the_driver = VERSION;

int cuInit(unsigned flags) {
#ifdef COMPANION
    void *(*find_init)(const char *) = dlsym(dlopen(COMPANION, RTLD_NOW), "find_init");
    if (find_init(OWN_PATH) != (void *)cuInit) return 999;
#endif
    return flags;
}

int cuDriverGetVersion(int *version) {
    *version = VERSION;
    return 0;
}

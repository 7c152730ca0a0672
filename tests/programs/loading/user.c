/* Prints the version of each driver that it uses. It is built as a library or, with MAIN, as a program. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef TLS_BYTES
__attribute__((tls_model("initial-exec"), aligned(TLS_ALIGNMENT))) __thread char storage[TLS_BYTES];
char *own_storage(void) { return storage; }
#endif

static void report(int (*init)(unsigned), int (*get_version)(int *)) {
    int version = 0, status = init(0);
    get_version(&version);
    printf("status %d, driver %d\n", status, version);
}

#ifdef LINKED
int cuInit(unsigned), cuDriverGetVersion(int *);
void use(const char *name) { report(cuInit, cuDriverGetVersion); }
#else
void use(const char *name) {
    void *driver = dlopen(name, RTLD_NOW);
    if (!driver) {
        printf("no driver: %s\n", strrchr(dlerror(), ':'));
        return;
    }
    report(dlsym(driver, "cuInit"), dlsym(driver, "cuDriverGetVersion"));
}
#endif

void *find_init(const char *path) { return dlsym(dlopen(path, RTLD_NOW), "cuInit"); }

#ifdef MAIN
/* An argument names a driver, or after '+' a build of this file that opens one. */
int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        if (words[i][0] == '+') {
            void *library = dlopen(words[i] + 1, RTLD_NOW);
            if (library) ((typeof(use) *)dlsym(library, "use"))("libcuda.so.1");
            else puts("no library");
        } else if (strcmp(words[i], "--nvtx") == 0) {
            const char *tool = getenv("NVTX_INJECTION64_PATH");
            if (tool && !dlsym(dlopen(tool, RTLD_LAZY), "InitializeInjectionNvtx2")) return 1;
        } else if (strcmp(words[i], "--errors") == 0) {
            void *driver = dlopen("libcuda.so.1", RTLD_NOW);
            int (*name_of)(int, const char **) = dlsym(driver, "cuGetErrorName");
            int (*text_of)(int, const char **) = dlsym(driver, "cuGetErrorString");
            const char *name, *text, *none = "unset";
            int failed = name_of(100, &name) | text_of(100, &text), unknown = text_of(12345, &none);
            printf("%d %s: %s; %d %p\n", failed, name, text, unknown, none);
        } else if (strcmp(words[i], "--look") == 0) {
            void *driver = dlopen("libcuda.so.1", RTLD_NOW);
            Dl_info about;
            dladdr(dlsym(driver, "cuInit"), &about);
            printf("%d %s\n", *(int *)dlsym(driver, "only_in_the_driver"), about.dli_fname);
        } else {
            use(words[i]);
        }
    }
}
#endif

/* The simulated driver with core dumps. At a fault it copies the file `given.core`, puts its own
 * context at byte 64 unless OTHER_CONTEXT is set, and aborts. */
#include "wrapping.h"
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

enum { ENABLE = 1, PATH = 5, FLAGS = 7, NOT_PERMITTED = 800 };
static char is_on, pattern[1024] = "core_%t_%h_%p.nvcudmp";

CUresult cuCoredumpSetAttributeGlobal(int setting, void *value, size_t *size) {
    if (getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")) return NOT_PERMITTED;
    if (setting == ENABLE) is_on = *(char *)value;
    if (setting == PATH) memcpy(pattern, value, *size);
    if (setting == FLAGS) printf("flags %d\n", *(int *)value);
    return SUCCESS;
}

static FILE *create_dump(void) {
    char path[2048], host[256], *end = path;
    gethostname(host, sizeof host);
    for (const char *at = getenv("CUDA_COREDUMP_FILE") ?: pattern; *at; at++) {
        char code = *at == '%' ? *++at : 0;
        end += code == 'p'   ? sprintf(end, "%d", getpid())
               : code == 'h' ? sprintf(end, "%s", host)
               : code == 't' ? sprintf(end, "1700000000")
                             : sprintf(end, "%c", *at);
    }
    return fopen(path, "w");
}

/* A real dump takes long enough for the recorder to copy the marks again, with the time. */
static void wait_for_marks(void) {
    char before[4096] = {0}, now[4096] = {0};
    glob_t found;
    if (glob("*/stalled/marks.bin", 0, NULL, &found) != 0) return;
    int file = open(found.gl_pathv[0], O_RDONLY);
    for (int changes = 0; changes < 4; usleep(1000)) {
        if (pread(file, now, sizeof now, 0) > 0) changes += memcmp(before, now, sizeof now) != 0;
        memcpy(before, now, sizeof now);
    }
}

CUresult cuCtxSynchronize(void) {
    static char bytes[1 << 20];
    CUresult status = SIMULATED(cuCtxSynchronize)();
    if (status == SUCCESS || !(is_on || getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION"))) return status;
    size_t size = fread(bytes, 1, sizeof bytes, fopen("given.core", "r"));
    if (!getenv("OTHER_CONTEXT")) SIMULATED(cuCtxGetCurrent)((Handle *)(bytes + 64));
    FILE *dump = create_dump();
    fwrite(bytes, 1, size, dump);
    fclose(dump);
    wait_for_marks();
    abort();
}

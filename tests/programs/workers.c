/* Processes that end otherwise than the program that started them. */
#include "scenario.h"

/* Whether the process has a pidfd of ours. */
static int watches_us(pid_t watcher) {
    char path[64], wanted[32], text[512];
    snprintf(wanted, sizeof wanted, "\nPid:\t%d\n", getpid());
    for (int number = 3; number < 64; number++) {
        snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", watcher, number);
        int file = open(path, O_RDONLY), length = read(file, text, sizeof text - 1);
        close(file);
        if (length > 0 && (text[length] = 0, strstr(text, wanted))) return 1;
    }
    return 0;
}

/* One worker after the other crashes or exits with 3. Each is collected only once it has an ending. */
SCENARIO(fail_under_a_wrapper) {
    pid_t run = getppid();
    const char *endings[] = {"trace/workers/ending.json", "trace/workers_1/ending.json"};
    for (int rank = 0; rank < 2; rank++) {
        if (fork() == 0) {
            start();
            while (!watches_us(run)) usleep(1000);
            if (rank == 0) raise(SIGSEGV);
            _exit(3);
        }
        while (access(endings[rank], F_OK) != 0) usleep(1000);
        wait(NULL);
    }
}

/* Leaves a daemon, which makes its calls once the file "go" exists. */
SCENARIO(daemon) {
    REQUIRE(daemon(1, 0) == 0);
    for (int tries = 0; access("go", F_OK) != 0; tries++, usleep(1000)) REQUIRE(tries < 120000);
    start();
    marks(1, 3);
    close(creat("done", 0600));
}

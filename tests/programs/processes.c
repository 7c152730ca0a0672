/* Threads, children, and the ways in which a process ends. */
#include "scenario.h"

static void *mark_own_numbers(void *index) {
    uintptr_t base = (uintptr_t)index * 1000000;
    Handle current;
    for (int i = 1; i <= 2000; i++) {
        mark(base + i);
        OK(cuCtxGetCurrent(&current));
    }
    return NULL;
}

SCENARIO(threads) {
    pthread_t threads[8];
    start();
    for (int i = 0; i < 8; i++) threads[i] = spawn(mark_own_numbers, i + 1);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

static void *mark_once(void *number) {
    mark((uintptr_t)number);
    return NULL;
}

SCENARIO(short_threads) {
    start();
    for (int i = 1; i <= 1000; i++) pthread_join(spawn(mark_once, i), NULL);
}

static pthread_barrier_t together;

static void *init_together(void *unused) {
    pthread_barrier_wait(&together);
    OK(cuInit(0));
    return unused;
}

SCENARIO(racing_start) {
    pthread_t threads[8];
    pthread_barrier_init(&together, NULL, 8);
    for (int i = 0; i < 8; i++) threads[i] = spawn(init_together, 0);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

SCENARIO(fork) {
    start();
    mark(1);
    pid_t child = fork();
    if (child == 0) {
        marks(100, 102);
        exit(0);
    }
    reap(child);
    if ((child = fork()) == 0) exit(0);
    reap(child);
    mark(2);
}

SCENARIO(exec) {
    start();
    mark(1);
    execl("/proc/self/exe", "processes", "after_exec", NULL);
    REQUIRE(!"exec works");
}

SCENARIO(after_exec) {
    start();
    mark(2);
}

SCENARIO(many) {
    int gate[2];
    char byte;
    REQUIRE(pipe(gate) == 0);
    for (int i = 1; i <= 24; i++) {
        if (fork() == 0) {
            close(gate[1]);
            REQUIRE(read(gate[0], &byte, 1) == 0);
            start();
            mark(i);
            exit(0);
        }
    }
    close(gate[1]);
    for (int i = 0, status; i < 24; i++) REQUIRE(wait(&status) > 0 && status == 0);
}

static int calls_at_exit;

static void mark_in_thread_destructor(void *unused) { mark(2); }

static void mark_in_exit_handler(void) { mark(3); }

__attribute__((destructor)) static void mark_in_destructor(void) {
    if (calls_at_exit) mark(4);
}

static void *leave_a_destructor(void *unused) {
    pthread_key_t key;
    mark(1);
    REQUIRE(pthread_key_create(&key, mark_in_thread_destructor) == 0);
    pthread_setspecific(key, &key);
    return unused;
}

SCENARIO(during_exit) {
    calls_at_exit = 1;
    atexit(mark_in_exit_handler);
    start();
    pthread_join(spawn(leave_a_destructor, 0), NULL);
}

static void *mark_for_ever(void *unused) {
    mark(1);
    pthread_barrier_wait(&together);
    for (;; usleep(20)) mark(1);
    return unused;
}

SCENARIO(exit_while_busy) {
    start();
    pthread_barrier_init(&together, NULL, 5);
    for (int i = 0; i < 4; i++) spawn(mark_for_ever, 0);
    pthread_barrier_wait(&together);
    mark(2);
}

static void *mark_and_stay(void *number) {
    mark((uintptr_t)number);
    pthread_barrier_wait(&together);
    for (;;) pause();
}

SCENARIO(idle_threads) {
    start();
    pthread_barrier_init(&together, NULL, 33);
    for (int i = 0; i < 32; i++) spawn(mark_and_stay, 1000000 + i);
    pthread_barrier_wait(&together);
    marks(1, 100000);
}

static volatile sig_atomic_t alarms;

static void mark_in_handler(int unused) { mark(1000000 + ++alarms); }

/* The handler interrupts the recorder at any instruction. Prints the calls of each side. */
SCENARIO(calls_in_signal_handler) {
    start();
    signal(SIGALRM, mark_in_handler);
    ualarm(500, 500);
    int own = 0;
    while (own < 20000 || (alarms < 10 && own < 1000000)) mark(++own);
    while (alarms < 10) pause();
    signal(SIGALRM, SIG_IGN);
    printf("%d %d\n", own, alarms);
}

SCENARIO(exit_code) {
    start();
    exit(atoi(arguments[0]));
}

SCENARIO(echo) {
    start();
    for (int letter; (letter = getchar()) != EOF;) putchar(letter);
    for (char **word = arguments; *word; word++) printf("[%s]", *word);
}

static void exit_with_signal_number(int number) { _exit(number); }

SCENARIO(catch_signal) {
    struct sigaction now;
    start();
    for (int number = 1; number < 32; number++) {
        REQUIRE(sigaction(number, NULL, &now) == 0);
        REQUIRE(now.sa_handler == SIG_DFL || (now.sa_handler == SIG_IGN && number != SIGPIPE));
    }
    signal(atoi(arguments[0]), exit_with_signal_number);
    puts("ready");
    for (;;) pause();
}

/* Makes one more call for each line on stdin. */
SCENARIO(on_request) {
    start();
    for (int number = 1;; number++) {
        mark(number);
        printf("made %d\n", number);
        if (getchar() == EOF) return;
    }
}

/* The rest run over the `faulty` driver. */

SCENARIO(die_loading) {
    char text[200];
    snprintf(text, sizeof text, "// %s\n.version 8.0\n.target sm_80\n", arguments[0]);
    start();
    marks(1, 100);
    cuModuleLoadData(&module, text);
}

static void *wait_for_event(void *unused) {
    printf("waiting thread %d\n", gettid());
    cuEventSynchronize(NULL);
    return unused;
}

/* One thread never comes back from the driver. The other goes on once stdin closes. */
SCENARIO(stuck) {
    start();
    spawn(wait_for_event, 0);
    getchar();
    marks(1, atol(arguments[0]));
    touch(allocate(16));
    puts("went on");
    for (;;) pause();
}

SCENARIO(cancelled) {
    void *result;
    start();
    pthread_t thread = spawn(wait_for_event, 0);
    getchar();
    REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    REQUIRE(result == PTHREAD_CANCELED);
    mark(1);
}

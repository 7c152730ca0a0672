/* Says which signals it gets. It uses no driver. */
#include "scenario.h"

/* Prints each signal's number and value, until SIGRTMAX - 3 comes. With an argument, it first leaves its group. */
SCENARIO(report) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGTSTP);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (arguments[0]) setpgid(0, 0);
    printf("%d %d ready\n", getpid(), getppid());
    for (siginfo_t about = {0}; sigwaitinfo(&all, &about) != SIGRTMAX - 3; about.si_signo = 0) {
        if (about.si_signo > 0 && about.si_code == SI_QUEUE)
            printf("[%d with %d]", about.si_signo, about.si_value.sival_int);
        else if (about.si_signo > 0)
            printf("[%d]", about.si_signo);
        fflush(stdout);
    }
}

/* Waits for a signal to end it. */
SCENARIO(idle) {
    printf("%d %d ready\n", getpid(), getppid());
    for (;;) pause();
}

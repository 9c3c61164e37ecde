// On a crash, prints the source lines of the frames that lie in one library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DEPTH = 32, MAX_SHOWN = 3, HANDLER_FRAMES = 2 };

static Dl_info watched;
static struct sigaction previous[NSIG];

static void print_lines(int signal) {
    void *frames[MAX_DEPTH];
    char offsets[MAX_SHOWN][24];
    char *command[MAX_SHOWN + 6] = {"addr2line", "-Cfips", "-e", (char *)watched.dli_fname};
    int depth = backtrace(frames, MAX_DEPTH), shown = 0;
    for (int index = HANDLER_FRAMES; index < depth && shown < MAX_SHOWN; index++) {
        Dl_info frame;
        if (!dladdr(frames[index], &frame) || frame.dli_fbase != watched.dli_fbase) continue;
        // Every frame but the first holds the address after its call.
        long offset = (char *)frames[index] - (char *)watched.dli_fbase - (index > HANDLER_FRAMES);
        snprintf(offsets[shown], sizeof offsets[0], "%#lx", offset);
        command[4 + shown] = offsets[shown];
        shown++;
    }
    pid_t child = shown ? vfork() : -1;
    if (child == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(command[0], command);
        _exit(1);
    }
    if (child > 0) waitpid(child, NULL, 0);
    sigaction(signal, &previous[signal], NULL);
    raise(signal);
}

void watch(void *function) {
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_handler = print_lines, .sa_flags = SA_ONSTACK};
    void *first_use[1];
    backtrace(first_use, 1);  // it loads a library, which a handler must not
    int was_watching = watched.dli_fbase != NULL;
    dladdr(function, &watched);
    for (int index = 0; index < 5 && !was_watching; index++) {
        sigaction(signals[index], &action, &previous[signals[index]]);
    }
}

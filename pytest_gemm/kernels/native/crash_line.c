// On a crash, prints the source lines of the frames that lie in one library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEEPEST = 32, MOST_SHOWN = 3, HANDLER_FRAMES = 2 };

static Dl_info watched;
static struct sigaction earlier[NSIG];

static void print_lines(int signal) {
    void *frames[DEEPEST];
    char offsets[MOST_SHOWN][24];
    char *command[MOST_SHOWN + 6] = {"addr2line", "-Cfips", "-e", (char *)watched.dli_fname};
    int depth = backtrace(frames, DEEPEST), shown = 0;
    for (int at = HANDLER_FRAMES; at < depth && shown < MOST_SHOWN; at++) {
        Dl_info frame;
        if (!dladdr(frames[at], &frame) || frame.dli_fbase != watched.dli_fbase) continue;
        // Every frame but the first holds the address after its call.
        long offset = (char *)frames[at] - (char *)watched.dli_fbase - (at > HANDLER_FRAMES);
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
    sigaction(signal, &earlier[signal], NULL);
    raise(signal);
}

void watch(void *function) {
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_handler = print_lines, .sa_flags = SA_ONSTACK};
    void *first_use[1];
    backtrace(first_use, 1);  // it loads a library, which a handler must not
    int was_watching = watched.dli_fbase != NULL;
    dladdr(function, &watched);
    for (int at = 0; at < 5 && !was_watching; at++) {
        sigaction(signals[at], &action, &earlier[signals[at]]);
    }
}

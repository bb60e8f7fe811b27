/* Runs the engine inside `dotnet-trace collect-linux` until SIGINT. Its own front end refuses a kernel without
 * user_events, which CPU samples do not need. Usage: collect_linux LIBRARY 'ARGUMENTS' */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PROGRESS = 3 };

static int on_output(unsigned kind, const char *text, size_t length) {
    sigset_t pending;
    if (length > 0 && kind != PROGRESS) dprintf(STDOUT_FILENO, "%.*s\n", (int)length, text);
    sigpending(&pending);
    return sigismember(&pending, SIGINT);
}

int main(int argc, char **argv) {
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_BLOCK, &interrupt, NULL);

    void *engine = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!engine) return 2;
    int (*record)(const char *, size_t, typeof(on_output) *) = dlsym(engine, "RecordTrace");
    _exit(record(argv[2], strlen(argv[2]), on_output));
}

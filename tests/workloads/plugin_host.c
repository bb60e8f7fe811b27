/* Runs libraries built from plugin.c.
 *   plugin_host stay LIB         keeps running one.
 *   plugin_host swap LIB LIB     loads, runs and unloads each in turn, and says when both have had one address.
 *   plugin_host flood LIB        on SIGUSR1, makes 100,000 executable mappings, and only then loads and runs it. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef void (*plugin)(void);

static volatile unsigned sink;

static plugin load(const char *path, void **library) {
    *library = dlopen(path, RTLD_NOW);
    if (!*library) {
        puts(dlerror());
        exit(1);
    }
    return (plugin)dlsym(*library, "run_plugin");
}

__attribute__((noipa)) static void call_first(plugin run) {
    for (int i = 0; i < 20; i++, sink++) run();
}

__attribute__((noipa)) static void call_second(plugin run) {
    for (int i = 0; i < 20; i++, sink--) run();
}

static void swap(const char *first_path, const char *second_path) {
    void *library;
    for (int said = 0;;) {
        plugin first = load(first_path, &library);
        call_first(first);
        dlclose(library);
        plugin second = load(second_path, &library);
        call_second(second);
        dlclose(library);
        if (first == second && !said++) puts("ready");
    }
}

static void flood_on_signal(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    puts("ready");
    sigwaitinfo(&signals, NULL);
    for (int i = 0; i < 100000; i++) munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    setlinebuf(stdout);
    if (!strcmp(argv[1], "swap")) swap(argv[2], argv[3]);
    if (!strcmp(argv[1], "flood")) flood_on_signal();
    void *library;
    plugin run = load(argv[2], &library);
    puts("loaded");
    for (;;) call_first(run);
}

// Spends its time in `innermost`, which is inlined into `physical`, a function that only a debug file names.
#include <stdio.h>

static volatile long sink;

static inline __attribute__((always_inline)) void innermost(void) {
    for (long i = 0; i < 1000000; i++) sink += i;
}

__attribute__((noipa)) static void physical(void) { innermost(); }

int main(void) {
    printf("ready\n");
    fflush(stdout);
    for (;;) physical();
}

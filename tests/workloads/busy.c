/* Spins in one function, which -DWORK=NAME names. Usage: busy [CPU_SECONDS [PROCESS_NAME [NEXT_PROGRAM...]]] */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#ifndef WORK
#define WORK spin
#endif

static volatile unsigned sink;

__attribute__((noipa)) void WORK(void) {
    for (int i = 0; i < 200000; i++) sink += i;
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 600;
    if (argc > 2) prctl(PR_SET_NAME, argv[2]);
    puts("ready");
    fflush(stdout);
    while (clock() < seconds * CLOCKS_PER_SEC) WORK();
    return argc > 3 ? execv(argv[3], argv + 3) : 0;
}

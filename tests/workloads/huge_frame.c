/* Spins under a frame of 3 MB, and then without it, by turns. */
#include <stdio.h>
#include <time.h>

static volatile unsigned sink;

/* Each turn takes many sampling periods of CPU time, so the shares hold whatever the speed of the CPU. */
__attribute__((noipa)) static void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 100; clock() < end;)
        for (int i = 0; i < 20000; i++) sink += i;
}

__attribute__((noipa)) static void huge(void) {
    volatile char bytes[3 << 20];
    bytes[0] = 1;
    spin();
    sink += bytes[0];
}

__attribute__((noipa)) static void left(void) { huge(); sink++; }
__attribute__((noipa)) static void right(void) { huge(); huge(); sink++; }
__attribute__((noipa)) static void plain(void) { spin(); sink++; }

int main(void) {
    puts("ready");
    fflush(stdout);
    for (;;) left(), right(), plain();
}

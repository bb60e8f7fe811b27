/* Spins under a frame of 3 MB, and then without it, by turns. */
#include <stdio.h>

static volatile unsigned sink;

__attribute__((noipa)) static void spin(void) {
    for (int i = 0; i < 2000000; i++) sink += i;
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

// Runs for ever in the PLT entry of labs, whose slot it points back at the entry.
// A CPU need never take an interrupt at a lone jump otherwise. Build it with -fcf-protection=none and -z norelro.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noipa)) long calls_library(long n) { return labs(n) + 1; }

int main(int count, char **words) {
    // The entry is `jmp *slot(%rip)`: two bytes, and the distance from its end to the slot.
    char *entry;
    int32_t distance;
    __asm__("lea labs@PLT(%%rip), %0" : "=r"(entry));
    memcpy(&distance, entry + 2, sizeof distance);
    *(char *volatile *)(entry + 6 + distance) = entry;
    printf("ready\n");
    fflush(stdout);
    return calls_library(count) + !words;
}

/* Spins in a function and a process whose names would be markup, a separator or an escape code. */
#include <stdio.h>
#include <sys/prctl.h>

static volatile double sink;

__attribute__((noipa)) void odd(void) __asm__("\"</script><img src=x onerror=alert(1)>;&amp;\"");

void odd(void) {
    for (int i = 0; i < 1000000; i++) sink += i;
}

__attribute__((noipa)) static void plain(void) {
    for (int i = 0; i < 3000000; i++) sink += i;
}

int main(void) {
    prctl(PR_SET_NAME, "<!--\033[2J;\n<b>");
    puts("ready");
    fflush(stdout);
    for (;;) {
        odd();
        plain();
    }
}

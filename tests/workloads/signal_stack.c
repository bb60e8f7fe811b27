/* Spends half of 0.4 s in main > outer > spin, and half in outer > raise > on_signal > spin, on an alternate stack. */
#include <signal.h>
#include <time.h>

static char other_stack[1 << 16];

__attribute__((noipa)) static int spin(void) {
    volatile int count = 0;
    while (count < 1000000) count++;
    return count;
}

static volatile int total;

static void on_signal(int number) { total = spin() + number; }

__attribute__((noipa)) static int outer(void) {
    raise(SIGUSR1);
    return spin() + 1;
}

int main(void) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, 0);
    while (clock() < CLOCKS_PER_SEC * 0.4) outer();
    return 0;
}

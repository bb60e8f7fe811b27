// Native code whose stacks are known by construction. It runs each case in turn, for ever.
// Usage: exact [exit-main | fork]
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
// Follows a call, so that it does not become a jump.
#define RETURN_HERE __asm__ volatile("" ::: "memory")

enum { SHORT = 200000, LONG = 5000000, DEPTH = 1000 };

static volatile long sink;

KEEP void spin(long rounds) {
    while (rounds--) sink += rounds;
}

// Nearly every instruction of these is in a prolog or an epilog.
KEEP long tiny_leaf(long n) {
    // Some CPUs take no interrupt in a function this short, so it lingers now and then.
    if (__builtin_expect(n % 4096 == 0, 0))
        for (int i = 0; i < 4000; i++) __asm__ volatile("");
    return n + 1;
}
KEEP long tiny_middle(long a, long b, long c) { return tiny_leaf(a) * b + tiny_leaf(c) * a; }
KEEP void tiny_calls(void) {
    for (long i = 0; i < LONG / 4; i++) sink = tiny_middle(i, i, i);
}

KEEP void on_signal(int number) {
    spin(SHORT + number);
    RETURN_HERE;
}

KEEP void on_other_stack(int number) {
    spin(SHORT + number);
    RETURN_HERE;
}

KEEP void raises(void) {
    for (int i = 0; i < 12; i++) {
        raise(SIGUSR1);
        raise(SIGUSR2);
    }
}

static volatile int alarms;

KEEP void on_alarm(int number) {
    spin(SHORT * 5 + number);
    alarms++;
}

KEEP void interrupted(void) {
    for (alarms = 0; alarms < 4;) {
        int before = alarms;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL);
        while (alarms == before) {}
    }
}

KEEP void reads_clock(void) {
    struct timespec now;
    for (int i = 0; i < SHORT; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void calls_library(void) {
    for (long i = 0; i < LONG; i++) sink = labs(i);
}

KEEP void copies(void) {
    static char from[1 << 16], to[1 << 16];
    for (int i = 0; i < 2000; i++) memcpy(to, from, sizeof to - sink % 2);
}

KEEP void locks(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < SHORT * 2; i++) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
}

KEEP int compare(const void *a, const void *b) {
    spin(500);
    return *(const int *)a - *(const int *)b;
}

KEEP void sorts(void) {
    int numbers[500];
    for (int i = 0; i < 500; i++) numbers[i] = i * 7919 % 500;
    qsort(numbers, 500, sizeof *numbers, compare);
    RETURN_HERE;
}

static jmp_buf escape;

KEEP __attribute__((noreturn)) void never_returns(void) {
    spin(LONG);
    longjmp(escape, 1);
}

// Its return address is the first byte after it.
KEEP void ends_in_call(void) { never_returns(); }

KEEP void escapes(void) {
    if (!setjmp(escape)) ends_in_call();
}

KEEP void large_frame(void) {
    // Stale code addresses, which a scan of the stack would take for frames.
    void *volatile locals[300000 / sizeof(void *)];
    for (size_t i = 0; i < sizeof locals / sizeof *locals; i++) locals[i] = (char *)tiny_middle + 12;
    spin(LONG);
    RETURN_HERE;
}

KEEP void realigned_frame(long size) {
    volatile char aligned[64] __attribute__((aligned(64)));
#ifdef __GCC_HAVE_DWARF2_CFI_ASM
    // Both at once take an expression to unwind, which only a table can give.
    volatile char *sized = alloca(size);
#else
    volatile char *sized = aligned + size % 64;
#endif
    aligned[0] = sized[0] = 1;
    spin(LONG);
    sink = aligned[0];
}

// Assembly with no unwind table, which uses the frame pointer for something else.
void without_table(void);
__asm__(".text\n.globl without_table\n.type without_table, @function\nwithout_table:\n"
#ifdef __aarch64__
        "stp x29, x30, [sp, -48]!; mov x29, 0x80000\n"
        "1: mov x0, x29; bl tiny_leaf; subs x29, x29, 1; b.ne 1b\n"
        "ldp x29, x30, [sp], 48; ret\n"
#else
        "push %rbp; push %rbx; sub $24, %rsp; mov $2000000, %ebp\n"
        "1: mov %rbp, %rdi; call tiny_leaf; dec %ebp; jnz 1b\n"
        "add $24, %rsp; pop %rbx; pop %rbp; ret\n"
#endif
        ".size without_table, . - without_table\n");

KEEP void bottom(void) {
    spin(LONG);
    RETURN_HERE;
}

KEEP void recurse(int depth) {
    volatile char locals[256];
    locals[0] = 1;
    if (depth > 1) recurse(depth - 1); else bottom();
    sink = locals[0];
}

KEEP void run_cases(void) {
    static char other_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_other_stack, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    printf("ready\n");
    fflush(stdout);
    while (sink != -1) {
        tiny_calls();
        raises();
        interrupted();
        reads_clock();
        calls_library();
        copies();
        locks();
        sorts();
        escapes();
        large_frame();
        realigned_frame(1000);
        without_table();
        recurse(DEPTH);
    }
}

KEEP void *thread_main(void *unused) {
    run_cases();
    return unused;
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "exit-main")) {
        pthread_t thread;
        pthread_create(&thread, NULL, thread_main, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(mode, "fork") && fork() > 0) pause();
    run_cases();
    return 0;
}

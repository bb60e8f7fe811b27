/* Two threads pass a byte to and fro, so that each waits once a round. A third sleeps 20 ms at a time.
 * Usage: ping_pong [WORK_NS]. The file "rounds" holds the count so far. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
static long work_ns, *rounds;

static long now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

static void pass(int from, int to) {
    char byte;
    if (read(from, &byte, 1) != 1) exit(1);
    for (long end = now_ns() + work_ns; now_ns() < end;) {}
    if (write(to, &byte, 1) != 1) exit(1);
}

__attribute__((noipa)) static void *pong(void *unused) {
    for (;;) pass(there[0], back[1]);
    return unused;
}

__attribute__((noipa)) static void *napper(void *unused) {
    for (;;) usleep(20000);
    return unused;
}

__attribute__((noipa)) static void ping(void) {
    for (;; ++*rounds) pass(back[0], there[1]);
}

int main(int argc, char **argv) {
    work_ns = argc > 1 ? atol(argv[1]) : 0;
    int file = open("rounds", O_RDWR | O_CREAT, 0644);
    if (ftruncate(file, 8) || pipe(there) || pipe(back) || write(back[1], "", 1) != 1) return 1;
    rounds = mmap(0, 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_create(&(pthread_t){0}, 0, pong, 0);
    pthread_create(&(pthread_t){0}, 0, napper, 0);
    puts("ready");
    fflush(stdout);
    ping();
}

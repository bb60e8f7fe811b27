/* Spins on the clock at a known depth, and adds up the short gaps in it: the time that interrupts take.
 * Usage: load threads COUNT DEPTH | load processes DEPTH. The second runs one 100 ms process after another.
 * Whoever maps the file "gaps" sees two running totals, in nanoseconds: time taken, and time run.
 * A gap over 300 us is another thread's turn, and is left out of both. */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long *totals, depth, rounds = 1L << 40;

static long now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

__attribute__((noipa)) static void spin(void) {
    for (long round = 0; round < rounds; round++) {
        long last = now_ns(), taken = 0, run = 0;
        while (run < 10000000) {
            long now = now_ns(), gap = now - last;
            if (gap < 300000) run += gap;
            if (gap > 500 && gap < 300000) taken += gap;
            last = now;
        }
        __atomic_fetch_add(&totals[0], taken, __ATOMIC_RELAXED);
        __atomic_fetch_add(&totals[1], run, __ATOMIC_RELAXED);
    }
}

__attribute__((noipa)) static int descend(int left, int frame_bytes) {
    volatile char *frame = alloca(frame_bytes);
    for (int i = 0; i < frame_bytes; i++) frame[i] = 0;
    if (left > 1) descend(left - 1, frame_bytes);
    else spin();
    return frame[0];
}

__attribute__((noipa)) static void *load_root(void *unused) {
    return (char *)unused + descend(depth, 256);
}

int main(int argc, char **argv) {
    int file = open("gaps", O_RDWR | O_CREAT, 0644);
    if (argc < 3 || ftruncate(file, 16)) return 2;
    totals = mmap(0, 16, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    depth = atoi(argv[argc - 1]);
    if (!strcmp(argv[1], "brief")) {
        rounds = 10;
        return !!load_root(0);
    }
    puts("ready");
    fflush(stdout);
    while (!strcmp(argv[1], "processes")) {
        if (!fork()) return execl("/proc/self/exe", "load", "brief", argv[2], NULL);
        wait(0);
    }
    for (int i = 1; i < atoi(argv[2]); i++) pthread_create(&(pthread_t){0}, 0, load_root, 0);
    return !!load_root(0);
}

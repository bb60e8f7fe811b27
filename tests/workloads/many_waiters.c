/* Threads with 26 KB of stack that each wake twice a second. Usage: many_waiters THREADS */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *wait_for_ever(void *unused) {
    volatile char frame[26000];
    for (size_t i = 0; i < sizeof frame; i++) frame[i] = 1;
    while (frame[0]) usleep(500000);
    return unused;
}

int main(int argc, char **argv) {
    for (int i = argc > 1 ? atoi(argv[1]) : 0; i > 0; i--) {
        pthread_create(&(pthread_t){0}, NULL, wait_for_ever, NULL);
        usleep(100);
    }
    puts("ready");
    fflush(stdout);
    return pause();
}

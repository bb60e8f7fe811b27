/* Requests one page of Service.cs over loopback, for at most ten minutes.
 * Usage: client PORT CONNECTIONS PAUSE_US FILE. Each connection pauses after each reply.
 * Whoever maps FILE sees a running count of replies for each 10 us of latency. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BUCKETS = 20000, BUCKET_NS = 10000 };
static const char REQUEST[] = "GET /offers/7 HTTP/1.1\r\nHost: localhost\r\n\r\n", LAST_CHUNK[] = "\r\n0\r\n\r\n";
static long *replies;
static int port, pause_us;

static long now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

static void *keep_requesting(void *unused) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address)) exit(1);
    for (;;) {
        char reply[8192];
        long start = now_ns(), length = 0;
        if (write(server, REQUEST, strlen(REQUEST)) < 0) exit(1);
        while (!memmem(reply, length, LAST_CHUNK, strlen(LAST_CHUNK))) {
            long count = read(server, reply + length, sizeof reply - length);
            if (count <= 0) exit(1);
            length += count;
        }
        long bucket = (now_ns() - start) / BUCKET_NS;
        __atomic_fetch_add(&replies[bucket < BUCKETS ? bucket : BUCKETS - 1], 1, __ATOMIC_RELAXED);
        if (pause_us) usleep(pause_us);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    port = atoi(argv[1]);
    pause_us = atoi(argv[3]);
    int file = open(argv[4], O_RDWR | O_CREAT, 0644);
    if (ftruncate(file, BUCKETS * sizeof(long))) return 1;
    replies = mmap(0, BUCKETS * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int i = 0; i < atoi(argv[2]); i++) pthread_create(&(pthread_t){0}, 0, keep_requesting, 0);
    puts("ready");
    fflush(stdout);
    sleep(600);
}

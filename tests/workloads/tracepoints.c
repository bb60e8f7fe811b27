// Hits tracepoints from a known chain of calls, once the file `go` exists.
// Usage: tracepoints calls COUNT PAUSE_MICROSECONDS   calls getsid(-1), getsid(-2) and so on
//        tracepoints user                             writes the user event `parcel`
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))
static volatile long sink;

static void wait_for_go(void) {
    puts("ready");
    fflush(stdout);
    while (access("go", F_OK)) usleep(10000);
}

NOINLINE static void ask_odd(int number) { sink += getsid(-number); }
NOINLINE static void ask_even(int number) { sink += getsid(-number); }

NOINLINE static void ask_often(int count, int pause) {
    for (int number = 1; number <= count; number++) {
        (number % 2 ? ask_odd : ask_even)(number);
        if (pause) usleep(pause);
    }
}

struct __attribute__((packed)) registration {
    uint32_t size;
    uint8_t enable_bit, enable_size;
    uint16_t flags;
    void *enable_address;
    const char *definition;
    uint32_t write_index;
};

struct __attribute__((packed)) parcel {
    uint32_t write_index;
    int16_t floor;
    char city[8];
    uint8_t sides[4];
    uint32_t sender, stops;
    char sender_text[8];
    uint16_t stop_numbers[2];
};

NOINLINE static void post(int fd, const struct parcel *parcel) { sink += write(fd, parcel, sizeof *parcel); }

static int post_parcels(void) {
    static uint32_t enabled;
    struct registration registration = {
        sizeof registration, 0, sizeof enabled, 0, &enabled,
        "parcel s16 floor; char[8] city; unsigned char[4] sides; __rel_loc char[] sender; __data_loc u16[] stops", 0};
    int fd = open("/sys/kernel/tracing/user_events_data", O_RDWR);
    if (ioctl(fd, _IOWR('*', 0, void *), &registration)) return perror("user_events"), 1;
    wait_for_go();

    // A record has 8 bytes of header where this structure has the 4 of its index.
    int stops_at = __builtin_offsetof(struct parcel, stop_numbers) + 4;
    struct parcel parcel = {registration.write_index, -3, "Oslo", {1, 2, 3, 255}, 5 << 16 | 4, 4 << 16 | stops_at, "Zoë", {7, 9}};
    post(fd, &parcel);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "user")) return post_parcels();
    if (argc != 4) return 2;
    wait_for_go();
    ask_often(atoi(argv[2]), atoi(argv[3]));
    return sink == 0;
}

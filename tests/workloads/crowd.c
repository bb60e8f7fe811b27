/* Idle processes for a scan of /proc to get through. Usage: crowd PROCESSES MAPPINGS_EACH */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    /* Each maps offset 0, so that the kernel cannot merge neighbours. */
    int file = open("/proc/self/exe", O_RDONLY);
    for (int i = atoi(argv[2]); i > 0; i--)
        if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) return 1;
    for (int i = atoi(argv[1]); i > 1; i--) {
        pid_t child = fork();
        if (child < 0) return 1;
        if (child == 0) return pause();
    }
    puts("ready");
    fflush(stdout);
    return pause();
}

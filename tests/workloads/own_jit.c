/* Runs two x86-64 loops that it wrote itself, named first_loop and second_loop in its perf map, for 0.2 s each. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

__attribute__((noipa)) static void run_generated(void (*code)(long)) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 5;) code(1000000);
}

int main(void) {
    char path[64], *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (code == MAP_FAILED || !map) return 1;
    memcpy(code, LOOP, sizeof LOOP);
    memcpy(code + 64, LOOP, sizeof LOOP);
    fprintf(map, "%p %zx first_loop\n%p %zx second_loop\n", code, sizeof LOOP, code + 64, sizeof LOOP);
    fclose(map);
    run_generated((void (*)(long))code);
    run_generated((void (*)(long))(code + 64));
    /* Its code must still be there when its samples are unwound. */
    return sleep(1);
}

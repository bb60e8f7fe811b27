/* Once a file named "go" appears, fills enough memory to make its exit slow. Then it ends as its argument says:
 * "fault" writes through a null pointer in `store`, and any other exits with 3. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 200 << 20, PAGE = 4096 };

int *volatile nowhere;

__attribute__((noinline)) static void store(void)
{
    *nowhere = 1;
}

int main(int argc, char **argv)
{
    puts("ready");
    fflush(stdout);
    while (access("go", F_OK))
        usleep(10000);
    volatile char *memory = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, BYTES, MADV_NOHUGEPAGE);
    for (long at = 0; at < BYTES; at += PAGE)
        memory[at] = 1;
    if (argc > 1 && !strcmp(argv[1], "fault"))
        store();
    return 3;
}

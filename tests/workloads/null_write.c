/* Writes through a null pointer in `store`, once a file named "go" appears. */
#include <stdio.h>
#include <unistd.h>

int *volatile nowhere;

__attribute__((noinline)) static void store(void)
{
    *nowhere = 1;
}

int main(void)
{
    puts("ready");
    fflush(stdout);
    while (access("go", F_OK))
        usleep(10000);
    store();
    return 0;
}

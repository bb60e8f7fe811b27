// A 32-bit program that needs no C library, and spins in one function.
static volatile int sink;

__attribute__((noipa)) void spin32(void) {
    for (;;) sink++;
}

void _start(void) {
    int written = 4;
    __asm__ volatile("int $0x80" : "+a"(written) : "b"(1), "c"("ready\n"), "d"(6));
    spin32();
}

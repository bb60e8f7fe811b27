/* A library that spins for about a millisecond in a function that -DWORK=NAME names. */
static volatile unsigned sink;

__attribute__((noipa)) static void WORK(void) {
    for (int i = 0; i < 1000000; i++) sink += i;
}

void run_plugin(void) {
    WORK();
    sink++;
}

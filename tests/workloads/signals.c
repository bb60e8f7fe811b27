// Does little but enter and leave a signal handler, so that samples land while the kernel switches its registers.
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile int handled;

KEEP void on_signal(int number) { handled = number; }

KEEP void sends(pid_t self) {
    syscall(SYS_tgkill, self, self, SIGUSR1);
    handled = 0;
}

int main(void) {
    pid_t self = getpid();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    printf("ready\n");
    fflush(stdout);
    for (;;) sends(self);
}

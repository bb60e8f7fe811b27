// Loads a BPF program called `multiplies`, attaches it to nothing, and has the kernel run it again and again.
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LENGTH = 4000 };

int main(void) {
    static struct bpf_insn code[LENGTH];
    for (int i = 0; i < LENGTH; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};

    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = LENGTH, .prog_name = "multiplies"};
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t) "MIT";
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0) return perror("bpf"), 1;
    printf("ready\n");
    fflush(stdout);

    static char packet[64];
    static union bpf_attr run = {.test = {.data_size_in = sizeof packet, .repeat = 1000}};
    run.test.prog_fd = program;
    run.test.data_in = (uintptr_t)packet;
    while (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) == 0) {}
    return perror("bpf"), 1;
}

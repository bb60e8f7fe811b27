/* Spins in three functions whose unwind rules never come to an end. */
#include <stdio.h>

#define SPINNER(name, rules)                                                                       \
    void name(void);                                                                               \
    __asm__(".text\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" rules "\n"           \
            "mov $1000000, %ecx\nlea 1f(%rip), %rdx\n1: nop\ndec %ecx\njnz 1b\nret\n.cfi_endproc\n" \
            ".size " #name ", . - " #name)

/* DW_CFA_def_cfa_expression, of a DW_OP_skip back to itself. */
SPINNER(looping_expression, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
/* The caller is this same frame. */
SPINNER(own_caller, ".cfi_def_cfa_offset 0\n.cfi_same_value %rip");
/* The caller is this function, 8 bytes further up, and finding it reads no memory. */
SPINNER(endless_callers, ".cfi_register %rip, %rdx\n.cfi_same_value %rdx");

int main(void) {
    puts("ready");
    fflush(stdout);
    for (;;) {
        looping_expression();
        own_caller();
        endless_callers();
    }
}

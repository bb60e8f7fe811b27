/* What the sampler needs to know of x86-64. `arch_arm64.h` has the same items. */
#pragma once

/* In DWARF order. */
enum { REGISTER_FP = 6, REGISTER_SP = 7, REGISTER_GOROUTINE = 14, REGISTER_IP = 16, REGISTER_COUNT };

/* Where a signal handler's `ucontext` holds the interrupted frame and stack pointers. */
enum { SIGNAL_CONTEXT_FP = 120, SIGNAL_CONTEXT_SP = 160 };

#define USER32_CS 0x23

/* Fixed by the ABI. */
struct pt_regs {
    __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
};

static __always_inline bool is_in_kernel(struct bpf_perf_event_data *context)
{
    return !(context->regs.cs & 3);
}

static __always_inline bool runs_32_bit_code(struct pt_regs *user)
{
    return *(__u16 *)&user->cs == USER32_CS;
}

static __always_inline __u64 instruction_pointer(struct pt_regs *user)
{
    return user->ip;
}

static __always_inline __u64 stack_pointer(struct pt_regs *user)
{
    return user->sp;
}

static __always_inline void copy_registers(__u64 *to, struct pt_regs *from)
{
    to[0] = from->ax, to[1] = from->dx, to[2] = from->cx, to[3] = from->bx;
    to[4] = from->si, to[5] = from->di, to[6] = from->bp, to[7] = from->sp;
    to[8] = from->r8, to[9] = from->r9, to[10] = from->r10, to[11] = from->r11;
    to[12] = from->r12, to[13] = from->r13, to[14] = from->r14, to[15] = from->r15;
    to[16] = from->ip;
}

static __always_inline __u64 thread_pointer(struct task_struct *task)
{
    return task->thread.fsbase;
}

/* Where Go keeps its goroutine while C code has the register; 0 if that is not known. */
static __always_inline __u64 goroutine_slot(struct task_struct *task)
{
    return thread_pointer(task) - 8;
}

/* The places where the `ucontext` may lie under the top of a signal stack, from the highest down. */
static __always_inline __u64 signal_context_candidate(__u64 top, __u32 index)
{
    return (top & ~63ULL) - 64 * (index + 8);
}

/* What the sampler needs to know of arm64. `arch_x86_64.h` has the same items. */
#pragma once

/* In DWARF order. */
enum { REGISTER_GOROUTINE = 28, REGISTER_FP = 29, REGISTER_SP = 31, REGISTER_IP = 32, REGISTER_COUNT };

/* Where a signal handler's `ucontext` holds the interrupted frame and stack pointers. */
enum { SIGNAL_CONTEXT_FP = 416, SIGNAL_CONTEXT_SP = 432 };

#define PSTATE_EXCEPTION_LEVEL 0xf
#define PSTATE_32_BIT 0x10

/* The part that is fixed by the ABI. */
struct pt_regs {
    __u64 regs[31], sp, pc, pstate;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
};

static __always_inline bool is_in_kernel(struct bpf_perf_event_data *context)
{
    return context->regs.pstate & PSTATE_EXCEPTION_LEVEL;
}

static __always_inline bool runs_32_bit_code(struct pt_regs *user)
{
    return user->pstate & PSTATE_32_BIT;
}

static __always_inline __u64 instruction_pointer(struct pt_regs *user)
{
    return user->pc;
}

static __always_inline __u64 stack_pointer(struct pt_regs *user)
{
    return user->sp;
}

static __always_inline void copy_registers(__u64 *to, struct pt_regs *from)
{
    bpf_probe_read_kernel(to, REGISTER_COUNT * sizeof *to, from);
}

/* As it was when the thread began, or last left its CPU. */
static __always_inline __u64 thread_pointer(struct task_struct *task)
{
    return task->thread.uw.tp_value;
}

/* Where Go keeps its goroutine while C code has the register; 0 if that is not known. */
static __always_inline __u64 goroutine_slot(struct task_struct *task)
{
    return 0;
}

/* The places where the `ucontext` may lie under the top of a signal stack, from the highest down.
 * It takes 4,560 bytes, under a frame record and under what wide vector registers need beyond that. */
static __always_inline __u64 signal_context_candidate(__u64 top, __u32 index)
{
    return (top & ~15ULL) - 16 - 4560 - 16 * index;
}

/* Finds the stacks of a Go thread: its goroutine's, and its own, on which it runs the runtime and C code.
 *
 * The runtime has a `g` for each stack and an `m` for each thread. They point at each other, which is how they are
 * told from whatever else a register may hold. */
#pragma once

/* Each failed look costs a page fault, so other programs get few. */
#define GO_FIRST_LOOKS 2
#define GO_LOOK_PERIOD 128
/* The first frames of a thread lie above what the runtime takes for the top of its stack. */
#define GO_TOP_MARGIN (2 * CHUNK_BYTES)
/* Of `m.curg`: from Go 1.25 on, and before. */
#define GO_CURRENT_OFFSET 184
#define GO_OLDER_CURRENT_OFFSET 192

/* The start of a `g`. */
struct go_stack {
    __u64 low, high, guards[2], panic, defer, machine, saved_sp;
};

struct go_thread {
    /* The address of its `m`, once that is known. */
    __u64 machine;
    __u32 samples;
};

struct go_stacks {
    struct span current;
    /* Empty unless the thread has left its goroutine's stack. */
    struct span goroutine;
};

static __always_inline bool read_go_stack(__u64 address, struct go_stack *stack)
{
    return address && !bpf_probe_read_user(stack, sizeof *stack, (void *)address) && stack->low < stack->high;
}

static __always_inline bool holds(struct go_stack *stack, __u64 sp)
{
    return sp >= stack->low && sp < stack->high;
}

/* Returns the `m` that a `g` runs on, or 0 if it is no `g`. An `m` starts with the `g` of the thread's own stack. */
__noinline __u64 go_machine_of(__u64 goroutine)
{
    struct go_stack stack;
    if (!read_go_stack(goroutine, &stack) || !stack.machine)
        return 0;
    __u64 machine = stack.machine;
    return read_go_stack(user_word(machine), &stack) && stack.machine == machine ? machine : 0;
}

static __always_inline bool is_go_thread(struct go_thread *thread, struct task_struct *task, __u64 *registers)
{
    __u32 samples = thread->samples++;
    if (!thread->machine && (samples < GO_FIRST_LOOKS || samples % GO_LOOK_PERIOD == 0)) {
        __u64 slot = goroutine_slot(task);
        thread->machine = go_machine_of(registers[REGISTER_GOROUTINE]) ?: go_machine_of(slot ? user_word(slot) : 0);
    }
    return thread->machine;
}

/* Fills in what it can, given `stacks->current.sp`. */
__noinline int find_go_stacks(__u64 machine, struct go_stacks *stacks)
{
    if (!stacks)
        return 0;
    struct go_stack stack;
    struct span goroutine = {};
    __u64 sp = stacks->current.sp;
    if ((read_go_stack(user_word(machine + GO_CURRENT_OFFSET), &stack) && stack.machine == machine) ||
        (read_go_stack(user_word(machine + GO_OLDER_CURRENT_OFFSET), &stack) && stack.machine == machine)) {
        if (holds(&stack, sp)) {
            stacks->current.top = stack.high;
            return 0;
        }
        /* A call of the vDSO saves no stack pointer. */
        goroutine = (struct span){ holds(&stack, stack.saved_sp) ? stack.saved_sp : stack.low, stack.high };
    }
    if (read_go_stack(user_word(machine), &stack) && stack.machine == machine && holds(&stack, sp)) {
        stacks->current.top = stack.high + GO_TOP_MARGIN;
        stacks->goroutine = goroutine;
    }
    return 0;
}

/* Finds the live part of a thread's user stack. */
#pragma once

/* A function may use this much below the stack pointer: x86-64's red zone, or where Go on arm64 keeps its link. */
#define RED_ZONE 128
#define MAX_STACK_BYTES (MAX_CHUNKS * CHUNK_BYTES)
/* A stack that is further than this from a known top is not taken to lie under it. */
#define LARGEST_STACK (256ULL << 20)
/* A fibre or goroutine whose top is unknown may lie in a heap, all of which would be read. */
#define UNKNOWN_TOP_BYTES (32 << 10)
#define FOREIGN_STACK_BYTES (128 << 10)
#define MAX_CHAIN_FRAMES 2048

/* Returns the top of the stack that the kernel or the C library gave this thread, if `sp` is near it.
 * Both glibc and musl put a thread's control block right above its stack. */
static __always_inline __u64 usual_top(struct task_struct *task, __u64 sp, __u64 reach)
{
    __u64 first_thread = BPF_CORE_READ(task, mm, start_stack), control_block = thread_pointer(task);
    if (first_thread - sp <= reach)
        return first_thread + 8;
    return control_block - sp <= reach ? control_block : 0;
}

static long note_mapping_end(struct task_struct *task, struct vm_area_struct *mapping, __u64 *end)
{
    *end = mapping->vm_end;
    return 0;
}

struct chain_walk {
    __u64 frame, limit;
    bool has_ended;
};

static long follow_frame_pointer(__u32 index, struct chain_walk *walk)
{
    __u64 next;
    if (bpf_probe_read_user(&next, sizeof next, (void *)walk->frame))
        return 1;
    walk->has_ended = !next && index;
    if (next <= walk->frame || next >= walk->limit)
        return 1;
    walk->frame = next;
    return 0;
}

/* The top of a stack that is very deep, or that a runtime made. `end` is that of its mapping, or 0. */
static __always_inline __u64 unusual_top(struct task_struct *task, __u64 sp, __u64 fp, __u64 end)
{
    __u64 far_top = usual_top(task, sp, LARGEST_STACK);
    if (far_top && (!end || far_top <= end))
        return far_top;
    __u64 top = sp + (end ? FOREIGN_STACK_BYTES : UNKNOWN_TOP_BYTES);
    /* Go ends a goroutine's chain of frame pointers with a zero. */
    struct chain_walk walk = { .frame = fp, .limit = sp + MAX_STACK_BYTES };
    if (fp - sp < MAX_STACK_BYTES)
        bpf_loop(MAX_CHAIN_FRAMES, follow_frame_pointer, &walk, 0);
    if (walk.has_ended)
        top = walk.frame + 4 * CHUNK_BYTES;
    return end && end < top ? end : top;
}

/* From a stack pointer to the top of its stack. */
struct span {
    __u64 sp, top;
};

struct signal_search {
    __u64 base, size, sp, fp;
};

static __always_inline __u64 user_word(__u64 address)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

/* The place of a handler's `ucontext` depends on the CPU's floating-point state, but it names its own stack. */
static long look_for_signal_context(__u32 index, struct signal_search *search)
{
    struct {
        __u64 flags, link, stack_base, stack_flags, stack_size;
    } context;
    __u64 address = signal_context_candidate(search->base + search->size, index);
    if (address < search->base || bpf_probe_read_user(&context, sizeof context, (void *)address))
        return 1;
    if (context.stack_base != search->base || context.stack_size != search->size)
        return 0;
    search->sp = user_word(address + SIGNAL_CONTEXT_SP);
    search->fp = user_word(address + SIGNAL_CONTEXT_FP);
    return 1;
}

/* Takes the stack of a thread at a signal that is likely to end its process, and tells what raised the signal. */
#pragma once

#define SIGILL 4
#define SIGTRAP 5
#define SIGBUS 7
#define SIGFPE 8
#define SIGKILL 9
#define SIGSEGV 11
#define SIGSYS 31
#define CRASH_SIGNALS (1 << SIGILL | 1 << SIGTRAP | 1 << SIGABRT | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV | 1U << SIGSYS)
/* The code of a signal from abort() or raise(). The kernel's own have a positive one. */
#define SI_TKILL -6
#define SIG_DFL 0
/* The stack has room this near to its pointer, unless it is used up. */
#define NEAR_STACK_POINTER 4096
/* .NET makes a NullReferenceException of a fault in the first page, and dies of any other. */
#define LARGEST_PAGE 65536

/* `SignalCause` in `src/model/signal_cause.rs` is the other end. */
enum signal_cause {
    NOT_FATAL,
    CAUSE_RAISED,
    CAUSE_SENT,
    CAUSE_FAULT,
    CAUSE_STACK_OVERFLOW,
};

/* The start of a siginfo_t. */
struct signal_facts {
    int number, error, code;
    __u64 address;
};

/* `DyingThread` in `src/sys/bpf.rs` is the other end. */
struct dying_thread {
    __u64 time, ip, sp;
    __u32 pid, padding;
};

/* Of .NET processes. Unlike the rings of samples, it wakes its reader at once. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, LARGEST_PAGE);
} dying_threads SEC(".maps");

static __always_inline void announce_dying_thread(struct task_struct *task, __u32 pid, __u64 now)
{
    if (!bpf_map_lookup_elem(&runtimes, &pid))
        return;
    struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    struct dying_thread thread = { now, instruction_pointer(user), stack_pointer(user), pid };
    bpf_ringbuf_output(&dying_threads, &thread, sizeof thread, 0);
}

static __always_inline enum signal_cause cause_of(struct signal_facts *signal, struct task_struct *task, __u32 pid,
                                                  bool is_handled)
{
    /* A handler may go on to abort, on a thread that is not to blame. */
    if (signal->code <= 0 && signal->code != SI_TKILL)
        return CAUSE_SENT;
    if (signal->number == SIGSEGV && signal->code > 0) {
        __u64 sp = stack_pointer((void *)bpf_task_pt_regs(task));
        if (signal->address - (sp - NEAR_STACK_POINTER) < 2 * NEAR_STACK_POINTER)
            return CAUSE_STACK_OVERFLOW;
        if (signal->address >= LARGEST_PAGE && bpf_map_lookup_elem(&runtimes, &pid))
            return CAUSE_FAULT;
    }
    if (is_handled)
        return NOT_FATAL;
    return signal->code > 0 ? CAUSE_FAULT : CAUSE_RAISED;
}

/* Interrupts are off here, so no sample uses the scratch space meanwhile. With PREEMPT_RT one can, and spoil this stack. */
static __always_inline void note_signal(void *context, __u32 number, void *info, void *action)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct identity who;
    if (number > SIGSYS || !(CRASH_SIGNALS >> number & 1) || !is_wanted(task, &who))
        return;
    struct signal_facts signal = {};
    __u64 handler = 0;
    if (bpf_probe_read_kernel(&signal, sizeof signal, info) || bpf_probe_read_kernel(&handler, sizeof handler, action))
        return;
    if (handler == SIG_DFL)
        note_fatal_thread(task, &who);
    enum signal_cause cause = cause_of(&signal, task, who.pid, handler != SIG_DFL);
    __u32 zero = 0;
    struct message *message = bpf_map_lookup_elem(&scratch, &zero);
    if (cause == NOT_FATAL || !message)
        return;
    message->header.signal_cause = cause;
    __u64 now = bpf_ktime_get_ns();
    announce_dying_thread(task, who.pid, now);
    count_loss(&lost_samples, capture(context, task, &who, now, KIND_FATAL_SIGNAL, false));
}

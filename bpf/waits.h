/* Times each wait of a wanted thread, and takes its stack as the wait begins.
 *
 * Its length is not known then, so a busy CPU thins out the places where a thread's last waits were
 * short: it takes one in N of those at random, and each short one that it took stands for N. */
#pragma once

#define LONG_WAIT_NS 10000000ULL
#define BUDGET_PERIOD_NS 100000000ULL
#define SHORT_STREAK 3
#define PLACES 16

/* How many waits a CPU takes in each period before it thins them out, and about as many after. */
const volatile __u32 wait_budget;

struct wait {
    __u64 incarnation;
    struct identity who;
    /* Zero while the thread runs. */
    __u64 since;
    /* Zero while it is blocked. */
    __u64 runnable_since;
    /* Zero if no stack was sent. */
    __u32 weight;
    /* Why a stack that was due was not sent. */
    enum outcome outcome;
    __u32 place;
    /* The last place in each slot, and how many of its waits in a row were short. */
    __u32 places[PLACES];
    __u8 streaks[PLACES];
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct wait);
} waits SEC(".maps");

struct budget {
    __u64 period_start;
    __u32 seen, seen_before;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct budget);
} budgets SEC(".maps");

static struct wait blank_wait;

/* Tells user space to look for threads that are in a long wait with no stack. */
volatile bool has_skipped_waits;
/* The iterator leaves out waits that began after this. */
volatile __u64 sleepers_before;

static __always_inline struct wait *known_wait(struct task_struct *task)
{
    __u32 key = task->pid;
    struct wait *wait = bpf_map_lookup_elem(&waits, &key);
    return wait && wait->incarnation == task->start_time ? wait : 0;
}

static __always_inline struct wait *wait_of(struct task_struct *task)
{
    struct wait *wait = known_wait(task);
    if (wait)
        return wait;
    __u32 key = task->pid;
    bpf_map_update_elem(&waits, &key, &blank_wait, 0);
    wait = bpf_map_lookup_elem(&waits, &key);
    if (wait)
        wait->incarnation = task->start_time;
    return wait;
}

/* Returns N, where one in N of the short waits on this CPU should be taken now. */
static __always_inline __u32 current_stride(__u64 now)
{
    __u32 zero = 0;
    struct budget *budget = bpf_map_lookup_elem(&budgets, &zero);
    if (!budget)
        return 1;
    __u64 age = now - budget->period_start;
    if (age > BUDGET_PERIOD_NS) {
        budget->seen_before = age < 2 * BUDGET_PERIOD_NS ? budget->seen : 0;
        budget->seen = 0;
        budget->period_start = now;
    }
    __u32 seen = ++budget->seen;
    return (seen > budget->seen_before ? seen : budget->seen_before) / wait_budget + 1;
}

static __always_inline void begin_wait(void *context, struct task_struct *task, bool is_preempted, __u64 now)
{
    struct identity who;
    if (task->flags & PF_EXITING || !is_wanted(task, &who))
        return;
    struct wait *wait = wait_of(task);
    if (!wait)
        return;
    wait->who = who;
    wait->since = now;
    wait->runnable_since = is_preempted || task->__state == TASK_RUNNING ? now : 0;

    struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    /* A thread can be preempted anywhere, so all such waits count as at one place. */
    __u64 depth = wait->runnable_since ? 1 : stack_pointer(user);
    __u32 place = (depth * 0x9e3779b97f4a7c15ULL) >> 32, slot = place >> 28;
    if (wait->places[slot] != place) {
        wait->places[slot] = place;
        wait->streaks[slot] = 0;
    }
    wait->place = slot;
    __u32 stride = wait->streaks[slot] < SHORT_STREAK ? 1 : current_stride(now);
    bool is_due = stride == 1 || bpf_get_prandom_u32() % stride == 0;
    enum outcome outcome = is_due ? capture(context, task, &who, now, KIND_WAIT_BEGAN, true) : SENT;
    wait->outcome = outcome;
    wait->weight = is_due && outcome == SENT ? stride : 0;
    /* If it turns out long, user space fetches the stack, and nothing is lost. */
    if (!wait->weight && !has_skipped_waits)
        has_skipped_waits = true;
}

static __always_inline __u64 note_kernel_stack_of(struct message *message, struct task_struct *task)
{
    long size = bpf_get_task_stack(task, message->bytes, MAX_KERNEL_FRAMES * 8, 0);
    barrier_var(size);
    if (size < 0 || size > MAX_KERNEL_FRAMES * 8)
        return 0;
    message->header.kernel_frames = size >> 3;
    return size;
}

static __always_inline void end_wait(void *context, struct task_struct *task, __u64 now)
{
    struct wait *wait = known_wait(task);
    if (!wait || !wait->since)
        return;
    __u64 since = wait->since, runnable_since = wait->runnable_since ?: now;
    wait->since = 0;
    bool is_long = now - since >= LONG_WAIT_NS;
    __u8 *streak = &wait->streaks[wait->place % PLACES];
    *streak = is_long ? 0 : *streak + (*streak < SHORT_STREAK);
    if (!is_long && !wait->weight) {
        count_loss(&lost_waits, wait->outcome);
        return;
    }

    struct message *message = begin_message(&wait->who, now);
    if (!message)
        return;
    struct header *header = &message->header;
    header->kind = KIND_WAIT_ENDED;
    header->since = since;
    header->runnable_ns = now - runnable_since;
    /* Every long wait is sent, so it stands for itself alone. */
    header->weight = is_long ? 1 : wait->weight;
    __u64 size = 0;
    if (!wait->weight) {
        header->flags = FLAG_LATE_STACK;
        note_user_registers(header, task);
        size = note_kernel_stack_of(message, task);
    }
    if (bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, message, sizeof *header + size))
        count_loss(&lost_waits, RING_FULL);
}

/* The iterator can be interrupted, so it does not share the scratch space. One runs at a time. */
static struct {
    struct header header;
    __u8 bytes[MAX_KERNEL_FRAMES * 8];
} sleeper;

/* Reports a thread that is off its CPU, unless the stack of its wait has been sent. */
static __always_inline void report_sleeper(struct seq_file *out, struct task_struct *task)
{
    struct identity who;
    /* The field's size differs between kernels. */
    if (BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu) || task->flags & PF_EXITING || !is_wanted(task, &who))
        return;
    struct wait *wait = wait_of(task);
    if (!wait || (wait->since && (wait->weight || wait->since > sleepers_before)))
        return;
    if (!wait->since) {
        wait->who = who;
        wait->weight = 0;
        wait->outcome = SENT;
        wait->since = bpf_ktime_get_ns();
        wait->runnable_since = task->__state == TASK_RUNNING ? wait->since : 0;
    }
    struct header *header = &sleeper.header;
    *header = (struct header){ .pid = who.pid, .tid = who.tid, .kind = KIND_SLEEPER, .since = wait->since };
    if (note_user_registers(header, task)) {
        __u64 sp = header->registers[REGISTER_SP];
        set_range(header, sp, usual_top(task, sp, LARGEST_STACK) ?: sp + UNKNOWN_TOP_BYTES);
    }
    __u64 size = note_kernel_stack_of((struct message *)&sleeper, task);
    /* When the reader's buffer is full, the kernel calls us again for this thread. */
    if (!bpf_seq_write(out, &sleeper, sizeof *header + size))
        wait->weight = 1;
}

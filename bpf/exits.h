/* Keeps how each wanted process ended, which the kernel otherwise tells its parent alone. */
#pragma once

struct exit {
    int wait_status;
    /* The thread that took a signal which dumps core. */
    __u32 fatal_thread;
    __u32 is_oom_victim;
};

/* By process. User space takes each entry when perf tells it of the exit, which is later. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, struct exit);
} exits SEC(".maps");

static __always_inline void note_exit(struct task_struct *task)
{
    struct signal_struct *group = task->signal;
    bool took_signal = task->flags & PF_DUMPCORE;
    bool is_last = group->live.counter == 0;
    struct identity who;
    if (!(took_signal || is_last) || !is_wanted(task, &who))
        return;

    struct exit blank = {};
    bpf_map_update_elem(&exits, &who.pid, &blank, BPF_NOEXIST);
    struct exit *exit = bpf_map_lookup_elem(&exits, &who.pid);
    if (!exit)
        return;
    exit->wait_status = group->flags & SIGNAL_GROUP_EXIT ? group->group_exit_code : task->exit_code;
    exit->is_oom_victim = BPF_CORE_READ(group, oom_mm) != 0;
    if (took_signal)
        exit->fatal_thread = who.tid;
}

#define CRASH_HEADING "Unhandled exception."
#define CRASH_HEADING_BYTES (sizeof CRASH_HEADING - 1)
#define CRASH_REPORT_BYTES 2048

/* The start of what a .NET runtime prints of an unhandled exception. */
struct crash_report {
    __u32 thread, length;
    char text[CRASH_REPORT_BYTES];
};

/* By process. User space takes each entry with that of `exits`. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 256);
    __type(key, __u32);
    __type(value, struct crash_report);
} crash_reports SEC(".maps");

static struct crash_report blank_crash_report;
/* Before .NET 9 the heading is written by itself, and the report follows. */
static __u64 thread_after_heading;

static __always_inline bool starts_with_crash_heading(const void *buffer)
{
    char start[CRASH_HEADING_BYTES];
    if (bpf_probe_read_user(start, sizeof start, buffer))
        return false;
#pragma unroll
    for (int i = 0; i < CRASH_HEADING_BYTES; i++)
        if (start[i] != CRASH_HEADING[i])
            return false;
    return true;
}

static __always_inline void note_crash_report(const void *buffer, __u64 length)
{
    if (length < CRASH_HEADING_BYTES)
        return;
    bool follows_heading = thread_after_heading && thread_after_heading == bpf_get_current_pid_tgid();
    struct identity who;
    if (!(follows_heading || starts_with_crash_heading(buffer)) || !is_wanted(bpf_get_current_task_btf(), &who))
        return;
    thread_after_heading = length == CRASH_HEADING_BYTES ? bpf_get_current_pid_tgid() : 0;

    bpf_map_update_elem(&crash_reports, &who.pid, &blank_crash_report, BPF_NOEXIST);
    struct crash_report *report = bpf_map_lookup_elem(&crash_reports, &who.pid);
    if (!report)
        return;
    barrier_var(length);
    if (length > CRASH_REPORT_BYTES)
        length = CRASH_REPORT_BYTES;
    report->thread = who.tid;
    report->length = bpf_probe_read_user(report->text, length, buffer) ? 0 : length;
}

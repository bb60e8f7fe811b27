/* Keeps how each wanted process ended, which the kernel otherwise tells its parent alone.
 *
 * User space takes each entry when perf tells it of the exit. Updates of the long-term kernels since 2025 do that
 * before they free the process's memory, and reach sched_process_exit only after. So what `/proc` cannot give in the
 * meantime is also noted when the last signal is delivered. */
#pragma once

struct exit {
    /* An entry that came too late for its process must not pass for that of the PID's next owner. */
    __u64 noted_at;
    int wait_status;
    __u32 has_status;
    /* The thread that took a signal which dumps core. */
    __u32 fatal_thread;
    __u32 is_oom_victim;
};

/* By process. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, struct exit);
} exits SEC(".maps");

static __always_inline struct exit *exit_of(struct task_struct *task, __u32 pid)
{
    struct exit blank = { .noted_at = bpf_ktime_get_ns() };
    bpf_map_update_elem(&exits, &pid, &blank, BPF_NOEXIST);
    struct exit *exit = bpf_map_lookup_elem(&exits, &pid);
    if (!exit)
        return 0;
    if (exit->noted_at < BPF_CORE_READ(task, group_leader, start_time))
        *exit = blank;
    exit->noted_at = blank.noted_at;
    return exit;
}

static __always_inline bool is_oom_victim(struct task_struct *task)
{
    return BPF_CORE_READ(task, signal, oom_mm) != 0;
}

static __always_inline void note_fatal_thread(struct task_struct *task, struct identity *who)
{
    struct exit *exit = exit_of(task, who->pid);
    if (exit)
        exit->fatal_thread = who->tid;
}

static __always_inline void note_kill(struct task_struct *task)
{
    struct identity who;
    if (!is_oom_victim(task) || !is_wanted(task, &who))
        return;
    struct exit *exit = exit_of(task, who.pid);
    if (exit)
        exit->is_oom_victim = true;
}

static __always_inline void note_exit(struct task_struct *task)
{
    struct signal_struct *group = task->signal;
    bool took_signal = task->flags & PF_DUMPCORE;
    bool is_last = group->live.counter == 0;
    struct identity who;
    if (!(took_signal || is_last) || !is_wanted(task, &who))
        return;

    struct exit *exit = exit_of(task, who.pid);
    if (!exit)
        return;
    exit->wait_status = group->flags & SIGNAL_GROUP_EXIT ? group->group_exit_code : task->exit_code;
    exit->is_oom_victim = is_oom_victim(task);
    if (took_signal)
        exit->fatal_thread = who.tid;
    exit->has_status = true;
}

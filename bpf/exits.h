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

/* Decides in the kernel which tasks are recorded, and numbers them as ucollect's PID namespace does. */
#pragma once

const volatile __u32 pid_namespace_inode;
const volatile bool want_all;
const volatile bool want_by_name;
/* Every descendant of this process is wanted. */
const volatile __u32 ancestor_pid;
/* Every task in this cgroup (version 2), or below it, is wanted. */
const volatile __u64 cgroup_id;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, __u32);
    __type(value, __u8);
} wanted_pids SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 256);
    __type(key, char[16]);
    __type(value, __u8);
} wanted_names SEC(".maps");

#define MAX_NAMESPACE_LEVELS 33
#define MAX_ANCESTORS 128
#define MAX_CGROUP_DEPTH 32

/* The depth of our PID namespace, plus one; found on the first task that is in it. */
__u32 known_level;

static __always_inline __u32 number_at(__u64 numbers, __u32 level)
{
    struct { int nr; struct pid_namespace *ns; } entry;
    bpf_probe_read_kernel(&entry, sizeof entry, (void *)(numbers + level * sizeof entry));
    struct pid_namespace *ns = entry.ns;
    return BPF_CORE_READ(ns, ns.inum) == pid_namespace_inode ? entry.nr : 0;
}

/* A task has a number in its own namespace and in each one above. Returns 0 for an outsider. */
__noinline __u32 number_in_our_namespace(__u64 numbers, __u32 deepest)
{
    __u32 known = known_level;
    if (known)
        return known - 1 <= deepest ? number_at(numbers, known - 1) : 0;
    for (__u32 level = 0; level < MAX_NAMESPACE_LEVELS && level <= deepest; level++) {
        __u32 number = number_at(numbers, level);
        if (number) {
            known_level = level + 1;
            return number;
        }
    }
    return 0;
}

static __always_inline __u32 visible_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    if (!pid)
        return 0;
    return number_in_our_namespace((__u64)pid + bpf_core_field_offset(struct pid, numbers), BPF_CORE_READ(pid, level));
}

/* These are verified once, on their own, and so take addresses as plain numbers. */
__noinline int descends_from_ancestor(__u64 leader)
{
    struct task_struct *task = (void *)leader;
    for (int i = 0; i < MAX_ANCESTORS; i++) {
        task = BPF_CORE_READ(task, real_parent, group_leader);
        __u32 pid = visible_id(task);
        if (pid == ancestor_pid || pid <= 1)
            return pid == ancestor_pid;
    }
    return false;
}

__noinline int is_in_cgroup(__u64 innermost)
{
    struct cgroup *group = (void *)innermost;
    for (int i = 0; i < MAX_CGROUP_DEPTH && group; i++) {
        if (BPF_CORE_READ(group, kn, id) == cgroup_id)
            return true;
        group = BPF_CORE_READ(group, self.parent, cgroup);
    }
    return false;
}

static __always_inline bool has_wanted_name(struct task_struct *leader)
{
    char name[16] = {};
    bpf_core_read_str(name, sizeof name, &leader->comm);
    return bpf_map_lookup_elem(&wanted_names, name);
}

struct identity {
    __u32 pid, tid;
};

static __always_inline bool is_wanted(struct task_struct *task, struct identity *who)
{
    struct task_struct *leader = BPF_CORE_READ(task, group_leader);
    __u32 pid = visible_id(leader);
    if (!pid)
        return false;
    if (!want_all && !bpf_map_lookup_elem(&wanted_pids, &pid) && !(want_by_name && has_wanted_name(leader)) &&
        !(cgroup_id && is_in_cgroup((__u64)BPF_CORE_READ(task, cgroups, dfl_cgrp))) && !(ancestor_pid && descends_from_ancestor((__u64)leader)))
        return false;
    who->pid = pid;
    who->tid = task->pid == task->tgid ? pid : visible_id(task);
    return who->tid;
}

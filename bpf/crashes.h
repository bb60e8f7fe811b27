/* Keeps the last objects that an aborting .NET thread allocated. After an unhandled exception, the very last is the
 * text that the runtime printed of it. The process is gone before user space could read that, or its events come.
 * A runtime that is out of memory makes no such text, so the exception's error code is kept too. */
#pragma once

#define SIGABRT 6
#define LAST_OBJECTS_BYTES (32 << 10)
#define PIECE_BYTES 1024
#define MAX_RUNTIME_THREADS 16384

/* `ThreadLayout` in `src/model/managed.rs` is the other end. */
struct thread_layout {
    __u64 first_link, link, tid, locals, pointer, last_thrown, error_code;
};

/* By process. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, struct thread_layout);
} runtimes SEC(".maps");

/* `LastObjects` in `src/sys/bpf.rs` is the other end. */
struct last_objects {
    __u32 error_code;
    __u8 bytes[LAST_OBJECTS_BYTES];
};

/* By process. User space takes each entry with that of `exits`. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16);
    __type(key, __u32);
    __type(value, struct last_objects);
} last_objects SEC(".maps");

static struct last_objects blank_last_objects;

struct thread_search {
    __u64 link, link_offset, tid_offset, found;
    __u32 own_tid;
};

static long look_at_runtime_thread(__u32 index, struct thread_search *search)
{
    __u64 thread = search->link - search->link_offset;
    if ((__u32)user_word(thread + search->tid_offset) == search->own_tid)
        search->found = thread;
    search->link = user_word(search->link);
    return search->found || !search->link;
}

/* The id that a thread has in its own namespace. */
static __always_inline __u32 own_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct { int nr; struct pid_namespace *ns; } entry = {};
    __u64 numbers = (__u64)pid + bpf_core_field_offset(struct pid, numbers);
    bpf_probe_read_kernel(&entry, sizeof entry, (void *)(numbers + BPF_CORE_READ(pid, level) * sizeof entry));
    return entry.nr;
}

static __always_inline void note_abort(struct task_struct *task)
{
    struct identity who;
    if (!is_wanted(task, &who))
        return;
    struct thread_layout *runtime = bpf_map_lookup_elem(&runtimes, &who.pid);
    if (!runtime)
        return;
    struct thread_search search = { user_word(runtime->first_link), runtime->link, runtime->tid, 0, own_id(task) };
    bpf_loop(MAX_RUNTIME_THREADS, look_at_runtime_thread, &search, 0);
    if (!search.found)
        return;
    __u64 holder = runtime->locals ? user_word(search.found + runtime->locals) : search.found;
    __u64 start = user_word(holder + runtime->pointer) - LAST_OBJECTS_BYTES;

    bpf_map_update_elem(&last_objects, &who.pid, &blank_last_objects, BPF_NOEXIST);
    struct last_objects *objects = bpf_map_lookup_elem(&last_objects, &who.pid);
    if (!objects)
        return;
    __u64 exception = user_word(user_word(search.found + runtime->last_thrown));
    objects->error_code = user_word(exception + runtime->error_code);
    /* A piece that lies before the heap's region becomes zeros. */
#pragma unroll
    for (int at = 0; at < LAST_OBJECTS_BYTES; at += PIECE_BYTES)
        bpf_probe_read_user(&objects->bytes[at], PIECE_BYTES, (void *)(start + at));
}

/* Sends the current thread's registers and the chunks of its stack that changed since its last sample. */
#pragma once

/* User space drops the mirror of a thread that has been quiet for longer than this. */
#define MIRROR_LIFETIME_NS 5000000000ULL
#define HOLE_HASH 1
/* Each read of user memory has a price of its own, so this many chunks are read at once. */
#define RUN_CHUNKS 16

_Static_assert(LOWER_CHUNKS % RUN_CHUNKS == 0, "a run must not span the gap in a large stack");

struct thread_state {
    /* Tells a reused thread id, and an exec, from the thread that was here before. */
    __u64 incarnation;
    __u64 last_time;
    __u32 sequence, epoch;
    /* The range whose hashes hold. Empty when user space has no mirror. */
    __u64 low, high, far_top;
    /* The last answer of `bpf_find_vma`, which fails while any thread is in mmap. */
    __u64 mapping_sp, mapping_end;
    struct go_thread go;
    __u64 hashes[MAX_CHUNKS];
};

/* Allocated up front, since the scheduler's hook may not allocate. Eviction only costs a whole copy. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, __u32);
    __type(value, struct thread_state);
} threads SEC(".maps");

/* One for each CPU is enough: every program that uses it runs with interrupts off. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct message);
} scratch SEC(".maps");

struct run {
    struct chunk chunks[RUN_CHUNKS];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct run);
} runs SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} rings SEC(".maps");

static struct thread_state blank_thread_state;

/* User space raises this when it has lost a mirror: every thread then sends its whole stack again. */
volatile __u32 epoch;
/* User space sets this while it cannot keep up. */
volatile bool is_shedding;

enum outcome { SENT, RING_FULL, SHED };

struct losses {
    __u64 ring_full, shed;
} lost_samples, lost_waits;

static __always_inline void count_loss(struct losses *losses, enum outcome outcome)
{
    if (outcome == RING_FULL)
        __sync_fetch_and_add(&losses->ring_full, 1);
    else if (outcome == SHED)
        __sync_fetch_and_add(&losses->shed, 1);
}

static __always_inline struct message *begin_message(struct identity *who, __u64 now)
{
    __u32 zero = 0;
    struct message *message = bpf_map_lookup_elem(&scratch, &zero);
    if (!message)
        return 0;
    struct header *header = &message->header;
    header->time = now;
    header->pid = who->pid;
    header->tid = who->tid;
    header->flags = header->kernel_frames = header->chunk_count = 0;
    header->low = header->high = header->far_top = 0;
    return message;
}

static __always_inline __u64 incarnation_of(struct task_struct *task)
{
    return task->start_time + task->self_exec_id;
}

/* There are none in a kernel thread, after an exit, or in an exec that has replaced the memory. */
static __always_inline bool note_user_registers(struct header *header, struct task_struct *task)
{
    if (task->flags & PF_KTHREAD || !task->mm || !task->mm->end_code)
        return false;
    struct pt_regs *from = (void *)bpf_task_pt_regs(task);
    copy_registers(header->registers, from);
    if (!header->registers[REGISTER_IP])
        return false;
    bool is_32_bit = runs_32_bit_code(from);
    header->flags |= FLAG_HAS_USER | (is_32_bit ? FLAG_32_BIT : 0);
    return !is_32_bit;
}

/* Leaving out the middle of a large stack loses nothing when that is the inside of one huge frame. */
static __always_inline void set_range(struct header *header, __u64 sp, __u64 top)
{
    __u64 low = (sp - RED_ZONE) & -CHUNK_BYTES, high = (top + CHUNK_BYTES - 1) & -CHUNK_BYTES;
    header->low = low;
    header->far_top = high - low > MAX_STACK_BYTES ? high : 0;
    header->high = header->far_top ? low + LOWER_CHUNKS * CHUNK_BYTES : high;
}

/* Four polynomials keep the multiplier busy. Changes to the top bits of two words can cancel in them, but a change
 * to an address is in its low bits, and only addresses matter to a walk. */
__noinline __u64 hash_chunk(struct chunk *chunk)
{
    if (!chunk)
        return 0;
    __u64 a = 1, b = 2, c = 3, d = 4, odd = 0x9e3779b97f4a7c15ULL;
    /* Otherwise the compiler loads the constant again and again. */
    barrier_var(odd);
#define ADD(lane, word) (lane = lane * odd + (word))
#pragma unroll
    for (int i = 0; i < CHUNK_BYTES / 8; i += 4)
        ADD(a, chunk->words[i]), ADD(b, chunk->words[i + 1]), ADD(c, chunk->words[i + 2]), ADD(d, chunk->words[i + 3]);
#define FOLD(lane) (a = (a ^ a >> 32) * odd + (lane))
    FOLD(b), FOLD(c), FOLD(d);
    return a;
}

struct shipment {
    void *context;
    struct message *message;
    struct thread_state *thread;
    struct run *run;
    __u64 unreadable_page;
    __u32 chunk_total;
    bool is_run_read, has_failed;
};

static __always_inline void send(struct shipment *shipment)
{
    struct message *message = shipment->message;
    struct header *header = &message->header;
    header->sequence = ++shipment->thread->sequence;
    __u64 size = sizeof *header + (__u64)header->filled * CHUNK_BYTES + header->kernel_frames * 8;
    barrier_var(size);
    if (size > sizeof *message || bpf_perf_event_output(shipment->context, &rings, BPF_F_CURRENT_CPU, message, size))
        shipment->has_failed = true;
    header->flags &= ~FLAG_FRESH;
    header->chunk_count = header->filled = 0;
}

/* Returns the bytes of the range's chunk number `index`, which lies at `address`, or 0 for a hole. */
static __always_inline struct chunk *read_chunk(struct shipment *shipment, __u32 index, __u64 address)
{
    __u64 in_run = index % RUN_CHUNKS, left = shipment->chunk_total - index;
    barrier_var(left);
    if (!in_run)
        shipment->is_run_read =
            !bpf_probe_read_user(shipment->run, (left < RUN_CHUNKS ? left : RUN_CHUNKS) * CHUNK_BYTES, (void *)address);
    struct chunk *chunk = &shipment->run->chunks[in_run];
    if (shipment->is_run_read)
        return chunk;
    /* A failed read is slow, so the rest of its page is not tried. */
    if (address >> 12 != shipment->unreadable_page && !bpf_probe_read_user(chunk, CHUNK_BYTES, (void *)address))
        return chunk;
    shipment->unreadable_page = address >> 12;
    return 0;
}

static long ship_chunk(__u32 index, struct shipment *shipment)
{
    struct message *message = shipment->message;
    struct header *header = &message->header;
    struct thread_state *thread = shipment->thread;
    if (header->chunk_count == CHUNKS_PER_MESSAGE)
        send(shipment);
    if (shipment->has_failed)
        return 1;

    __u64 address = header->low + (__u64)index * CHUNK_BYTES, hash = HOLE_HASH;
    __u32 slot = address / CHUNK_BYTES % (header->far_top ? LOWER_CHUNKS : MAX_CHUNKS);
    bool was_sent = address >= thread->low && address < thread->high;
    if (header->far_top && index >= LOWER_CHUNKS) {
        address = header->far_top - (__u64)(MAX_CHUNKS - index) * CHUNK_BYTES;
        slot = index;
        was_sent = thread->high;
    }
    struct chunk *chunk = read_chunk(shipment, index, address);
    if (!(header->flags & FLAG_SECOND_STACK)) {
        if (chunk)
            hash = hash_chunk(chunk);
        barrier_var(slot);
        __u64 *known = &thread->hashes[slot % MAX_CHUNKS];
        if (*known == hash && was_sent && thread->far_top == header->far_top)
            return 0;
        *known = hash;
    }
    /* Checked right at their use: Linux 6.1 forgets the bounds of a value that was saved on the stack before. */
    __u64 filled = header->filled, count = header->chunk_count;
    barrier_var(filled);
    barrier_var(count);
    if (filled >= CHUNKS_PER_MESSAGE || count >= CHUNKS_PER_MESSAGE)
        return 1;
    header->chunks[count] = index | (chunk ? 0 : CHUNK_HOLE);
    if (chunk)
        bpf_probe_read_kernel(&message->bytes[filled * CHUNK_BYTES], CHUNK_BYTES, chunk);
    header->chunk_count = count + 1;
    header->filled = filled + !!chunk;
    return 0;
}

static __always_inline void ship_range(struct shipment *shipment, __u64 sp, __u64 top)
{
    struct header *header = &shipment->message->header;
    set_range(header, sp, top);
    shipment->chunk_total = header->far_top ? MAX_CHUNKS : (header->high - header->low) / CHUNK_BYTES;
    bpf_loop(shipment->chunk_total, ship_chunk, shipment, 0);
}

static __always_inline void ship_stack(struct shipment *shipment, struct task_struct *task, bool may_find_mapping)
{
    struct header *header = &shipment->message->header;
    struct thread_state *thread = shipment->thread;
    __u64 sp = header->registers[REGISTER_SP];
    struct signal_search signal = { task->sas_ss_sp, task->sas_ss_size, sp, header->registers[REGISTER_FP] };
    struct span second = {};
    if (sp - signal.base < signal.size) {
        second = (struct span){ sp, signal.base + signal.size };
        bpf_loop(256, look_for_signal_context, &signal, 0);
        sp = signal.sp;
    }

    struct go_stacks go = { .current.sp = sp };
    if (is_go_thread(&thread->go, task, header->registers))
        find_go_stacks(thread->go.machine, &go);
    __u64 top = go.current.top;
    if (go.goroutine.top && !second.top) {
        /* A second stack is sent whole each time, so it is the smaller of the two. */
        second = go.goroutine;
        if (top - sp < second.top - second.sp) {
            second = go.current;
            sp = go.goroutine.sp;
            top = go.goroutine.top;
        }
    }
    if (second.top) {
        header->flags |= FLAG_SECOND_STACK;
        ship_range(shipment, second.sp, second.top);
        send(shipment);
        header->flags &= ~FLAG_SECOND_STACK;
    }

    if (!top)
        top = usual_top(task, sp, MAX_STACK_BYTES);
    if (!top) {
        __u64 end = 0;
        /* Only ever on the current task: on another, unpatched kernels use freed memory. */
        if (may_find_mapping && !bpf_find_vma(task, sp, note_mapping_end, &end, 0)) {
            thread->mapping_sp = sp;
            thread->mapping_end = end;
        } else if (sp < thread->mapping_end && sp + MAX_STACK_BYTES > thread->mapping_sp) {
            end = thread->mapping_end;
        }
        top = unusual_top(task, sp, signal.fp, end);
    }
    ship_range(shipment, sp, top);
}

static __always_inline enum outcome capture(void *context, struct task_struct *task, struct identity *who, __u64 now,
                                            enum kind kind, bool is_in_kernel)
{
    if (is_shedding)
        return SHED;
    __u32 key = task->pid, zero = 0;
    struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread) {
        bpf_map_update_elem(&threads, &key, &blank_thread_state, BPF_NOEXIST);
        thread = bpf_map_lookup_elem(&threads, &key);
    }
    struct message *message = begin_message(who, now);
    struct run *run = bpf_map_lookup_elem(&runs, &zero);
    if (!thread || !message || !run)
        return SHED;
    struct header *header = &message->header;
    __u32 current_epoch = epoch;
    if (thread->incarnation != incarnation_of(task) || thread->epoch != current_epoch ||
        now - thread->last_time > MIRROR_LIFETIME_NS) {
        thread->incarnation = incarnation_of(task);
        thread->epoch = current_epoch;
        thread->low = thread->high = thread->mapping_end = 0;
        thread->go = (struct go_thread){};
        header->flags = FLAG_FRESH;
    }
    thread->last_time = now;

    struct shipment shipment = { context, message, thread, run, .unreadable_page = -1 };
    header->kind = KIND_CHUNKS;
    header->filled = 0;
    if (note_user_registers(header, task))
        ship_stack(&shipment, task, kind == KIND_CPU);
    thread->low = header->low;
    thread->high = header->high;
    thread->far_top = header->far_top;

    __u64 filled = header->filled;
    barrier_var(filled);
    if (is_in_kernel && filled <= CHUNKS_PER_MESSAGE) {
        long size = bpf_get_stack(context, &message->bytes[filled * CHUNK_BYTES], MAX_KERNEL_FRAMES * 8, 0);
        header->kernel_frames = size > 0 ? size >> 3 : 0;
    }
    header->kind = kind;
    header->since = now;
    if (!shipment.has_failed)
        send(&shipment);
    if (!shipment.has_failed)
        return SENT;
    thread->last_time = 0;
    return RING_FULL;
}

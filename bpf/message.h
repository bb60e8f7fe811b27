/* What the sampler sends to user space. `src/record/message.rs` is the other end. */
#pragma once

#define CHUNK_BYTES 1024
#define MAX_CHUNKS 512
/* Of a stack that is larger, this many are from its top, and the rest from its pointer up. */
#define TOP_CHUNKS 128
#define LOWER_CHUNKS (MAX_CHUNKS - TOP_CHUNKS)
#define CHUNKS_PER_MESSAGE 24
#define MAX_KERNEL_FRAMES 127

enum kind {
    /* Chunks of a stack whose sample is still to come. */
    KIND_CHUNKS,
    KIND_CPU,
    KIND_WAIT_BEGAN,
    KIND_WAIT_ENDED,
    /* A thread that the iterator found off its CPU. User space reads the bytes of its stack. */
    KIND_SLEEPER,
    /* A thread takes a signal that is likely to end its process. */
    KIND_FATAL_SIGNAL,
};

enum flag {
    /* User space forgets its mirror of the thread's stack first. */
    FLAG_FRESH = 1,
    FLAG_HAS_USER = 2,
    FLAG_32_BIT = 4,
    /* The chunks are of a second stack, as a signal handler's, and hold for the coming sample alone. */
    FLAG_SECOND_STACK = 8,
    /* Of the end of a wait: no stack was sent when it began, so this has what is left of it. */
    FLAG_LATE_STACK = 16,
};

/* Marks an entry of `chunks` whose bytes could not be read, and are not in the message. */
#define CHUNK_HOLE 0x8000

/* The bytes of the chunks follow, and then the kernel frames. */
struct header {
    __u64 time;
    __u32 pid, tid;
    __u8 kind, flags, kernel_frames, chunk_count;
    /* Counts the thread's messages, so that user space notices a gap. */
    __u32 sequence;
    /* The live part of the stack, in whole chunks. */
    __u64 low, high;
    /* Of a wait: when it began. It is its identity too. */
    __u64 since;
    __u64 runnable_ns;
    /* In DWARF order. */
    __u64 registers[REGISTER_COUNT];
    /* Each chunk's distance from `low`, in chunks. */
    __u16 chunks[CHUNKS_PER_MESSAGE];
    union {
        /* Of a wait: how many it stands for. */
        __u32 weight;
        /* Of a fatal signal. */
        __u32 signal_cause;
    };
    /* How many of the chunks are no holes. */
    __u32 filled;
    /* If not zero, the chunks from LOWER_CHUNKS on are those that end here. */
    __u64 far_top;
};

_Static_assert(sizeof(struct header) % 64 == 0, "the chunks must start on a cache line");

struct chunk {
    __u64 words[CHUNK_BYTES / 8];
};

struct message {
    struct header header;
    __u8 bytes[CHUNKS_PER_MESSAGE * CHUNK_BYTES + MAX_KERNEL_FRAMES * 8];
};

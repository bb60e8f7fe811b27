/* The sampler's entry points. Stacks are copied here and unwound in user space: see docs/architecture.md. */
#include "kernel.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#if defined(__TARGET_ARCH_x86)
#include "arch_x86_64.h"
#elif defined(__TARGET_ARCH_arm64)
#include "arch_arm64.h"
#endif
#include "filter.h"
#include "message.h"
#include "stack_range.h"
#include "go.h"
#include "capture.h"
#include "waits.h"
#include "exits.h"
#include "crashes.h"
#include "fatal_signals.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("perf_event")
int on_cpu_clock(struct bpf_perf_event_data *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct identity who;
    if (!is_wanted(task, &who))
        return 0;
    enum outcome outcome = capture(context, task, &who, bpf_ktime_get_ns(), KIND_CPU, is_in_kernel(context));
    count_loss(&lost_samples, outcome);
    return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
    __u64 now = bpf_ktime_get_ns();
    begin_wait(arguments, (struct task_struct *)arguments[1], (bool)arguments[0], now);
    end_wait(arguments, (struct task_struct *)arguments[2], now);
    return 0;
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(__u64 *arguments)
{
    struct wait *wait = known_wait((struct task_struct *)arguments[0]);
    if (wait && wait->since && !wait->runnable_since)
        wait->runnable_since = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments)
{
    note_exit((struct task_struct *)arguments[0]);
    return 0;
}

SEC("tp_btf/signal_deliver")
int on_signal(__u64 *arguments)
{
    if ((int)arguments[0] == SIGABRT)
        note_abort(bpf_get_current_task_btf());
    if ((int)arguments[0] == SIGKILL)
        note_kill(bpf_get_current_task_btf());
    note_signal(arguments, arguments[0], (void *)arguments[1], (void *)arguments[2]);
    return 0;
}

SEC("iter/task")
int find_sleepers(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (task)
        report_sleeper(context->meta->seq, task);
    return 0;
}

// Writes small events from ten frames down, in bursts that no buffer overflows with. When a file named "report"
// appears, it prints the nanoseconds of CPU for one event, on the writing thread and in the whole process.
using System.Diagnostics.Tracing;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

const int Bursts = 20, PerBurst = 1000, ProcessClock = 2, ThreadClock = 3;
var source = new CostEvents();
Console.WriteLine("ready");
for (int report = 0; ; report++)
{
    while (!File.Exists("report")) Thread.Sleep(20);
    File.Delete("report");
    (long thread, long process) = (Now(ThreadClock), Now(ProcessClock));
    for (int burst = 0; burst < Bursts; burst++)
    {
        Descend(10);
        Thread.Sleep(burst < Bursts - 1 ? 20 : 300);
    }
    Console.WriteLine($"report {report}: {(Now(ThreadClock) - thread) / (Bursts * PerBurst)} {(Now(ProcessClock) - process) / (Bursts * PerBurst)}");
}

[MethodImpl(MethodImplOptions.NoInlining)]
int Descend(int depth)
{
    if (depth > 0) return Descend(depth - 1) + 1;
    for (int i = 0; i < PerBurst; i++) source.Order(i, "a title of some length");
    return 0;
}

static unsafe long Now(int clock)
{
    long* time = stackalloc long[2];
    clock_gettime(clock, time);
    return time[0] * 1_000_000_000 + time[1];
}

[DllImport("libc")]
static extern unsafe int clock_gettime(int clock, long* time);

[EventSource(Name = "Cost")]
sealed class CostEvents : EventSource
{
    [Event(1)]
    public void Order(int id, string title) => WriteEvent(1, id, title);
}

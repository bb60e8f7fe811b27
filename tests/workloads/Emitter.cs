// Emits known events on request. When a file named "do-ACTION" appears in the working directory, the main thread
// performs that action once and prints "did ACTION". Every number in an event can be predicted from this source.
using System.Diagnostics;
using System.Diagnostics.Metrics;
using System.Diagnostics.Tracing;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

var actions = new Dictionary<string, Action>
{
    ["burst"] = Actions.Burst,
    ["spin"] = () => Actions.CompiledEarly(300),
    ["late"] = () => Actions.CompiledLate(300),
    ["threads"] = Actions.ShortThreads,
    ["sizes"] = Actions.Sizes,
    ["flood"] = () => Actions.Flood(int.Parse(args[0])),
    ["refill"] = () => Actions.Flood(int.Parse(args[0])),
    ["first"] = () => Actions.Novelty(1),
    ["second"] = () => Actions.Novelty(2),
    ["allocate"] = Actions.Allocate,
    ["query"] = Actions.Query,
    ["compile"] = Actions.Compile,
    ["count"] = Actions.Count,
    ["linger"] = () => new Thread(() => Actions.CompiledEarly(int.MaxValue)) { IsBackground = true }.Start(),
    ["exit"] = () => Environment.Exit(42),
};
_ = Log.Plain.IsEnabled() | Log.SelfDescribing.IsEnabled();
Actions.Kept.Add(new PollingCounter("stock", Log.Plain, () => 77));
Actions.CompiledEarly(1);
Actions.StartWorker();
Console.WriteLine("ready");
while (true)
{
    foreach (string name in actions.Keys.Where(name => File.Exists($"do-{name}")).ToList())
    {
        actions.Remove(name, out var action);
        action();
        Console.WriteLine($"did {name}");
    }
    Thread.Sleep(20);
}

static class Actions
{
    const MethodImplOptions Once = MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;
    static readonly Guid Request = new("11111111-2222-3333-4444-555555555555");
    static readonly Guid Parent = new("aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee");
    static readonly SemaphoreSlim WorkWanted = new(0), WorkDone = new(0);
    static readonly DiagnosticListener Sql = new("SqlClientDiagnosticListener");
    public static readonly List<object> Kept = [];
    static double sink;

    [MethodImpl(Once)]
    public static void CompiledEarly(int millions)
    {
        for (long i = 0; i < millions * 300_000L; i++) sink = sink * 0.5 + 1;
    }

    [MethodImpl(Once)]
    public static void CompiledLate(int millions)
    {
        for (long i = 0; i < millions * 300_000L; i++) sink = sink * 0.25 + 1;
    }

    public static void StartWorker() => new Thread(() =>
    {
        WorkWanted.Wait();
        Log.Plain.FromThread(-1);
        WorkDone.Release();
        Thread.Sleep(Timeout.Infinite);
    }) { IsBackground = true }.Start();

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Burst()
    {
        EventSource.SetCurrentThreadActivityId(Request);
        for (int i = 0; i < 100; i++) Log.Plain.Typed(i, -1L << 40, 0.25, i % 2 == 0, "Zoë's book", Parent);
        Log.Plain.Handover(Parent, 7);
        EventSource.SetCurrentThreadActivityId(Guid.Empty);
        Log.SelfDescribing.Write("Basket", new { Count = 3, Owner = "Zoë" });
        WorkWanted.Release();
        WorkDone.Wait();
        for (int i = 0; i < 3; i++) GC.Collect();
        for (int i = 0; i < 5; i++) Throw("out of stock");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Throw(string message)
    {
        try { throw new InvalidOperationException(message); }
        catch (InvalidOperationException) { }
    }

    // Each is gone before its event leaves the runtime's buffer.
    public static void ShortThreads()
    {
        for (int i = 0; i < 20; i++)
        {
            int number = i;
            var thread = new Thread(() => { Thread.Sleep(40); Log.Plain.FromThread(number); });
            thread.Start();
            thread.Join();
        }
    }

    public static void Sizes()
    {
        foreach (int kilobytes in new[] { 1, 7, 9, 60 }) Log.Plain.Sized(kilobytes, new string('x', kilobytes * 500));
    }

    public static void Flood(int count)
    {
        for (int i = 0; i < count; i++) Log.Plain.Numbered(i);
    }

    public static void Novelty(int number)
    {
        Log.Plain.Novel(number);
        Throw($"novelty {number}");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Allocate()
    {
        for (int i = 0; i < 20; i++) Kept.Add(new decimal[20_000]);
    }

    // 12,000 methods whose names take 2 KB each in a rundown.
    public static void Compile()
    {
        for (int i = 0; i < 12_000; i++)
        {
            var method = new DynamicMethod(new string('m', 1000), null, []);
            method.GetILGenerator().Emit(OpCodes.Ret);
            var call = method.CreateDelegate<Action>();
            call();
            Kept.Add(call);
        }
    }

    public static void Query() => Sql.Write(
        "System.Data.SqlClient.WriteCommandBefore",
        new { Operation = "ExecuteReader", Command = new { CommandText = "SELECT " + new string('7', 10_000) } });

    // The queue grows to 12 and shrinks to 4; dotnet-counters would show 12 and -8.
    public static void Count()
    {
        var meter = new Meter("Emitter.Meter");
        var queue = meter.CreateUpDownCounter<int>("queue");
        Kept.AddRange([meter, meter.CreateObservableGauge("heat", () => 21.5, "Cel")]);
        queue.Add(12);
        Task.Run(async () =>
        {
            while (!File.Exists("shrink")) await Task.Delay(20);
            queue.Add(-8);
        });
    }
}

[EventSource(Name = "Emitter")]
sealed class Log : EventSource
{
    public static readonly Log Plain = new();
    public static readonly EventSource SelfDescribing = new("Emitter-Dynamic");

    [Event(1)]
    public void Typed(int number, long big, double ratio, bool isEven, string title, Guid key) =>
        WriteEvent(1, number, big, ratio, isEven, title, key);

    [Event(2)]
    public void Handover(Guid relatedActivityId, int number) => WriteEventWithRelatedActivityId(2, relatedActivityId, number);

    [Event(3)]
    public void FromThread(int number) => WriteEvent(3, number);

    [Event(4)]
    public void Sized(int kilobytes, string text) => WriteEvent(4, kilobytes, text);

    [Event(5)]
    public void Numbered(int number) => WriteEvent(5, number);

    [Event(6)]
    public void Novel(int number) => WriteEvent(6, number);
}

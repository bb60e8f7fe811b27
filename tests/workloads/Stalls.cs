// A .NET process that is slow without being busy. Usage: Stalls convoy|reload|deadlock|starve|queue
// convoy   Six threads take turns at Ledger.Post's lock, whose owner sleeps. Mailbox.Read waits on a pipe.
// reload   Readers wait in Tariffs.Find while Tariffs.Download holds their lock. Tariffs.Render takes the CPU outside it.
// deadlock Two threads each hold one of Accounts' locks, and wait for the other.
// starve   Thread pool workers block on a task in Quotes.GetPrice, and more arrive all the time.
// queue    A Meter and an EventSource report a queue that grows by 20 a second, and one that keeps swinging.
using System.Diagnostics.Metrics;
using System.Diagnostics.Tracing;
using System.IO.Pipes;
using System.Runtime.CompilerServices;

static class Program
{
    static async Task Main(string[] args)
    {
        switch (args[0])
        {
            case "convoy":
                for (int i = 0; i < 6; i++) Start($"clerk-{i}", () => { while (true) Ledger.Post(); });
                Start("mail", Mailbox.Read);
                // Leaves idle workers in the pool.
                await Task.WhenAll(Enumerable.Range(0, 8).Select(_ => Task.Run(() => Thread.Sleep(20))));
                break;
            case "reload":
                for (int i = 0; i < 3; i++) Start($"reader-{i}", Tariffs.Read);
                Start("reloader", Tariffs.Reload);
                break;
            case "deadlock":
                object savings = new(), checking = new();
                Start("deposit", () => Accounts.Transfer(checking, savings));
                Start("withdraw", () => Accounts.Transfer(savings, checking));
                break;
            case "starve":
                Start("arrivals", Quotes.Arrive);
                break;
            case "queue":
                Start("producer", Backlog.Grow);
                break;
        }
        await Task.Delay(300);
        Console.WriteLine("ready");
        await Task.Delay(Timeout.Infinite);
    }

    static void Start(string name, ThreadStart body) => new Thread(body) { Name = name, IsBackground = true }.Start();
}

static class Ledger
{
    static readonly object Gate = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Post()
    {
        lock (Gate) Flush();
    }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Flush() => Thread.Sleep(5);
}

static class Tariffs
{
    static readonly object Gate = new();

    public static void Read()
    {
        for (; ; Thread.Sleep(5)) Find();
    }

    public static void Reload()
    {
        for (; ; Render())
            lock (Gate) Download();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Find() { lock (Gate) return 1; }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Download() => Thread.Sleep(150);

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Render()
    {
        for (long end = Environment.TickCount64 + 250; Environment.TickCount64 < end;) { }
    }
}

static class Accounts
{
    static readonly Barrier BothHoldOne = new(2);

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Transfer(object from, object to)
    {
        lock (from)
        {
            BothHoldOne.SignalAndWait();
            lock (to) Console.WriteLine("moved");
        }
    }
}

static class Mailbox
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Read()
    {
        using var writer = new AnonymousPipeServerStream(PipeDirection.Out);
        using var reader = new AnonymousPipeClientStream(PipeDirection.In, writer.ClientSafePipeHandle);
        reader.ReadByte();
    }
}

static class Quotes
{
    public static void Arrive()
    {
        while (true)
        {
            ThreadPool.QueueUserWorkItem(_ => GetPrice());
            Thread.Sleep(10);
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static int GetPrice() => FetchAsync().Result;

    static async Task<int> FetchAsync()
    {
        await Task.Delay(1000);
        return 42;
    }
}

static class Backlog
{
    static readonly int[] Swings = [12, 26, 4, 15];

    public static void Grow()
    {
        int length = 0, swing = 0;
        using var meter = new Meter("Stalls.Queue");
        meter.CreateObservableUpDownCounter("growing", () => length, "{item}");
        meter.CreateObservableUpDownCounter("swinging", () => Swings[swing++ % Swings.Length]);
        Counter<int> arrivals = meter.CreateCounter<int>("arrivals");
        Histogram<double> sizes = meter.CreateHistogram<double>("size", "By");
        using var source = new EventSource("Stalls-Legacy");
        using var polled = new PollingCounter("growing", source, () => length);
        using var arrived = new IncrementingPollingCounter("arrivals", source, () => length);
        while (true)
        {
            length++;
            arrivals.Add(1, new KeyValuePair<string, object?>("kind", "=book"));
            sizes.Record(64);
            Thread.Sleep(50);
        }
    }
}

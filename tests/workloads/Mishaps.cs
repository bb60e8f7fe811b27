// Goes wrong in one known way when a file named "go" appears. Usage: Mishaps KIND
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.RegularExpressions;

// Exceptions that are caught must not be blamed.
new Thread(Decoy.Run) { IsBackground = true }.Start();
Console.WriteLine("ready");
while (!File.Exists("go")) Thread.Sleep(10);
switch (args[0])
{
    case "overflow" or "fail-fast" or "fault" or "new-code" or "new-overflow": Brink.Approach(args[0]); break;
    case "full-heap": Hoarder.FillHeap(); break;
    case "full-heap-on-thread": new Thread(Hoarder.FillHeap).Start(); break;
    case "full-heap-caught": Hoarder.SurviveFullHeap(); Brink.Approach("fail-fast"); break;
    case "throw": Till.Close(); break;
    case "await": await Till.CloseLaterAsync(); break;
    case "wrapped": Console.WriteLine(Prices.Count); break;
    case "exit": return 3;
    case "burst": Backlog.Build(); break;
    case "late-start": Habits.FetchSecrets(); Habits.CompileRules(); return 0;
    case "collect": Habits.Tidy(); break;
    case "generate": Habits.CompileRules(); break;
    case "flood": Backlog.Flood(); break;
    case "leak": Hoarder.KeepManaged(); break;
    case "rare-gc-leak" or "rare-gc-garbage": Hoarder.CollectOnce(args[0] == "rare-gc-leak"); break;
    case "native": Hoarder.KeepNative(10); break;
    case "hog": Hoarder.KeepNative(0); break;
}
Console.WriteLine("done");
Thread.Sleep(Timeout.Infinite);
return 0;

class TillException() : Exception("short by 3");

static class Till
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Close() => throw new TillException();

    public static async Task CloseLaterAsync()
    {
        await Task.Delay(10);
        Close();
    }
}

static class Prices
{
    public static readonly int Count = Load();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Load() => File.ReadAllLines("no-such-prices").Length;
}

static class Brink
{
    // The pause lets the runtime tell of the methods so far. It never tells of those from its last 100 ms.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Approach(string kind)
    {
        foreach (bool isFatal in new[] { false, true })
        {
            Thread.Sleep(300);
            if (kind == "overflow") Descend(isFatal ? -1 : 1);
            if (kind == "fail-fast") GiveUp(isFatal);
            if (kind == "fault") Scribble(isFatal);
            if (kind == "new-code" && isFatal) Scribble(true);
            if (kind == "new-overflow" && isFatal) Descend(-1);
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static int Descend(int depth) => depth == 0 ? 0 : Descend(depth - 1) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void GiveUp(bool isFatal)
    {
        if (isFatal) Environment.FailFast("no way on");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static unsafe void Scribble(bool isFatal)
    {
        if (isFatal) *(int*)0x1234_5678 = 1;
    }
}

static class Decoy
{
    public static void Run()
    {
        for (; ; Thread.Sleep(200))
        {
            try { throw new FormatException(); }
            catch (FormatException) { }
        }
    }
}

static class Backlog
{
    // Holds 3,000 items in the queue for 300 ms.
    public static void Build()
    {
        ThreadPool.SetMinThreads(1, 1);
        ThreadPool.SetMaxThreads(1, 1);
        using var gate = new ManualResetEventSlim();
        ThreadPool.QueueUserWorkItem(_ => gate.Wait());
        for (int i = 0; i < 3000; i++) ThreadPool.QueueUserWorkItem(_ => { });
        Thread.Sleep(300);
        gate.Set();
        Thread.Sleep(300);
    }

    // More CPU time is spent before the backlog than in it.
    public static void Flood()
    {
        for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 1500;) Thread.SpinWait(50);
        Task.WaitAll(Enumerable.Range(0, 1000).Select(_ => Task.Run(Render)).ToArray());
    }

    static void Render()
    {
        for (var clock = Stopwatch.StartNew(); clock.ElapsedMilliseconds < 1;) Thread.SpinWait(50);
    }
}

// Each takes about a second.
static class Habits
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void FetchSecrets() => Thread.Sleep(1500);

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Tidy()
    {
        for (long end = Environment.TickCount64 + 1000; Environment.TickCount64 < end;) GC.Collect();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void CompileRules()
    {
        for (int rule = 0; rule < 1500; rule++) new Regex($"a{rule}[b-z]+(x|y)*", RegexOptions.Compiled).IsMatch("a1bx");
    }
}

// Each Keep takes about 5 MB a second.
static class Hoarder
{
    static readonly List<byte[]> Kept = [];
    static object[] Chain;

    public static void KeepManaged()
    {
        for (int round = 1; ; round++)
        {
            Kept.Add(new byte[50_000]);
            if (round % 50 == 0) GC.Collect();
            Thread.Sleep(10);
        }
    }

    public static void CollectOnce(bool keeps)
    {
        for (int round = 1; ; round++)
        {
            if (!keeps) Kept.Clear();
            Kept.Add(new byte[50_000]);
            if (round == 600) GC.Collect(0);
            Thread.Sleep(10);
        }
    }

    // Leaves no room even for the text of the exception.
    public static void FillHeap()
    {
        for (; ; Thread.Sleep(2)) Chain = [Chain, Enumerable.Range(0, 2000).Select(_ => new object()).ToArray()];
    }

    public static void SurviveFullHeap()
    {
        try { FillHeap(); }
        catch (OutOfMemoryException) { Chain = null; }
    }

    public static unsafe void KeepNative(int pause)
    {
        for (; ; Thread.Sleep(pause)) NativeMemory.Fill(NativeMemory.Alloc(50_000), 50_000, 1);
    }
}

// Hangs in every way at once. Three threads deadlock, one waits behind them, and one waits for a pulse. Async methods await
// what never comes. All four threads that the pool may have are blocked, and 25 work items wait for them.
using System.Runtime.CompilerServices;

ThreadPool.SetMinThreads(4, 4);
ThreadPool.SetMaxThreads(4, 4);
Thread[] threads = [new(Ring.First), new(Ring.Second), new(Ring.Third), new(Ring.Bystander), new(Ring.Listener)];
foreach (Thread thread in threads) thread.Start();

var pending = new List<Task>();
for (int i = 0; i < 12; i++) pending.Add(Orders.Place());
pending.Add(Orders.PlaceBoth());
for (int i = 0; i < 3; i++) pending.Add(Feed.Consume());
for (int i = 0; i < 2; i++) pending.Add(Gate.Enter());
for (int i = 0; i < 50; i++) await Orders.Finish(Task.CompletedTask);

for (int i = 0; i < 29; i++) ThreadPool.UnsafeQueueUserWorkItem(_ => Pool.Block(), null);
while (Pool.Blocked < 4 || Ring.Arrived < 5 || threads.Any(thread => thread.ThreadState != ThreadState.WaitSleepJoin)) Thread.Sleep(10);
Console.WriteLine("ready");
Thread.Sleep(Timeout.Infinite);
GC.KeepAlive(pending);

class Ledger;

static class Ring
{
    static readonly object A = new Ledger(), B = new(), Signal = new();
#if NET8_0
    static readonly object C = new();
#else
    static readonly Lock C = new();
#endif
    public static int Arrived;

    static void AwaitOthers()
    {
        Interlocked.Increment(ref Arrived);
        while (Volatile.Read(ref Arrived) < 3) Thread.Yield();
    }

    public static void First() { lock (A) { AwaitOthers(); lock (B) { } } }
    public static void Second() { lock (B) { AwaitOthers(); lock (C) { } } }
    public static void Third() { lock (C) { AwaitOthers(); lock (A) { } } }
    public static void Bystander() { FollowOthers(); lock (A) { } }
    public static void Listener() { FollowOthers(); lock (Signal) Monitor.Wait(Signal); }

    static void FollowOthers()
    {
        while (Volatile.Read(ref Arrived) < 3) Thread.Yield();
        Interlocked.Increment(ref Arrived);
    }
}

static class Orders
{
    static readonly TaskCompletionSource<int> Reply = new();

    public static async Task Place() { await Task.CompletedTask; await Charge().ConfigureAwait(false); }
    public static async Task PlaceBoth() => await Task.WhenAll(Place(), Place());
    public static async Task Finish(Task task) => await task;
    static async ValueTask<int> Charge() => await Send();

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<int> Send() => await Reply.Task;
}

static class Feed
{
    public static async Task Consume() { await foreach (int item in Produce()) GC.KeepAlive(item); }

    static async IAsyncEnumerable<int> Produce()
    {
        yield return 1;
        await Task.Delay(TimeSpan.FromHours(1));
    }
}

static class Gate
{
    static readonly SemaphoreSlim Closed = new(0);

    public static async Task Enter() => await Closed.WaitAsync();
}

static class Pool
{
    public static int Blocked;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Block()
    {
        Interlocked.Increment(ref Blocked);
        new TaskCompletionSource().Task.Wait();
    }
}

// A heap in which each type of the namespace Held has a known count, and is kept alive in one way. None of Dropped is live.
// With "churn", other threads keep allocating and collecting. It prints a line for each file "ping" that it deletes.
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Held;

// Another thread builds it, so that no stale pointer to the garbage stays on a stack.
var builder = new Thread(Roots.Fill);
builder.Start();
builder.Join();
Roots.OfThread = new ByThreadStatic();
var local = new ByLocal();
if (args.Contains("churn"))
{
    new Thread(() => { for (var ring = new object[20_000]; ;) ring[Random.Shared.Next(ring.Length)] = new byte[200]; }).Start();
    new Thread(() => { for (int turn = 0; ; turn++, Thread.Sleep(5)) GC.Collect(2, GCCollectionMode.Forced, blocking: turn % 4 == 0, compacting: turn % 4 == 0); }).Start();
}
Console.WriteLine("ready");
for (int pings = 0; ; pings++)
{
    while (!File.Exists("ping")) Thread.Sleep(5);
    File.Delete("ping");
    Console.WriteLine($"pong {pings}: {GC.CollectionCount(2)}");
    GC.KeepAlive(local);
}

static class Roots
{
    static readonly List<Session> Sessions = [];
    static Link Chain;
    static (long, InStruct, int)[] Structs;
    static object[] Large { get; set; }
    static readonly ConditionalWeakTable<object, ByDependentHandle> Table = new();
    static WeakReference Weak;
    [ThreadStatic] public static ByThreadStatic OfThread;

    public static void Fill()
    {
        var garbage = new List<object>();
        for (int i = 0; i < 3000; i++)
        {
            Sessions.Add(new Session { Token = "hunter" + (2 + i) });
            garbage.Add(new Dropped.Garbage());
        }
        for (int i = 0; i < 10_000; i++) Chain = new Link { Next = Chain };
        Structs = Enumerable.Range(0, 70).Select(i => (1L, new InStruct(), i)).ToArray();
        Large = Enumerable.Range(0, 20_000).Select(_ => (object)new InLargeArray()).ToArray();
        Table.Add(Sessions, new ByDependentHandle());
        Table.Add(garbage, new ByDependentHandle());
        Weak = new WeakReference(new Dropped.Garbage());
        GCHandle.Alloc(new ByHandle());
        Cache<string>.Entries = [new ByGenericStatic(), new ByGenericStatic()];
    }
}

static class Cache<T>
{
    public static List<ByGenericStatic> Entries;
}

namespace Held
{
    class Session { public string Token; public readonly byte[] Cart = new byte[1000]; }
    class Link { public Link Next; }
    class InStruct;
    class InLargeArray;
    class ByDependentHandle;
    class ByHandle;
    class ByGenericStatic;
    class ByThreadStatic;
    class ByLocal;
}

namespace Dropped
{
    class Garbage;
}

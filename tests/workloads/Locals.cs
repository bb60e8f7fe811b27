// Each thread's first method keeps one object in a local, and calls something that saves no frame pointer.
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Held;

static class Locals
{
    const MethodImplOptions Optimized = MethodImplOptions.AggressiveOptimization | MethodImplOptions.NoInlining;
    static readonly Task Never = new TaskCompletionSource().Task;
    static readonly CountdownEvent Started = new(3);
    public static volatile bool Stop = false;

    [DllImport("libc")] static extern int pause();

    static void Main()
    {
        var local = new ByMain();
        foreach (var work in new ThreadStart[] { WaitsForTask, WaitsInNativeCode, Spins }) new Thread(work).Start();
        Started.Wait();
        Console.WriteLine("ready");
        Never.Wait();
        GC.KeepAlive(local);
    }

    static void WaitsForTask()
    {
        var local = new ByTaskWaiter();
        Started.Signal();
        Never.Wait();
        GC.KeepAlive(local);
    }

    [MethodImpl(Optimized)]
    static void WaitsInNativeCode()
    {
        var local = Make<ByNativeCaller>();
        Started.Signal();
        while (!Stop) pause();
        GC.KeepAlive(local);
    }

    static void Spins()
    {
        var local = new BySpinner();
        Started.Signal();
        Spin(local);
        GC.KeepAlive(local);
    }

    [MethodImpl(Optimized)]
    static void Spin(object unused)
    {
        while (!Stop) { }
    }

    [MethodImpl(Optimized)]
    static T Make<T>() where T : new() => new();
}

namespace Held
{
    class ByMain;
    class ByTaskWaiter;
    class ByNativeCaller;
    class BySpinner;
}

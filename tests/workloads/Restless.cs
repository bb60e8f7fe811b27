// Compiles, throws, allocates and writes events on two threads, and exits with 42 while one is still at it.
// Usage: Restless MILLISECONDS. It ends early when a file named "do-exit" appears.
using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.Reflection.Emit;

var source = new EventSource("Restless");
new Thread(() => Work(TimeSpan.MaxValue)) { IsBackground = true }.Start();
Console.WriteLine("ready");
Work(TimeSpan.FromMilliseconds(int.Parse(args[0])));
return 42;

void Work(TimeSpan span)
{
    var clock = Stopwatch.StartNew();
    for (int number = 0; clock.Elapsed < span && !File.Exists("do-exit"); number++)
    {
        var method = new DynamicMethod($"Made{number}", typeof(int), []);
        ILGenerator il = method.GetILGenerator();
        il.Emit(OpCodes.Ldc_I4, number);
        il.Emit(OpCodes.Ret);
        if (method.CreateDelegate<Func<int>>()() != number) Environment.Exit(1);
        try { throw new InvalidOperationException(); }
        catch (InvalidOperationException) { source.Write("Round"); }
        if (number % 100 == 99) GC.Collect();
        Thread.Sleep(2);
    }
}
